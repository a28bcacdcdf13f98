"""The driver for blocking code. Its coroutines block where asyncio's would suspend."""

import contextvars
import io
import threading
import weakref
from collections.abc import Callable, Coroutine
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import urllib3

from .._protocol.errors import RequestError
from .._transport.blocking import threads, waker
from .._transport.blocking.canceller import SocketCanceller
from .._transport.blocking.response import Silence
from .._transport.blocking.session import Session
from ..informer._blocking import Informer
from ._driver import Driver, timed_out

T = TypeVar("T")


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only this driver, and so never suspends."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise TypeError("a blocking controller or election has no event loop to await anything on")


class Waker:
    def __init__(self) -> None:
        self._waker = waker.Waker()

    def wake(self) -> None:
        self._waker.wake()

    interrupt = wake

    async def wait(self, seconds: float | None) -> None:
        self._waker.wait(seconds)


class Task:
    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._thread = threads.start_thread(complete, work)

    def cancel(self) -> None:
        pass

    async def join(self, seconds: float | None = None) -> None:
        threads.join(self._thread, seconds)


class Body:
    def __init__(self) -> None:
        self._thread = threading.current_thread()

    @property
    def is_current(self) -> bool:
        return self._thread is threading.current_thread()

    def interrupt(self) -> None:
        pass

    def end(self, error: BaseException | None) -> bool:
        return False


class Link:
    """Socket timeouts bound neither DNS, nor a credential plugin, nor an answer that trickles.

    So requests run on the link's own thread, which the caller is free to leave.
    """

    def __init__(self, api_client: Any) -> None:
        self._session = Session(api_client, SocketCanceller())
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threads.start_thread(_serve, self._jobs, self._session)
        self._end = weakref.finalize(self, self._jobs.put, None)

    def rest_client(self) -> Any:
        return self._session.rest_client()

    def request_timeout(self, seconds: float) -> Any:
        return seconds, seconds  # Older clients ignore a lone float.

    async def within(self, seconds: float | None, work: Coroutine[Any, Any, T]) -> T:
        outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        context = contextvars.copy_context()

        def job() -> None:
            try:
                outcomes.put((context.run(complete, work), None))
            except BaseException as error:
                outcomes.put((None, error))

        self._jobs.put(job)
        result: T
        try:
            result, error = outcomes.get(timeout=seconds and min(seconds, threading.TIMEOUT_MAX))
        except Empty:
            raise RequestError(timed_out(Silence, seconds or 0), timed_out=True) from None
        if error is not None:
            raise error
        return result

    async def read(self, response: Any) -> tuple[Any, bytes]:
        """The raw body can be read only once, so the caller gets a response that replays it."""
        raw = getattr(response, "response", response)  # Client 37 wraps it.
        if not isinstance(raw, urllib3.BaseHTTPResponse):  # The client has read it.
            return response, _as_bytes(response.data)
        body = raw.read(decode_content=False)

        def replay() -> urllib3.HTTPResponse:
            options: Any = {"reason": raw.reason, "preload_content": False}
            return urllib3.HTTPResponse(io.BytesIO(body), raw.headers, raw.status, **options)

        fresh = replay() if raw is response else type(response)(replay())
        return fresh, replay().data if "Content-Encoding" in raw.headers else body

    async def reconnect(self) -> None:
        self._session.close()

    async def close(self) -> None:
        self._session.canceller.cancel()
        self._end()
        threads.join(self._thread, 0.05)


def _serve(jobs: "SimpleQueue[Callable[[], None] | None]", session: Session) -> None:
    while (job := jobs.get()) is not None:
        job()
        del job  # It holds the link, which ends this thread when it is collected.
    session.close()


class Threads:
    asynchronous = False
    waker, spawn, body, link = Waker, Task, Body, Link
    finish = staticmethod(complete)

    def is_informer(self, informer: object) -> bool:
        return isinstance(informer, Informer)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)

    async def give_way(self) -> None:
        pass


THREADS: Driver = Threads()


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
