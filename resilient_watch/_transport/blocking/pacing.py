"""Keeps a crowd of streams from fighting for the GIL.

The requests to one server share a few threads. `base.py` has the rule.
"""

import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator

from ..base import AT_ONCE, SLOW
from .threads import start_thread
from .waker import Waker

_TICK = SLOW / 4
_pacers: "weakref.WeakValueDictionary[Hashable, _Pacer]" = weakref.WeakValueDictionary()
_LONGEST_WAIT = 60.0
_queues: dict[int, deque[Waker]] = {}  # By process: a forked child lacks its parent's threads.


@contextlib.contextmanager
def one_at_a_time(waker: Waker, is_stopped: Callable[[], bool]) -> Iterator[None]:
    """For brief work that a thousand threads may begin at once, as when their server dies.

    A thread that waits for the GIL wakes 200 times a second, so a crowd of them takes all the CPU.
    One that waits here sleeps.
    """
    queue = _queues.setdefault(os.getpid(), deque())
    try:
        queue.append(waker)
        waker.wait_until(lambda: queue[0] is waker or is_stopped(), _LONGEST_WAIT)
        yield
    finally:
        with contextlib.suppress(ValueError, IndexError):  # It never joined, or was the last.
            queue.remove(waker)
            queue[0].wake()


def run_paced(server: str, work: Callable[[], None]) -> None:
    """`work` must not raise."""
    _pacers.setdefault((os.getpid(), server), _Pacer()).submit(work)


class _Pacer:
    """It has threads only while it has work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Callable[[], None]] = deque()
        self._slots: dict[object, float] = {}  # For each thread, when its present work began.
        self._supervised = False

    def submit(self, work: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.append(work)
            if self._supervised:
                return
            self._supervised = must_wait = len(self._slots) >= AT_ONCE
        if must_wait:
            try:
                start_thread(self._supervise)
            except BaseException:
                self._supervised = False
                raise
        else:
            self._add_thread()

    def _add_thread(self) -> None:
        with self._lock:
            self._slots[slot := object()] = time.monotonic()
        start_thread(self._serve, slot)

    def _serve(self, slot: object) -> None:
        while True:
            with self._lock:
                self._slots.pop(slot, None)
                # A thread that was slow may stay, within bounds, since a new one costs more.
                if not self._waiting or len(self._slots) >= 2 * AT_ONCE:
                    return
                work, self._slots[slot] = self._waiting.popleft(), time.monotonic()
            work()

    def _supervise(self) -> None:
        """While work waits, replace the threads that are held up."""
        while True:
            with self._lock:
                if not self._waiting:
                    self._supervised = False
                    return
                since = time.monotonic() - SLOW
                self._slots = {slot: began for slot, began in self._slots.items() if began > since}
                wanted = min(AT_ONCE - len(self._slots), len(self._waiting))
            for _ in range(wanted):
                with contextlib.suppress(RuntimeError):  # No thread is to be had just now.
                    self._add_thread()
            time.sleep(_TICK)
