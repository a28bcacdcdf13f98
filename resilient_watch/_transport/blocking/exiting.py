"""Ends requests before the interpreter does.

Python kills daemon threads as it exits. A request is made from inside pydantic's Rust code, and
killing a thread there aborts the process.
"""

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import Any

_under_way: dict[Future[Any], tuple[int, Callable[[], None]]] = {}
_exiting = threading.Event()


@contextlib.contextmanager
def stopped_at_exit(request: Future[Any], stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` if the interpreter exits during this block, or has begun to."""
    _under_way[request] = os.getpid(), stop
    try:
        if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
            stop()
        yield
    finally:
        del _under_way[request]


@atexit.register
def _stop_all() -> None:
    _exiting.set()
    for request, (process, stop) in _under_way.copy().items():
        if process == os.getpid():  # A forked child must not break its parent's connections.
            stop()
            wait([request], 0.3)
