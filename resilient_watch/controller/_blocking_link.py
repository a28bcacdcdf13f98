"""The thread driver's connection to the API server, on which every request ends in time."""

import contextlib
import contextvars
import io
import math
import time
import weakref
from collections.abc import Callable, Coroutine
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import urllib3

from .._protocol.errors import RequestError
from .._protocol.steps import FOREVER
from .._transport.blocking import threads
from .._transport.blocking.canceller import SocketCanceller
from .._transport.blocking.chunks import forget_tls_error
from .._transport.blocking.response import Silence
from .._transport.blocking.session import Session
from ._driver import complete, timed_out

T = TypeVar("T")


class Link:
    """Socket timeouts bound neither DNS, nor a credential plugin, nor an answer that trickles.

    So a request that may meet the first two runs on the link's own thread, which the caller is free
    to leave. Any other is cheaper on the caller's thread, and the link's cuts it off in time.
    """

    def __init__(self, api_client: Any) -> None:
        self._session = Session(api_client, SocketCanceller())
        self._helper = _Helper(self._session)
        self._thread = threads.start_thread(self._helper.serve)
        self._end = weakref.finalize(self, self._helper.jobs.put, None)

    def rest_client(self) -> Any:
        return self._session.rest_client()

    def request_timeout(self, seconds: float) -> Any:
        return seconds, seconds  # Older clients ignore a lone float.

    async def within(self, seconds: float | None, work: Coroutine[Any, Any, T], logs_in: bool) -> T:
        seconds = min(seconds or FOREVER, FOREVER)
        if logs_in or not self._session.is_connected:
            return self._on_own_thread(seconds, work)
        self._helper.cut_off_at(due := time.monotonic() + seconds)
        try:
            result = await work
        except RequestError:
            forget_tls_error()
            if time.monotonic() < due:
                raise
        finally:
            self._helper.cut_off_at(math.inf)
        if time.monotonic() >= due:  # Even if it succeeded, the connection may have been cut.
            raise RequestError(timed_out(Silence, seconds), timed_out=True)
        return result

    def _on_own_thread(self, seconds: float, work: Coroutine[Any, Any, T]) -> T:
        outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        context = contextvars.copy_context()

        def job() -> None:
            try:
                outcomes.put((context.run(complete, work), None))
            except BaseException as error:
                outcomes.put((None, error))

        self._helper.jobs.put(job)
        result: T
        try:
            result, error = outcomes.get(timeout=seconds)
        except Empty:
            raise RequestError(timed_out(Silence, seconds), timed_out=True) from None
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


class _Helper:
    """The link's thread. It does not refer to the link, which ends it when it is collected."""

    def __init__(self, session: Session) -> None:
        self.jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._session = session
        self._due = self._wakes_at = math.inf

    def cut_off_at(self, due: float) -> None:
        """The thread is woken only if it would sleep past `due`, so hardly ever."""
        self._due = due
        if due < self._wakes_at:
            self.jobs.put(lambda: None)

    def serve(self) -> None:
        while (job := self._next_job()) is not None:
            job()
            del job  # It holds the link.
        self._session.close()

    def _next_job(self) -> Callable[[], None] | None:
        while True:
            self._wakes_at = math.inf  # First, so that no new `_due` goes unseen.
            now, due = time.monotonic(), self._due
            if due <= now:
                self._session.canceller.cancel()
                return self.jobs.get()
            self._wakes_at = due
            with contextlib.suppress(Empty):
                return self.jobs.get(timeout=min(due - now, FOREVER))


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
