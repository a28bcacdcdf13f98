"""Starting threads, and waiting for them."""

import contextvars
import sys
import threading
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
