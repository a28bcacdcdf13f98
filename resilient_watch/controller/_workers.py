"""The threads or tasks that take keys from the queue and make the calls.

One lock guards the queue and the waits for own writes. It is never held across a call or a request.
"""

import contextvars
import dataclasses
import logging
import random
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from .._protocol.config import Backoff
from .._protocol.errors import RequestError
from .._protocol.retry_policy import logger
from .._protocol.steps import Steps
from ..informer._store import Key
from ._callbacks import PermanentError, describe, is_conflict, log_failure, seconds_until_again
from ._driver import Driver, Task, Waker, run_steps
from ._own_writes import OwnWrites
from ._queue import Cause, Trigger, WorkQueue
from ._rest import RestClient
from ._source import Source
from ._status import Histogram
from ._steps import Invoke, Request
from ._writes import Server, WriteRequest

_ROUTINE_SECONDS = 60.0  # Conflicts that go on for longer than this are no longer routine.

# Gets the parsed answer to a write that succeeded.
OnAnswer = Callable[[Any], None]


@dataclasses.dataclass(eq=False, slots=True)
class _RunningCall:
    workers: "Workers"
    key: Key
    began: float


_current: contextvars.ContextVar[_RunningCall | None] = contextvars.ContextVar(
    "running_call", default=None
)


def before_request(server: Server, method: str, path: str, body: Any) -> OnAnswer | None:
    """Call it as a request is sent. None unless it is a write that the running call must see."""
    call = _current.get()
    request = call and WriteRequest.of(method, path, body)
    return call.workers.before_write(call, server, request) if call and request else None


