"""Runs a call that may block on another thread, so that its caller is free to stop waiting.

Nothing interrupts DNS, a credential plugin or a wrapper.

Python kills daemon threads as it exits. A request is made from inside pydantic's Rust code, and
killing a thread there aborts the process. So each job is told to stop before that.
"""

import atexit
import contextvars
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from .chunks import forget_tls_error
from .pacing import run_paced
from .threads import start_thread

Job = Future[Any]

_running: dict[Job, tuple[int, Callable[[], None]]] = {}
_exiting = threading.Event()


def start_job(
    function: Callable[[], Any], stop: Callable[[], None], server: str | None = None
) -> Job:
    """It takes turns with other jobs for `server`. `stop` is called if Python exits first."""
    job: Job = Future()
    _running[job] = os.getpid(), stop
    job.add_done_callback(_running.pop)
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        stop()
        job.cancel()
    elif server is None:
        start_thread(_run, job, function)
    else:
        run_paced(server, functools.partial(contextvars.copy_context().run, _run, job, function))
    return job


def _run(job: Job, function: Callable[[], Any]) -> None:
    if job.set_running_or_notify_cancel():
        try:
            job.set_result(function())
        except BaseException as error:
            job.set_exception(error)
            forget_tls_error()  # This thread may go on to another job.


@atexit.register
def _stop_all() -> None:
    _exiting.set()
    ours = {job: stop for job, (process, stop) in _running.copy().items() if process == os.getpid()}
    for stop in ours.values():
        stop()
    wait(ours, 0.3)
