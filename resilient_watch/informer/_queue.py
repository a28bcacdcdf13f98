"""The changes that wait for one subscriber.

Invariants:

- Whatever is merged, folding what is taken gives the informer's state, and each change's `old` is
  the entry that was last taken for its key.
- It holds at most `LIMIT` changes, two snapshots, and two merged changes for each key.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Protocol

from msgspec.structs import replace

from .._cache.cache import ADDED, DELETED, MODIFIED, MOVED, SYNCED, Change
from ._indexer import is_rejected

LIMIT = 1000


class Sink(Protocol):
    """Where an informer puts its changes: a subscriber's queue, or a listener."""

    @property
    def put(self) -> Callable[[Change], object]: ...
    @property
    def close(self) -> Callable[[], object]: ...
    def put_snapshot(self, changes: Iterator[Change]) -> None: ...


class SubscriberQueue:
    def __init__(self, wake: Callable[[], object], lock: "threading.RLock") -> None:
        """`wake` is called for the first change after a `take` that found none.

        `lock` is the informer's. With a second lock, the garbage collector could take the two in
        the wrong order, since it may close a subscriber at any moment and on any thread.
        """
        self.closed = False
        self._wake = wake
        self._lock = lock
        self._queue: deque[Change | Iterator[Change]] = deque()
        self._snapshots = 0
        # By key and uid, so that an object is deleted before a new one of its name is added.
        self._merged: OrderedDict[tuple[str, str | None], Change] = OrderedDict()
        self._trailer: Change | None = None  # The position that the merged changes add up to.
        self._idle = False

    @property
    def backlogged(self) -> bool:
        return bool(self._snapshots or self._trailer)

    def put(self, change: Change) -> None:
        if change.key and (change.entry is None or is_rejected(change)):
            return  # A bad object, which subscribers know in its last good state or not at all.
        with self._lock:
            if self._trailer is None and len(self._queue) < LIMIT:
                self._queue.append(change)
            else:
                self._merge(change)
            if self._idle:
                self._idle = False
                self._wake()

    def put_snapshot(self, changes: Iterator[Change]) -> None:
        """Call it only while not `backlogged`. Each change is made as it is taken."""
        with self._lock:
            self._queue.append(changes)
            self._snapshots += 1

    def take(self) -> Change | None:
        with self._lock:
            queue = self._queue
            while queue:
                first = queue[0]
                if isinstance(first, Change):
                    queue.popleft()
                    return first
                if (change := next(first, None)) is not None:
                    return change
                queue.popleft()
                self._snapshots -= 1
            if self._merged:
                return self._merged.popitem(last=False)[1]
            change, self._trailer = self._trailer, None
            self._idle = change is None
            return change

    def close(self) -> None:
        """Nothing more will be put."""
        self.closed = True
        self._wake()

    def abandon(self) -> None:
        """In a forked child, where the lock may be held for good and the changes are stale."""
        self._lock, self._queue, self._merged = threading.RLock(), deque(), OrderedDict()
        self.closed, self._trailer, self._wake = True, None, lambda: None

    def _merge(self, change: Change) -> None:
        synced = change.type == SYNCED or (self._trailer and self._trailer.type == SYNCED)
        self._trailer = Change(SYNCED if synced else MOVED, position=change.position)
        if change.entry is None:
            return
        identity = change.key, change.entry.uid
        earlier = self._merged.get(identity, change)
        if earlier.type == ADDED and change.type == DELETED:
            del self._merged[identity]
            return
        name = change.type
        if earlier is not change and name != DELETED:
            name = ADDED if earlier.type == ADDED else MODIFIED
        self._merged[identity] = replace(change, type=name, old=earlier.old, position=None)
