"""Stopping at SIGINT and SIGTERM."""

import contextlib
import inspect
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

# Only the main thread touches these. An event loop there may have several `run()` under way.
_stops: list[Callable[[], None]] = []
_former: dict[int, Any] = {}


@contextlib.contextmanager
def stopping_at_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal calls `stop`. A second has its former effect, in case that stop hangs."""
    if not _on_main_thread():
        yield
        return
    _stops.append(stop)
    try:
        for number in (signal.SIGINT, signal.SIGTERM):
            if (handler := signal.getsignal(number)) is not _handle:
                _former[number] = handler or signal.SIG_DFL
                signal.signal(number, _handle)
        yield
    finally:
        _stops.remove(stop)
        if not _stops:
            _restore()


def _handle(*_: object) -> None:
    _restore()
    for stop in _stops:
        stop()


def _restore() -> None:
    for number, handler in _former.items():
        if signal.getsignal(number) is _handle:
            signal.signal(number, handler)


def in_signal_handler() -> bool:
    """If so, the code that was interrupted may hold any lock, and nothing may be waited for."""
    return _on_main_thread() and any(
        map(_handles_signal, traceback.walk_stack(inspect.currentframe()))
    )


def _handles_signal(place: tuple[FrameType, int]) -> bool:
    """A handler is given the frame that it interrupted. An ordinary call of it is not."""
    frame = place[0]
    names, varargs, _, values = inspect.getargvalues(frame)
    if all(name in values for name in (*names, varargs) if name):
        rest = values[varargs] if varargs else ()
        given = [*map(values.get, names), *(rest if isinstance(rest, tuple) else ())]
        return frame.f_back is not None and any(value is frame.f_back for value in given)
    # It has deleted its arguments, so all that can be known is whether it is a handler.
    handlers = (getattr(h, "func", h) for h in map(signal.getsignal, signal.valid_signals()))
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
