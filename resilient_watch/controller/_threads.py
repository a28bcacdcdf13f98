"""The driver for blocking code. Its coroutines block where asyncio's would suspend."""

import io
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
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
    def __init__(self, api_client: Any) -> None:
        self._canceller = SocketCanceller()
        self._session = Session(api_client, self._canceller)
        self._result: Future[Any] = Future()
        self._result.set_result(None)

    def rest_client(self) -> Any:
        return self._session.rest_client()

    def request_timeout(self, seconds: float) -> Any:
        return seconds, seconds  # Older clients ignore a lone float.

    async def within(self, seconds: float | None, work: Coroutine[Any, Any, T]) -> T:
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(complete(work))
            except BaseException as error:
                result.set_exception(error)

        self._result = result
        # Socket timeouts bound neither DNS, nor a credential plugin, nor an answer that trickles.
        threads.start_thread(run).join(seconds)
        if seconds is not None and not result.done():
            raise RequestError(timed_out(Silence, seconds), timed_out=True)
        return result.result()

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
        if not self._result.done():
            self._canceller.cancel()
        self._result.add_done_callback(self._close)

    def _close(self, _: object) -> None:
        self._session.close()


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
