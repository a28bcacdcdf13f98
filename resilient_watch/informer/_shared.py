"""One run of an informer, from its start to its end: a reflector, and its subscribers.

A subscriber's opening snapshot and its later changes meet with no gap and no overlap.
"""

import contextlib
import enum
import threading
import time
from collections.abc import Callable, Iterator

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


class Phase(enum.Enum):
    NEW = enum.auto()  # It takes subscribers, who get nothing until it is started.
    RUNNING = enum.auto()
    ENDED = enum.auto()  # By a stop, or by `error`. It never runs again.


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
        self.reflector = Reflector(config, indexing, self.lock, self.sinks)

    @property
    def watcher(self) -> Watcher:
        return self.reflector.watcher

    @property
    def indexer(self) -> Indexer:
        return self.reflector.indexer

    @property
    def closed(self) -> bool:
        return self.phase is Phase.ENDED

    def status(self) -> Status:
        return self.watcher.stats.snapshot(time.monotonic(), len(self.indexer.objects))

    @contextlib.contextmanager
    def running(self) -> Iterator[Steps[None]]:
        """Gives the steps to drive. The informer ends with the block, and keeps its exception."""
        try:
            yield self.reflector.run(self._note_sync)
        except Exception as error:
            self.error = error
            logger.error("%s has stopped: %s", self.name, summary(error))
        finally:
            self.close()

    def _note_sync(self) -> None:
        self.synced = True
        self._wake_waiters()

    def close(self) -> None:
        with self.lock:
            self.phase = Phase.ENDED
            for sink in self.sinks.copy():
                self.unsubscribe(sink)
        self._wake_waiters()

    def subscribe(self, wake: Callable[[], object]) -> SubscriberQueue:
        self.attach(queue := SubscriberQueue(wake))
        return queue

    def attach(self, sink: Sink) -> None:
        with self.lock:
            if self.closed:
                sink.close()
                return
            objects, cache = self.indexer.objects.copy(), self.watcher.cache
            sink.put_snapshot(Change(ADDED, key, entry) for key, entry in objects.items())
            if self.synced:
                sink.put(Change(SYNCED, position=None if cache.adrift else cache.position))
            self.sinks.add(sink)

    def unsubscribe(self, sink: Sink) -> None:
        """What the subscriber has then been given adds up to the objects as they are now."""
        with self.lock:
            self.reflector.flush(sink)
            self.sinks.discard(sink)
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
