"""One watcher, whose changes go to an indexer and then to the subscribers.

Invariants:

- A change is in the indexer before any subscriber hears of it.
- A listing enters the indexer at once, so no reader sees half of one.
- Only the watcher's own thread or task changes the indexer, and only with the informer locked.
"""

import math
import random
import time
import traceback
from collections import deque
from collections.abc import Callable
from threading import RLock

from .._cache.cache import SYNCED, Cache, Change
from .._cache.diff import vanished
from .._client.errors import summary
from .._protocol.config import Config
from .._protocol.retry_policy import logger
from .._protocol.status import Stats, Status
from .._protocol.steps import Step, Steps, YieldPoint
from .._protocol.watcher import Watcher
from ._indexer import Indexer, Indexing, is_rejected
from ._queue import Sink


class BadObject(ValueError):
    """Names an object that could not be transformed or decoded. Its `__cause__` says why."""


class Reflector:
    def __init__(self, config: Config, indexing: Indexing, lock: "RLock", sinks: set[Sink]) -> None:
        self.watcher = Watcher(config, Cache(), Stats(), time.monotonic, random.Random())
        self.indexer = Indexer(self.watcher.cache.objects)
        self.listed_at = -math.inf  # When the indexer's latest listing was asked for.
        self.owed: set[Sink] = set()  # The subscribers that have yet to get all of `_listed`.
        self.sinks = sinks
        self._lock, self._indexing = lock, indexing
        self._listed: deque[Change] = deque()
        self._verdicts: list[Change] = []  # Those of `_listed` that make or unmake a bad object.

    def run(self, on_sync: Callable[[], object]) -> Steps[None]:
        """The watcher's steps, without its output."""
        steps, reply, staged = self.watcher.run(), None, None
        while True:
            step, reply = steps.send(reply), None
            if isinstance(step, Step):
                reply = yield step
                continue
            if is_rejected(step):
                self._report(step)
            if step.listed:
                staged = staged or (yield from self.indexer.copy())
                staged.apply(step, self._indexing.prepare(step))
                self._listed.append(step)
                if step.error is not None or step.key in self.watcher.cache.rejected:
                    self._verdicts.append(step)
                if self._indexing.decodes or step.error or not len(self._listed) % 500:
                    yield YieldPoint()
            elif staged is not None:
                yield from self._switch(staged, step, on_sync)
                staged = None
            else:
                self._publish(step, on_sync)

    def status(self, now: float) -> Status:
        return self.watcher.stats.snapshot(now, len(self.indexer.objects))

    def retry_every_error(self) -> None:
        """As after its own first sync, for one whose informer does not wait for that."""
        self.watcher.stats.synced = self.watcher.stats.alive = True

    def leave(self) -> None:
        """Subscribers see each object deleted, and then nothing more. Hold the informer's lock."""
        deletions = [each for batch in vanished(self.watcher.cache, ()) for each in batch]
        for sink in self.sinks.copy():
            self.flush(sink)
            for change in deletions:
                sink.put(change)
        self.sinks = set()

    def flush(self, sink: Sink) -> None:
        """Give a subscriber the rest of a listing now. Call it with the informer locked."""
        if sink in self.owed:
            self.owed.discard(sink)
            for change in self._listed:
                sink.put(change)

    def _report(self, change: Change) -> None:
        assert change.error is not None
        stats, cause = self.watcher.stats, change.error
        error = BadObject(f"the object {change.key!r} was skipped: {summary(cause)}")
        error.__cause__ = cause
        # A whole collection may fail in the same way, so only the first gets a traceback.
        trace = None if isinstance(stats.last_error, BadObject) else cause
        logger.error("%s: %s", self.watcher.config.name, error, exc_info=trace)
        traceback.clear_frames(cause.__traceback__)  # They hold the whole object.
        stats.last_error = error

    def _publish(self, change: Change, on_sync: Callable[[], object]) -> None:
        index_keys = self._indexing.prepare(change)
        with self._lock:
            self.indexer.apply(change, index_keys)
            self._commit(change, on_sync)
            for sink in self.sinks.copy():
                sink.put(change)

    def _commit(self, change: Change, on_sync: Callable[[], object]) -> None:
        self.watcher.commit(change)
        self.watcher.stats.events -= is_rejected(change)
        if change.type == SYNCED:
            self.listed_at = self.watcher.cache.listed_at
            on_sync()

    def _switch(
        self, staged: Indexer, synced: Change, on_sync: Callable[[], object]
    ) -> Steps[None]:
        """Put a whole listing in place, and then tell the subscribers in slices."""
        with self._lock:
            self.indexer, self.watcher.cache.objects = staged, staged.objects
            for change in self._verdicts:
                self.watcher.cache.note(change)
            self.watcher.stats.events += len(self._listed) - sum(map(is_rejected, self._verdicts))
            self._verdicts.clear()
            self._listed.append(synced)
            self.owed = self.sinks.copy()
            self._commit(synced, on_sync)
        while self.owed and self._listed:
            with self._lock:
                owed = self.owed.copy()
                for _ in range(min(len(self._listed), 1 + 1000 // (len(owed) or 1))):
                    change = self._listed.popleft()
                    for sink in owed:
                        sink.put(change)
            yield YieldPoint()
        with self._lock:
            self.owed.clear()
            self._listed.clear()
