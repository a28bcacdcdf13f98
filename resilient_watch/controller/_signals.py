"""Stopping at SIGINT and SIGTERM."""

import contextlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def stopping_at_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`. A second has its former effect, in case that stop hangs."""
    numbers = (signal.SIGINT, signal.SIGTERM) if _on_main_thread() else ()
    former = {number: signal.getsignal(number) or signal.SIG_DFL for number in numbers}

    def restore() -> None:
        for number, handler in former.items():
            if signal.getsignal(number) is handle:
                signal.signal(number, handler)

    def handle(*_: object) -> None:
        restore()
        stop()

    try:
        for number in numbers:
            signal.signal(number, handle)
        yield
    finally:
        restore()


def in_signal_handler() -> bool:
    """If so, the code that was interrupted may hold any lock, and nothing may be waited for."""
    if not _on_main_thread():
        return False
    handlers = (getattr(h, "func", h) for h in map(signal.getsignal, signal.valid_signals()))
    bodies = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in bodies for frame, _ in traceback.walk_stack(None))


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
