"""Runs a call that may block on another thread, so that its caller is free to stop waiting.

Nothing interrupts DNS, a credential plugin or a wrapper.

Python kills daemon threads as it exits. A request is made from inside pydantic's Rust code, and
killing a thread there aborts the process. So each job is told to stop before that.
"""

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from .threads import start_thread

Job = Future[Any]

_running: dict[Job, tuple[int, Callable[[], None]]] = {}
_exiting = threading.Event()


def start_job(function: Callable[[], Any], stop: Callable[[], None]) -> Job:
    """`stop` is called if the interpreter exits before the job is done."""
    job: Job = Future()
    _running[job] = os.getpid(), stop
    job.add_done_callback(_running.pop)
    if _exiting.is_set() and threading.current_thread() is not threading.main_thread():
        stop()
        job.cancel()
    else:
        start_thread(_run, job, function)
    return job


def _run(job: Job, function: Callable[[], Any]) -> None:
    if job.set_running_or_notify_cancel():
        try:
            job.set_result(function())
        except BaseException as error:
            job.set_exception(error)


@atexit.register
def _stop_all() -> None:
    _exiting.set()
    ours = {job: stop for job, (process, stop) in _running.copy().items() if process == os.getpid()}
    for stop in ours.values():
        stop()
    wait(ours, 0.3)
