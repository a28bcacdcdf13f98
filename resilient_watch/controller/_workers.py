"""The threads that take keys from the queue and make the calls."""

import dataclasses
import threading
import time
from collections.abc import Callable
from typing import Any

from .._protocol.errors import RequestError
from .._protocol.retry_policy import logger
from .._transport.blocking.threads import start_thread
from ..informer._store import Key
from ._callbacks import describe, is_conflict, log_failure, seconds_until_again
from ._queue import WorkQueue

# Calls one of the user's functions, under a name for messages, and returns the seconds until again.
Call = Callable[[str, Callable[[Key, Any], object], Key, Any], float | None]


@dataclasses.dataclass(slots=True)
class _Tally:
    """Only its own worker writes it, so reading takes no lock."""

    calls: int = 0
    failures: int = 0
    busy_since: float | None = None

    def call(
        self, name: str, function: Callable[[Key, Any], object], key: Key, obj: Any
    ) -> float | None:
        try:
            return seconds_until_again(name, function(key, obj))
        finally:
            self.calls += 1


class Workers:
    def __init__(
        self,
        count: int,
        queue: WorkQueue,
        handle: Callable[[Key, Call], float | None],
        allowed: Callable[[], bool],
        fail: Callable[[BaseException], object],
    ) -> None:
        """A worker ends once it is not `allowed`. `fail` gets any `SystemExit` or the like."""
        self._queue = queue
        self._handle = handle
        self._allowed = allowed
        self._fail = fail
        self._tallies = [_Tally() for _ in range(count)]
        self._threads: list[threading.Thread] = []

    @property
    def calls(self) -> int:
        return sum(tally.calls for tally in self._tallies)

    @property
    def failures(self) -> int:
        return sum(tally.failures for tally in self._tallies)

    @property
    def longest_running(self) -> float:
        starts = [since for tally in self._tallies if (since := tally.busy_since) is not None]
        return time.monotonic() - min(starts) if starts else 0.0

    def start(self) -> None:
        for tally in self._tallies:
            self._threads.append(start_thread(self._work, tally))

    def join(self, seconds: float) -> bool:
        """Whether all have ended within that time."""
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _work(self, tally: _Tally) -> None:
        try:
            while (key := self._queue.take()) is not None and self._allowed():
                self._run(Key(key), tally)
        except BaseException as error:
            self._fail(error)

    def _run(self, key: Key, tally: _Tally) -> None:
        tally.busy_since = time.monotonic()
        try:
            self._queue.done(key, self._handle(key, tally.call))
        except Exception as error:
            pause = self._queue.failed(key)
            cause = error.error if isinstance(error, RequestError) else error
            if is_conflict(cause):
                message = "reconciling %r met a conflict and will be retried in %.1f s: %s"
                logger.info(message, key, pause, describe(cause))
            else:
                log_failure(
                    cause, "reconciling %r failed and will be retried in %.1f s", key, pause
                )
            tally.failures += 1
        finally:
            tally.busy_since = None
