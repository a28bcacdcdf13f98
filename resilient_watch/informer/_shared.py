"""One run of an informer, from its start to its end: its reflectors and its subscribers.

A subscriber's opening snapshot and its later changes meet with no gap and no overlap.
"""

import contextlib
import dataclasses
import enum
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .._cache.cache import ADDED, MODIFIED, SYNCED, Change
from .._cache.compression import Entry
from .._client.errors import name_missing_resource, summary
from .._protocol.config import Config
from .._protocol.retry_policy import logger
from .._protocol.status import Status
from .._protocol.steps import Steps
from .._protocol.watcher import Watcher
from ._indexer import NO_INDEXING, Indexer, Indexing, namespace_of
from ._queue import Sink, SubscriberQueue
from ._reflector import Reflector


class NotSynced(RuntimeError):
    """The store was read before the first sync, when an empty answer would have been wrong."""


class Phase(enum.Enum):
    NEW = enum.auto()  # It takes subscribers, who get nothing until it is started.
    RUNNING = enum.auto()
    ENDED = enum.auto()  # By a stop, or by `error`. It never runs again.
    INHERITED = enum.auto()  # This is a forked child's copy of one that was running.


class SharedInformer:
    def __init__(self, config: Config, indexing: Indexing = NO_INDEXING) -> None:
        self.name = config.name
        self.indexing = indexing
        self.phase = Phase.NEW
        self.synced = False
        self.error: Exception | None = None
        self.lock = threading.RLock()
        self.sinks: set[Sink] = set()
        self.waiters: set[Callable[[], object]] = set()  # Woken at the first sync, and at the end.
        self.users = 0  # The handles that started it, or that came while one of those held it.
        # What works for it on a thread or in a task. Each removes itself when it has finished.
        self.runners: set[Any] = set()
        self.subscriptions: set[Any] = set()
        # By the namespace that each is for. None stands for all that the query selects.
        self.reflectors: dict[str | None, Reflector] = {}
        self.reflectors[None] = Reflector(config, indexing, self.lock, self.sinks)
        fork_aware.add(self)

    @property
    def watcher(self) -> Watcher:
        return self.reflectors[None].watcher

    @property
    def indexer(self) -> Indexer:
        return self.reflectors[None].indexer

    @property
    def closed(self) -> bool:
        return self.phase in (Phase.ENDED, Phase.INHERITED)

    def reflector_of(self, namespace: str | None) -> Reflector | None:
        return self.reflectors.get(None) or self.reflectors.get(namespace)

    def is_joining(self, namespace: str | None) -> bool:
        return False

    def entry(self, key: object) -> Entry | None:
        if isinstance(key, str) and (reflector := self.reflector_of(namespace_of(key))):
            return reflector.indexer.objects.get(key)
        return None

    def snapshot(self) -> dict[str, Entry]:
        objects: dict[str, Entry] = {}
        with self.lock:
            for reflector in self.reflectors.values():
                objects |= reflector.indexer.objects
        return objects

    def _live_status(self) -> Status:
        return self.reflectors[None].status(time.monotonic())

    def status(self) -> Status:
        status = self._live_status()
        if not self.closed:
            return status
        return dataclasses.replace(
            status,
            synced=self.synced,
            healthy=False,
            alive=self.error is None,
            last_error=self.error or status.last_error,
        )

    def add_runner(self, runner: Any) -> None:
        """Its `interrupt` is called when the informer ends, or now if it has."""
        with self.lock:
            self.runners.add(runner)
            if self.phase is Phase.NEW:
                self.phase = Phase.RUNNING
        if self.closed:
            runner.interrupt()

    @contextlib.contextmanager
    def ending(
        self, reflector: Reflector | None = None, stops: tuple[type[BaseException], ...] = ()
    ) -> Iterator[None]:
        """End the informer with the block, and keep its exception, unless `reflector` has left."""
        failure = None
        try:
            yield
        except stops:
            raise
        except Exception as error:
            failure = error
        except BaseException as error:  # Such as a SystemExit, which must not look like a stop.
            failure = RuntimeError(f"the informer was ended by {type(error).__name__}")
            failure.__cause__ = error
            raise
        finally:
            if not self.closed and reflector in (None, *self.reflectors.copy().values()):
                self.close(failure)

    def steps(self, reflector: Reflector) -> Steps[None]:
        return reflector.run(self._note_sync)

    def _note_sync(self) -> None:
        caches = [reflector.watcher.cache for reflector in self.reflectors.values()]
        if not (self.synced or any(cache.objects for cache in caches)):
            for change in (change for cache in caches for change in cache.rejected.values()):
                self.close(change.error)  # Every object is bad, so the caller's code must be.
                return
        self.synced = True
        self._wake_waiters()

    def close(self, error: Exception | None = None) -> None:
        """End it, without waiting for its runners. Only the first reason counts."""
        if error is not None and not self.closed:
            name_missing_resource(error, self.name)
            logger.error("%s has stopped: %s", self.name, summary(error))
        with self.lock:
            if not self.closed:
                self.error, self.phase = error, Phase.ENDED
            for runner in self.runners.copy():
                runner.interrupt()
            for sink in self.sinks.copy():
                self.unsubscribe(sink)
        self._wake_waiters()

    def _after_fork(self) -> None:
        """In the child, which has none of the parent's threads and no right to its connections."""
        if self.phase is Phase.NEW:
            return
        self.lock = threading.RLock()
        if self.phase is Phase.RUNNING:
            self.phase, self.synced = Phase.INHERITED, False
            self.error = NotSynced(f"{self.name} was started before a fork; start it again here")
        for sink in self.sinks.copy():
            if isinstance(sink, SubscriberQueue):
                sink.abandon()
        owed = (reflector.owed for reflector in self.reflectors.values())
        for each in (self.sinks, self.runners, self.subscriptions, self.waiters, *owed):
            each.clear()

    def subscribe(self, wake: Callable[[], object]) -> SubscriberQueue:
        self.attach(queue := SubscriberQueue(wake, self.lock))
        return queue

    def attach(self, sink: Sink) -> None:
        with self.lock:
            if self.closed:
                sink.close()
                return
            self._catch_up(sink)
            self.sinks.add(sink)

    def _catch_up(self, sink: Sink) -> None:
        objects, only = self.snapshot(), self.reflectors.get(None)
        sink.put_snapshot(Change(ADDED, key, entry) for key, entry in objects.items())
        for reflector in self.reflectors.values():
            for rejected in reflector.watcher.cache.rejected.values():
                sink.put(rejected)
        if self.synced:
            sink.put(Change(SYNCED, position=only.watcher.cache.safe_position if only else None))

    def unsubscribe(self, sink: Sink) -> None:
        """What the subscriber has then been given adds up to the objects as they are now."""
        with self.lock:
            for reflector in self.reflectors.values():
                reflector.flush(sink)
            self.discard(sink)

    def discard(self, sink: Sink) -> None:
        """For a subscriber that will read no more. It takes no lock, so a finalizer may call it."""
        self.sinks.discard(sink)
        for reflector in self.reflectors.copy().values():
            reflector.owed.discard(sink)
        sink.close()

    def resync(self, queue: SubscriberQueue) -> bool:
        """Queue every object again once synced, unless the subscriber is too far behind."""
        with self.lock:
            if queue.backlogged or any(queue in r.owed for r in self.reflectors.values()):
                return False
            objects = self.snapshot().items() if self.synced else ()
            queue.put_snapshot(Change(MODIFIED, key, e, e, resync=True) for key, e in objects)
            return True

    def _wake_waiters(self) -> None:
        for wake in self.waiters.copy():
            wake()


# Whatever is in this set has its `_after_fork` called in a forked child.
fork_aware: "weakref.WeakSet[Any]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [each._after_fork() for each in fork_aware])
