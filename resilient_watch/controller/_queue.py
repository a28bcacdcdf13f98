"""The keys that wait for a worker.

Invariants:

- A key is in at most one of three states: ready, running, or due at some time.
- A key that is added while it runs is run once more, after that call.
- Nothing is kept for a key whose last call succeeded and asked for no other.
"""

import heapq
import random
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable

_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 300.0


class WorkQueue:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._closed = False
        self._ready: OrderedDict[str, None] = OrderedDict()
        # None until the key is added again, and then whether that was urgent.
        self._running: dict[str, bool | None] = {}
        self._due: dict[str, float] = {}
        self._timers: list[tuple[float, str]] = []  # A heap. Only those that match `_due` count.
        self._backoffs: dict[str, float] = {}

    def __len__(self) -> int:
        return len(self._ready)

    def add(self, key: str, *, urgent: bool = True, afresh: bool = False) -> None:
        """Only an `urgent` addition cuts a backoff short. `afresh` forgets past failures too."""
        with self._changed:
            if afresh:
                self._backoffs.pop(key, None)
            if key in self._running:
                self._running[key] = urgent or bool(self._running[key])
            elif urgent or key not in self._backoffs:
                self._make_ready(key)

    def take(self) -> str | None:
        """Wait for a key, which runs until `done` or `failed`. None once the queue is closed."""
        with self._changed:
            while not self._closed:
                patience = self._release_due()
                if self._ready:
                    key, _ = self._ready.popitem(last=False)
                    self._running[key] = None
                    if self._due:
                        self._changed.notify()  # Another worker must now mind the timers.
                    return key
                self._changed.wait(patience)
            return None

    def done(self, key: str, again_in: float | None) -> None:
        with self._changed:
            self._backoffs.pop(key, None)
            if self._running.pop(key) is not None:
                self._make_ready(key)
            elif again_in is not None:
                self._schedule(key, again_in)

    def failed(self, key: str) -> float:
        """Returns the seconds until the key is tried again."""
        with self._changed:
            ceiling = min(2 * self._backoffs.get(key, 0) or _FIRST_BACKOFF, _MAX_BACKOFF)
            self._backoffs[key] = ceiling
            pause = 0.0 if self._running.pop(key) else ceiling * random.uniform(0.8, 1)
            self._schedule(key, pause)
            return pause

    def ready(self) -> list[str]:
        with self._changed:
            return list(self._ready)

    def discard(self, keys: Iterable[str], unless: Callable[[str], bool]) -> None:
        with self._changed:
            for key in keys:
                if not unless(key):
                    self._ready.pop(key, None)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _make_ready(self, key: str) -> None:
        self._due.pop(key, None)
        self._ready[key] = None
        self._changed.notify()

    def _schedule(self, key: str, seconds: float) -> None:
        self._due[key] = due = self._clock() + seconds
        heapq.heappush(self._timers, (due, key))
        self._changed.notify()

    def _release_due(self) -> float | None:
        """Returns the seconds until the next timer."""
        if len(self._timers) > 2 * len(self._due) + 64:
            self._timers = sorted((due, key) for key, due in self._due.items())
        while self._timers:
            due, key = self._timers[0]
            if (left := due - self._clock()) > 0:
                return min(left, threading.TIMEOUT_MAX)
            heapq.heappop(self._timers)
            if self._due.get(key) == due:
                self._make_ready(key)
        return None
