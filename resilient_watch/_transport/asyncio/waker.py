"""Lets one task sleep until another task or thread has something for it."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from ..._protocol.steps import FOREVER


class Waker:
    """Wakes one task, from any thread."""

    def __init__(self) -> None:
        self._woken = False
        self._waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            loop = None
        self._woken = True
        if (waiter := self._waiter) is not None and waiter.get_loop() is loop:
            _resolve(waiter)
        else:
            self.interrupt()

    def interrupt(self) -> None:
        """A slower `wake` that also works in a signal handler."""
        self._woken = True
        if (waiter := self._waiter) is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter)

    async def wait(self, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = waiter = loop.create_future()
        timer = (
            None if seconds is None else loop.call_later(min(seconds, FOREVER), _resolve, waiter)
        )
        try:
            if not self._woken:
                await waiter
        finally:
            self._woken, self._waiter = False, None
            if timer is not None:
                timer.cancel()

    async def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            await self.wait(left)


def _resolve(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)
