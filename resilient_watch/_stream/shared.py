"""The state machine of a shared stream: it reads a subscriber queue where others read a socket."""

import dataclasses
import math
import sys
from collections.abc import Callable

from .._cache import diff
from .._cache.cache import SYNCED, Cache, Change, Needs
from .._cache.compression import Entry
from .._client.query import Query
from .._protocol.errors import RequestError
from .._protocol.retry_loop import LIST_GRACE
from .._protocol.status import Stats, Status
from .._protocol.steps import Call, Steps, Wait
from ..informer._queue import SubscriberQueue
from ..informer._shared import SharedInformer
from .registry import Join, share_key


class SharedStream:
    """While it runs, its cache has a position, and only those objects of an earlier stream that
    are yet to be accounted for. At the end it gets every object, as the caller then knows them."""

    def __init__(self, query: Query, cache: Cache, stats: Stats, clock: Callable[[], float]):
        self.failure: Exception | None = None  # Of the server or the connection, at the end.
        self.in_good_health = False
        self._query = query
        self._cache = cache
        self._stats = stats
        self._clock = clock
        self._informer: SharedInformer | None = None
        self._final: dict[str, Entry] | None = None  # The informer's objects when we left it.
        self._in_hand: list[Change] = []  # Taken from the queue, but not yet delivered.

    @property
    def server_stats(self) -> Stats:
        return self._stats if self._informer is None else self._informer.watcher.stats

    def status(self) -> Status:
        own = self._stats.snapshot(self._clock(), len(self._cache.objects))
        if (informer := self._informer) is None:
            return own
        shared = informer.status()
        return dataclasses.replace(
            shared, synced=own.synced, healthy=own.synced and shared.healthy, events=own.events
        )

    def commit(self, change: Change) -> None:
        self._cache.note(change)
        self._cache.objects.pop(change.key, None)
        self._stats.count(change)

    def run(self) -> Steps[None]:
        started = self._clock()
        deadline = started + (self._query.config.lifetime or math.inf)
        auth = yield Call(self._query.auth)
        if isinstance(auth, BaseException):
            raise auth
        informer, queue = yield Join(share_key(self._query, auth), deadline)
        self._informer = informer
        try:
            yield from self._deliver(informer, queue, started, deadline)
            if informer.error is not None:
                is_servers = informer.error is informer.watcher.failure
                self.failure = informer.error if is_servers else None
            if error := informer.error or self.failure:
                raise error
        finally:
            if not sys.is_finalizing():  # At exit, a frozen thread may hold the informer's lock.
                self._finish(informer, queue)

    def _deliver(
        self, informer: SharedInformer, queue: SubscriberQueue, started: float, deadline: float
    ) -> Steps[None]:
        is_first = True
        while True:
            if self._final is None and self._clock() >= deadline:
                deadline = self._extended_deadline(informer, started)
                if self._clock() >= deadline:
                    self._time_out(informer, queue)
            closed = queue.closed
            if (change := queue.take()) is not None:
                self._in_hand = [change]
                if self._cache.objects:
                    yield from self._deletions_before(change, informer, is_first)
                is_first, self._in_hand = False, []
                yield change
            elif closed:
                return
            else:
                yield Wait(max(deadline - self._clock(), 0.0))

    def _extended_deadline(self, informer: SharedInformer, started: float) -> float:
        """A first listing that keeps arriving is waited for."""
        watcher = informer.watcher
        if informer.synced or watcher.loop.streamed or watcher.failure is not None:
            return started
        return max(started, watcher.stats.contact or started) + LIST_GRACE

    def _time_out(self, informer: SharedInformer, queue: SubscriberQueue) -> None:
        watcher = informer.watcher
        self.failure, self.in_good_health = watcher.loop.failure_now(), watcher.in_good_health
        if self.failure is None and not (informer.synced or watcher.loop.streamed):
            self.failure = RequestError.of_timeout(LIST_GRACE).error
        self._leave(informer, queue)

    def _deletions_before(
        self, change: Change, informer: SharedInformer, is_first: bool
    ) -> list[Change]:
        """The objects that an earlier stream delivered, and that have gone since."""
        cache = self._cache
        if cache.origin != informer.watcher.cache.origin:
            cache.objects.clear()
        deletions = []
        if change.type == SYNCED or (is_first and informer.synced):
            present = {} if change.type == SYNCED else informer.indexer.objects
            deletions = [each for batch in diff.vanished(cache, present) for each in batch]
        if change.entry is not None and all(each.key != change.key for each in deletions):
            deletions += diff.replaced(change.key, cache.objects.get(change.key), change.entry)
        return deletions

    def _leave(self, informer: SharedInformer, queue: SubscriberQueue) -> dict[str, Entry]:
        if self._final is None:
            with informer.lock:
                informer.unsubscribe(queue)
                self._final = informer.indexer.objects.copy()
        return self._final

    def _finish(self, informer: SharedInformer, queue: SubscriberQueue) -> None:
        """Undo, on the informer's objects, every change that the caller did not get."""
        objects = self._leave(informer, queue)
        for change in reversed([*self._in_hand, *iter(queue.take, None)]):
            if change.old is None:
                objects.pop(change.key, None)
            else:
                objects[change.key] = change.old
        cache, theirs = self._cache, informer.watcher.cache
        if theirs.origin in (None, cache.origin):
            objects = cache.objects | objects
        cache.objects, cache.origin = objects, theirs.origin or cache.origin
        cache.complete, cache.has_listed, cache.attended = True, theirs.has_listed, theirs.attended
        cache.require(Needs.PROBE if theirs.needs is Needs.NOTHING else Needs.CHECK)
        if theirs.check is not None:
            cache.require(Needs.CHECK)
        self._stats.adopt(informer.watcher.stats)
        if error := informer.error or self.failure:
            self._stats.alive, self._stats.last_error = False, error
        self._informer = self._final = None
