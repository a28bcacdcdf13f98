"""One watch machine, whose changes go to a store and to any number of mailboxes.

Invariants:

- A change is in the tables before it is in any mailbox.
- A listing enters the tables at once, so no reader sees half of one.
- A subscriber's opening snapshot and its later changes meet with no gap and no overlap.
"""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from .._cache.cache import ADDED, DELETED, MODIFIED, SYNCED, Cache, Change
from .._cache.compression import Entry
from .._client.errors import summary
from .._protocol.config import Config
from .._protocol.retry_policy import logger
from .._protocol.status import Stats, Status
from .._protocol.steps import Open, Step, Steps, YieldPoint
from .._protocol.watcher import Watcher
from ._indexer import Indexer, IndexFunc, IndexKeys, file
from ._queue import SubscriberQueue


class Sink(Protocol):
    """A subscriber's queue, or a listener."""

    @property
    def put(self) -> Callable[[Change], object]: ...
    @property
    def close(self) -> Callable[[], object]: ...
    def put_snapshot(self, changes: Iterator[Change]) -> None: ...


class SharedInformer:
    def __init__(
        self,
        config: Config,
        decode: Callable[[Entry], Any] | None = None,
        indexers: Mapping[str, IndexFunc] | None = None,
        *,
        compact: bool = True,
        settled: Callable[[], object] = lambda: None,
    ) -> None:
        """`settled` is called once the hub has synced, and once it has closed."""
        self.machine = Watcher(config, Cache(), Stats(), time.monotonic, random.Random())
        self.tables = Indexer(self.machine.cache.objects)
        self.lock = threading.RLock()
        self.error: Exception | None = None
        self.closed = False
        self.users = 0  # The handles that started it, or that came while one of those held it.
        self.listed_at = -math.inf  # When the store's latest listing was asked for.
        self._asked_at = -math.inf  # The same, for a listing that may still be under way.
        self.indexers = indexers or {}
        self._decode = decode if indexers or not compact else None
        self._compact = compact
        self._settled = settled
        self._mailboxes: tuple[Sink, ...] = ()
        self._staged: Indexer | None = None
        self._listed: deque[Change] = deque()
        self._owed: tuple[Sink, ...] = ()  # Those who have yet to get `_listed`.

    @property
    def synced(self) -> bool:
        return self.machine.stats.synced

    def status(self) -> Status:
        return self.machine.stats.snapshot(time.monotonic(), len(self.tables.objects))

    def run(self) -> Steps[None]:
        """The machine's steps. It has no output, and keeps a fatal error in `error`."""
        steps, reply = self.machine.run(), None
        try:
            while True:
                step, reply = steps.send(reply), None
                if isinstance(step, Step):
                    if _asks_for_the_present(step):
                        self._asked_at = time.monotonic()
                    reply = yield step
                elif step.listed:
                    yield from self._stage(step)
                elif self._staged is not None:
                    yield from self._switch(self._staged, step)
                else:
                    self._publish(step)
        except Exception as error:
            self.error = error
            logger.error("%s has stopped: %s", self.machine.config.name, summary(error))
        finally:
            self.close()

    def close(self) -> None:
        with self.lock:
            self.closed = True
            for mailbox in self._mailboxes:
                self.unsubscribe(mailbox)
        self._settled()

    def subscribe(self, wake: Callable[[], object]) -> SubscriberQueue:
        self.attach(queue := SubscriberQueue(wake))
        return queue

    def attach(self, mailbox: Sink) -> None:
        with self.lock:
            if self.closed:
                mailbox.close()
                return
            objects, cache = self.tables.objects.copy(), self.machine.cache
            mailbox.put_snapshot(Change(ADDED, key, entry) for key, entry in objects.items())
            if self.synced:
                mailbox.put(Change(SYNCED, position=None if cache.adrift else cache.position))
            self._mailboxes += (mailbox,)

    def unsubscribe(self, mailbox: Sink) -> None:
        """What the mailbox then holds leads to the tables as they are now."""
        with self.lock:
            for change in self._listed if mailbox in self._owed else ():
                mailbox.put(change)
            self._mailboxes = tuple(other for other in self._mailboxes if other is not mailbox)
            self._owed = tuple(other for other in self._owed if other is not mailbox)
            mailbox.close()

    def resync(self, mailbox: SubscriberQueue) -> bool:
        """Queue every object again, unless the mailbox is too far behind for that."""
        with self.lock:
            if mailbox.backlogged or mailbox in self._owed:
                return False
            mailbox.put_snapshot(_resynced(self.tables.objects.copy()))
            return True

    def _prepare(self, change: Change) -> IndexKeys:
        entry = change.entry
        if entry is None:
            return ()
        change.body = None
        if self._decode is None or change.type == DELETED:
            return ()
        obj = self._decode(entry)
        if not self._compact:
            entry.decoded = obj
        return file(change, obj, self.indexers)

    def _publish(self, change: Change) -> None:
        filing = self._prepare(change)
        with self.lock:
            self.tables.apply(change, filing)
            self.machine.commit(change)
            if change.type == SYNCED:
                self.listed_at = self._asked_at
            for mailbox in self._mailboxes:
                mailbox.put(change)
        if change.type == SYNCED:
            self._settled()

    def _stage(self, change: Change) -> Steps[None]:
        if self._staged is None:
            self._staged = yield from self.tables.copy()
        self._staged.apply(change, self._prepare(change))
        self._listed.append(change)
        if self._decode is not None or not len(self._listed) % 500:
            yield YieldPoint()

    def _switch(self, staged: Indexer, synced: Change) -> Steps[None]:
        with self.lock:
            self.tables, self._staged = staged, None
            self.machine.cache.objects = staged.objects
            self.machine.stats.events += len(self._listed)
            self.machine.commit(synced)
            self.listed_at = self._asked_at
            self._listed.append(synced)
            self._owed = self._mailboxes
        self._settled()
        while self._owed and self._listed:
            with self.lock:
                for _ in range(min(len(self._listed), 1 + 1000 // (len(self._owed) or 1))):
                    change = self._listed.popleft()
                    for mailbox in self._owed:
                        mailbox.put(change)
            yield YieldPoint()
        with self.lock:
            self._owed = ()
            self._listed.clear()


def _asks_for_the_present(step: Step) -> bool:
    """Whether it begins a consistent list, or a watch that opens with every object."""
    if not isinstance(step, Open) or step.target not in ("list", "watch"):
        return False
    return not (step.params.get("resource_version") or step.params.get("_continue"))


def _resynced(objects: dict[str, Entry]) -> Iterator[Change]:
    return (Change(MODIFIED, key, entry, entry, resync=True) for key, entry in objects.items())
