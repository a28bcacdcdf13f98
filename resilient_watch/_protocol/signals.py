"""Recognises an exception that a signal handler raised.

A handler runs in the middle of whatever the main thread is doing, and may raise any type, such as
the `TimeoutError` of a job's time limit. So only the traceback tells it from a failure of our own.
"""

import itertools
import signal
import threading
import traceback
from types import FrameType


def from_signal_handler(error: BaseException | None) -> BaseException | None:
    """The handler's exception, if `error` is one or was raised from one."""
    if threading.current_thread() is not threading.main_thread():
        return None
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in range(1, signal.NSIG)}
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        for caller, frame in itertools.pairwise(frames):
            if frame.f_code in handlers or _was_given(frame, caller):
                return error
        error = error.__cause__
    return None


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    """A handler's last argument is the frame that it interrupted, perhaps inside `*args`."""
    return any(
        value is interrupted or (type(value) is tuple and value and value[-1] is interrupted)
        for value in frame.f_locals.values()
    )
