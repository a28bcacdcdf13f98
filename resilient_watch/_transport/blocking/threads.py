"""Starting threads, waking them, and waiting for them."""

import contextlib
import contextvars
import queue
import sys
import threading
import time
from collections.abc import Callable
from typing import Any


def start_thread(target: Callable[..., object], *args: Any) -> threading.Thread:
    """A daemon thread that sees the caller's context variables."""
    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=(target, *args), name="resilient-watch", daemon=True)
    thread.start()
    return thread


def join(thread: threading.Thread, seconds: float | None = None) -> None:
    """Wait for a thread, unless it is this one or the interpreter's exit has frozen it."""
    if not sys.is_finalizing() and thread is not threading.current_thread():
        thread.join(seconds)


class Waker:
    """Wakes one thread. Unlike an `Event`, it can be rung from a signal handler."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def wake(self) -> None:
        self._rings.put(None)

    def wait(self, seconds: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            self._rings.get(timeout=seconds)

    def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            self.wait(left)
