"""One run of an informer, from its start to its end: a reflector, and its subscribers.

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
from .._client.errors import summary
from .._protocol.config import Config
from .._protocol.retry_policy import logger
from .._protocol.status import Status
from .._protocol.steps import Steps
from .._protocol.watcher import Watcher
from ._indexer import NO_INDEXING, Indexer, Indexing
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
        self.reflector = Reflector(config, indexing, self.lock, self.sinks)
        fork_aware.add(self)

    @property
    def watcher(self) -> Watcher:
        return self.reflector.watcher

    @property
    def indexer(self) -> Indexer:
        return self.reflector.indexer

    @property
    def closed(self) -> bool:
        return self.phase in (Phase.ENDED, Phase.INHERITED)

    def status(self) -> Status:
        status = self.watcher.stats.snapshot(time.monotonic(), len(self.indexer.objects))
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
    def running(self) -> Iterator[Steps[None]]:
        """Gives the steps to drive. The informer ends with the block, and keeps its exception."""
        try:
            yield self.reflector.run(self._note_sync)
        except Exception as error:
            self.close(error)
        except BaseException as error:  # Such as a SystemExit, which must not look like a stop.
            failure = RuntimeError(f"the informer was ended by {type(error).__name__}")
            failure.__cause__ = error
            self.close(failure)
            raise
        finally:
            self.close()

    def _note_sync(self) -> None:
        rejected = self.watcher.cache.rejected
        if rejected and not (self.synced or self.indexer.objects):
            # Every object is bad, so the fault is most likely the caller's.
            self.close(next(iter(rejected.values())).error)
            return
        self.synced = True
        self._wake_waiters()

    def close(self, error: Exception | None = None) -> None:
        """End it, without waiting for its runners. Only the first reason counts."""
        if error is not None and not self.closed:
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
        for sink in self.sinks:
            if isinstance(sink, SubscriberQueue):
                sink.abandon()
        for each in (
            self.runners,
            self.subscriptions,
            self.sinks,
            self.waiters,
            self.reflector.owed,
        ):
            each.clear()

    def subscribe(self, wake: Callable[[], object]) -> SubscriberQueue:
        self.attach(queue := SubscriberQueue(wake, self.lock))
        return queue

    def attach(self, sink: Sink) -> None:
        with self.lock:
            if self.closed:
                sink.close()
                return
            objects, cache = self.indexer.objects.copy(), self.watcher.cache
            sink.put_snapshot(Change(ADDED, key, entry) for key, entry in objects.items())
            if self.synced:
                sink.put(Change(SYNCED, position=cache.safe_position))
            self.sinks.add(sink)

    def unsubscribe(self, sink: Sink) -> None:
        """What the subscriber has then been given adds up to the objects as they are now."""
        with self.lock:
            self.reflector.flush(sink)
            self.discard(sink)

    def discard(self, sink: Sink) -> None:
        """For a subscriber that will read no more. It takes no lock, so a finalizer may call it."""
        self.sinks.discard(sink)
        self.reflector.owed.discard(sink)
        sink.close()

    def resync(self, queue: SubscriberQueue) -> bool:
        """Queue every object again, unless the subscriber is too far behind for that."""
        with self.lock:
            if queue.backlogged or queue in self.reflector.owed:
                return False
            objects = self.indexer.objects.copy().items()
            queue.put_snapshot(Change(MODIFIED, key, e, e, resync=True) for key, e in objects)
            return True

    def _wake_waiters(self) -> None:
        for wake in self.waiters.copy():
            wake()


# Whatever is in this set has its `_after_fork` called in a forked child.
fork_aware: "weakref.WeakSet[Any]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: [each._after_fork() for each in fork_aware])
