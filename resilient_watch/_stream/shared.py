"""The machine of a shared stream: it reads a hub's mail where others read a socket."""

import dataclasses
import math
from collections.abc import Callable

from .._cache.cache import DELETED, SYNCED, Cache, Change
from .._cache.compression import Entry
from .._protocol.config import Config
from .._protocol.errors import RequestError
from .._protocol.retry_loop import LIST_GRACE
from .._protocol.status import Stats, Status
from .._protocol.steps import Join, Steps, Wait
from ..informer._queue import SubscriberQueue
from ..informer._shared import SharedInformer

_LONG_WAIT = 3600.0


class SharedStream:
    """While it runs, its cache has only a position. At the end it gets the objects too, as the
    caller then knows them, so that a later stream can go on from there."""

    def __init__(
        self, config: Config, cache: Cache, stats: Stats, clock: Callable[[], float]
    ) -> None:
        self.cache = Cache(caching=False, objects=cache.objects, origin=cache.origin)
        self.stats = stats
        self._config = config
        self._clock = clock
        self._hub: SharedInformer | None = None
        self._final: dict[str, Entry] | None = None

    def status(self) -> Status:
        own = self.stats.snapshot(self._clock(), len(self.cache.objects))
        if self._hub is None:
            return own
        shared = self._hub.status()
        return dataclasses.replace(
            shared, synced=own.synced, healthy=own.synced and shared.healthy, events=own.events
        )

    def commit(self, change: Change) -> None:
        self.cache.commit(change)
        self.cache.objects.pop(change.key, None)
        self.stats.count(change)

    def run(self) -> Steps[None]:
        started = self._clock()
        deadline = started + (self._config.lifetime or math.inf)
        joined = yield Join()
        if isinstance(joined, BaseException):
            raise joined
        hub, mailbox = joined
        self._hub = hub
        failure: Exception | None = None
        pending: list[Change] = []
        try:
            first = True
            while True:
                if self._final is None and self._clock() >= deadline:
                    deadline = self._extension(hub, started)
                    if self._clock() >= deadline:
                        failure = self._failure(hub)
                        self._leave(hub, mailbox)
                closed = mailbox.closed
                if (change := mailbox.take()) is None:
                    if closed:
                        break
                    yield Wait(max(min(deadline - self._clock(), _LONG_WAIT), 0.0))
                    continue
                if self.cache.objects:
                    pending = [change]
                    yield from self._vanished(hub, change, first)
                    pending = []
                first = False
                yield change
            if failure := hub.error or failure:
                raise failure
        finally:
            self._finish(hub, mailbox, pending, hub.error or failure)

    def _extension(self, hub: SharedInformer, started: float) -> float:
        """A first listing that keeps arriving is waited for."""
        machine = hub.watcher
        if hub.synced or machine.streamed or machine.retries.failure is not None:
            return started
        return max(started, machine.stats.contact or started) + LIST_GRACE

    def _failure(self, hub: SharedInformer) -> Exception | None:
        failure = hub.watcher.failure()
        if failure is None and not (hub.synced or hub.watcher.streamed):
            return RequestError.of_timeout(LIST_GRACE).error
        return failure

    def _vanished(self, hub: SharedInformer, change: Change, first: bool) -> Steps[None]:
        """Deletions of what an earlier stream of the same watch left the caller believing."""
        known = self.cache.objects
        if self.cache.origin != hub.watcher.cache.origin:
            known.clear()
        if change.type == SYNCED or (first and hub.synced):
            present = {} if change.type == SYNCED else hub.indexer.objects
            for key in [key for key in known if key not in present]:
                yield Change(DELETED, key, known[key], known[key], inferred=True)
        old = known.get(change.key)
        if old is not None and change.entry is not None and old.uid != change.entry.uid:
            yield Change(DELETED, change.key, old, old, inferred=True)

    def _leave(self, hub: SharedInformer, mailbox: SubscriberQueue) -> dict[str, Entry]:
        if self._final is None:
            with hub.lock:
                hub.unsubscribe(mailbox)
                self._final = hub.indexer.objects.copy()
        return self._final

    def _finish(
        self,
        hub: SharedInformer,
        mailbox: SubscriberQueue,
        pending: list[Change],
        error: Exception | None,
    ) -> None:
        """Undo, on the hub's objects, every change that the caller did not get."""
        objects = self._leave(hub, mailbox)
        for change in reversed([*pending, *iter(mailbox.take, None)]):
            if change.old is None:
                objects.pop(change.key, None)
            else:
                objects[change.key] = change.old
        cache, theirs = self.cache, hub.watcher.cache
        if theirs.origin in (None, cache.origin):
            objects = cache.objects | objects
        cache.objects, cache.origin = objects, theirs.origin or cache.origin
        cache.complete, cache.unsure, cache.has_listed = True, True, theirs.has_listed
        self.stats = dataclasses.replace(
            hub.watcher.stats, synced=self.stats.synced, events=self.stats.events
        )
        if error is not None:
            self.stats.alive, self.stats.last_error = False, error
        self._hub = self._final = None
