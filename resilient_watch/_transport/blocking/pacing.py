"""Paces the requests to one server, on a few threads that they share. `base.py` has the rule."""

import contextlib
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable

from ..base import AT_ONCE, SLOW
from .threads import start_thread

_TICK = SLOW / 4
_pacers: "weakref.WeakValueDictionary[Hashable, _Pacer]" = weakref.WeakValueDictionary()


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
