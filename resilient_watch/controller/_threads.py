"""The driver for blocking code. Its coroutines block where asyncio's would suspend."""

import threading
from collections.abc import Callable, Coroutine
from typing import Any

from .._transport.blocking import threads, waker
from ..informer._blocking import Informer
from ._blocking_link import Link
from ._driver import Driver, complete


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