class Workers:
    def __init__(
        self,
        driver: Driver,
        backoff: Backoff | None,
        rest: RestClient | None,
        *,
        sources: Callable[[], Iterable[Source]],
        job: Callable[[Key], Steps[float | None]],
        allowed: Callable[[], bool],
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        """A call runs `job`, and begins only while `allowed`. `rest` sends the job's requests.

        `on_end` is called as each worker ends, with any `SystemExit` or the like that ended it.
        """
        self.queue = WorkQueue(time.monotonic, random.Random(), backoff)
        self.durations = Histogram()
        self.failures = 0
        self.calls_begun = 0
        self.running = 0  # Workers that have not ended.
        self._driver, self._rest = driver, rest
        self._server = Server.of(rest.api_client) if rest else None
        self._sources, self._job, self._allowed, self._on_end = sources, job, allowed, on_end
        self._lock = threading.RLock()
        self._own_writes = OwnWrites(sources, time.monotonic)
        self._held: set[Key] = set()  # Keys whose namespace an informer has yet to list.
        self._calls: set[_RunningCall] = set()
        self._idle: dict[Waker, None] = {}  # A stack.
        self._tasks: list[Task] = []
        self._closed = False

    @property
    def longest_running(self) -> float:
        now = time.monotonic()
        return max((now - call.began for call in self._calls.copy()), default=0.0)

    @property
    def idle(self) -> bool:
        with self._lock:
            return self.queue.idle

    def add(self, key: str, trigger: Trigger, cause: Cause) -> None:
        with self._lock:
            self.queue.add(key, trigger, cause)
            if len(self.queue):
                self._wake_one()

    def changed(self, source: Source, object_key: str) -> None:
        with self._lock:
            self._release(self._own_writes.changed(source, object_key))

    def sweep_waits(self) -> None:
        with self._lock:
            listed = [key for key in self._held if not self._is_joining(key)]
            self._held.difference_update(listed)
            self._release([*listed, *self._own_writes.sweep()])

    def sweep_queue(self, keep: Callable[[str], bool]) -> None:
        with self._lock:
            self.queue.sweep(keep)

    def before_write(
        self, call: _RunningCall, server: Server, request: WriteRequest
    ) -> OnAnswer | None:
        def on_answer(answer: Any) -> None:
            with self._lock:
                if call in self._calls:  # A task that the call started may outlive it.
                    writes = self._own_writes.expect(call.key, request, befores, answer)
                    self.queue.wrote(call.key, writes)

        befores = self._own_writes.before(server, request)
        return on_answer if befores else None

    def start(self, count: int) -> None:
        for _ in range(count):
            task = self._driver.spawn(self._work())
            with self._lock:
                self.running += 1
            self._tasks.append(task)

    def close(self) -> None:
        """Begin no more calls."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._wake_one()

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def join(self) -> None:
        for task in self._tasks:
            await task.join()

    def _wake_one(self) -> None:
        if self._idle:
            self._idle.popitem()[0].wake()

    def _release(self, keys: list[str]) -> None:
        if not keys:
            return
        running = {call.key for call in self._calls}
        for key in keys:
            if key not in running:  # Or else the end of its call releases it.
                self.queue.release(key)
        self._wake_one()

    def _is_joining(self, key: Key) -> bool:
        return any(source.handle.is_joining(key.namespace) for source in self._sources())

    def _take(self) -> Key | None:
        """Holds back a key whose namespace is not listed yet, since that would look empty."""
        while (taken := self.queue.take()) is not None:
            if not self._is_joining(key := Key(taken)):
                return key
            self.queue.done(key, 0)
            self._held.add(key)
        return None

    async def _work(self) -> None:
        waker, fatal = self._driver.waker(), None
        try:
            while (call := await self._next_call(waker)) is not None:
                await self._run(call)
                await self._driver.give_way()
        except BaseException as error:
            fatal = error
        with self._lock:
            self.running -= 1
        self._on_end(fatal)

    async def _next_call(self, waker: Waker) -> _RunningCall | None:
        while True:
            with self._lock:
                self._idle.pop(waker, None)
                if self._closed:
                    return None
                allowed = self._allowed()
                key = self._take() if allowed else None
                timeout = self.queue.timeout() if allowed else 0.1
                if key is not None:
                    if len(self.queue) or timeout is not None:
                        self._wake_one()  # Another worker must take the next, or mind the timers.
                    self.calls_begun += 1
                    self._calls.add(call := _RunningCall(self, key, time.monotonic()))
                    return call
                self._idle[waker] = None
            await waker.wait(timeout)

    async def _run(self, call: _RunningCall) -> None:
        key, token = call.key, _current.set(call)
        try:
            again = await run_steps(self._job(key), self._perform)
        except Exception as error:
            self._fail(call, error.error if isinstance(error, RequestError) else error)
        else:
            with self._lock:
                self.queue.done(key, again)
                self._end(call)
        finally:
            _current.reset(token)
            self._calls.discard(call)

    def _end(self, call: _RunningCall) -> None:
        self._calls.discard(call)
        if self._own_writes.settled(call.key):
            self.queue.release(call.key)

    async def _perform(self, step: Request | Invoke) -> Any:
        if isinstance(step, Request):
            return await self._send(step)
        began = time.monotonic()
        try:
            result = await self._driver.call(step.function, step.key, step.obj)
            return seconds_until_again(step.name, result)
        except PermanentError as error:
            if step.name == "reconcile":
                raise _Parked(error) from None
            raise
        finally:
            with self._lock:
                self.durations = self.durations.plus(time.monotonic() - began)

    async def _send(self, request: Request) -> Any:
        assert self._rest is not None and self._server is not None
        on_answer = before_request(self._server, request.method, request.path, request.body)
        answer = await self._rest.request(request)
        if on_answer is not None:
            on_answer(answer)
        return answer

    def _fail(self, call: _RunningCall, error: Exception) -> None:
        if isinstance(error, _Parked):
            with self._lock:
                self.queue.park(call.key)
            message = "reconciling %r failed, and waits for the next change: %s"
            logger.error(message, call.key, describe(error.args[0]))
        else:
            with self._lock:
                failing_for = self.queue.failing_for(call.key)
                pause = self.queue.failed(call.key, error)
            _log_retry(call.key, error, pause, failing_for)
        with self._lock:
            self.failures += 1
            self._end(call)


def _log_retry(key: Key, error: Exception, pause: float, failing_for: float) -> None:
    if is_conflict(error):
        level = logging.INFO if failing_for < _ROUTINE_SECONDS else logging.WARNING
        message = "reconciling %r met a conflict and will be retried in %.1f s: %s"
        logger.log(level, message, key, pause, describe(error))
    else:
        log_failure(error, "reconciling %r failed and will be retried in %.1f s", key, pause)


class _Parked(Exception):
    """Holds a `PermanentError` of `reconcile`. One from elsewhere is an ordinary failure."""
