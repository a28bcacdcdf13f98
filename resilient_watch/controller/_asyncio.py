"""The driver for asyncio."""

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import aiohttp

from .._protocol.errors import RequestError
from .._transport.asyncio.session import Session
from .._transport.asyncio.tasks import Turns, resolved
from .._transport.asyncio.waker import Waker
from ..informer._asyncio import Informer
from ._driver import Driver, timed_out

T = TypeVar("T")

_running: set["asyncio.Task[None]"] = set()  # The event loop holds its tasks only weakly.
_cancelled: "weakref.WeakSet[asyncio.Task[Any]]" = weakref.WeakSet()  # By a controller.


class Task:
    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        self._task = asyncio.create_task(work, name="resilient-watch")
        self._task.add_done_callback(_running.discard)
        _running.add(self._task)

    def cancel(self) -> None:
        # On the loop's next turn, so that a new task has begun and runs its clean-up.
        if self._task not in _cancelled:
            _cancelled.add(self._task)
            self._task.get_loop().call_soon(self._task.cancel)

    async def join(self, seconds: float | None = None) -> None:
        await asyncio.wait([self._task], timeout=seconds)


class Body:
    def __init__(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task: asyncio.Task[Any] | None = task  # None once the body has ended.
        self._cancelled = False

    @property
    def is_current(self) -> bool:
        return self._task is asyncio.current_task()

    def interrupt(self) -> None:
        if (task := self._task) is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                task.get_loop().call_soon_threadsafe(self._cancel)

    def end(self, error: BaseException | None) -> bool:
        task, self._task = self._task, None
        if not self._cancelled:
            return False
        others = getattr(task, "uncancel", int)()  # Python 3.10 does not count cancellations.
        return isinstance(error, asyncio.CancelledError) and not others

    def _cancel(self) -> None:
        if self._task is not None and not self._cancelled:
            self._cancelled = self._task.cancel()


class Link:
    def __init__(self, api_client: Any) -> None:
        self._api_client = api_client
        self._session = Session(api_client)

    def rest_client(self) -> Any:
        return self._session.rest_client()

    def request_timeout(self, seconds: float) -> Any:
        return seconds + 1  # A total, which must not come before that of `within`.

    async def within(self, seconds: float | None, work: Coroutine[Any, Any, T], logs_in: bool) -> T:
        try:
            return await asyncio.wait_for(work, seconds)
        except asyncio.TimeoutError:
            error = timed_out(asyncio.TimeoutError, seconds or 0)
            raise RequestError(error, timed_out=True) from None

    async def read(self, response: Any) -> tuple[Any, bytes]:
        raw = getattr(response, "response", response)  # Client 37 wraps it.
        if isinstance(raw, aiohttp.ClientResponse):
            return response, await raw.read()  # It keeps the body, for the next to read.
        return response, response.data

    async def reconnect(self) -> None:
        await self._session.close()
        self._session = Session(self._api_client)
        self._session.reload_certificate()

    async def close(self) -> None:
        await self._session.close()


class Asyncio:
    asynchronous = True
    waker, spawn, body, link = Waker, Task, Body, Link

    def __init__(self) -> None:
        self._turns = Turns()

    def finish(self, work: Coroutine[Any, Any, T]) -> Any:
        return work

    def is_informer(self, informer: object) -> bool:
        return isinstance(informer, Informer)

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return await resolved(function(*args))
        except asyncio.CancelledError as error:
            task = asyncio.current_task()
            if task in _cancelled or getattr(task, "cancelling", int)():  # Not in Python 3.10.
                raise
            # It awaited a task that was cancelled, say. That fails one call, and ends no worker.
            raise RuntimeError("the call was cancelled, but not by its controller") from error

    async def give_way(self) -> None:
        if time.monotonic() > self._turns.until:
            await self._turns.give_way()


ASYNCIO: Driver = Asyncio()
