"""Lets one thread sleep until another has something for it."""

import contextlib
import queue
import time
from collections.abc import Callable

from ..._protocol.steps import FOREVER


class Waker:
    """Wakes one thread. Unlike setting an `Event`, this is safe in a signal handler."""

    def __init__(self) -> None:
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wake(self) -> None:
        self._wakes.put(None)

    def wait(self, seconds: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            self._wakes.get(timeout=seconds and min(seconds, FOREVER))

    def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
