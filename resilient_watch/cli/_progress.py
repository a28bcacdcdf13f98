"""A progress line on standard error, shown if the start takes over a second."""

import threading
import time

from .._transport.blocking.threads import start_thread
from ._console import Console

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS, _LOG_SECONDS = 0.2, 5.0


class Progress:
    def __init__(self, console: Console, activity: str) -> None:
        self.activity = activity
        self.objects = 0
        self._console = console
        self._started = time.monotonic()
        self._ended = threading.Event()
        self._thread = start_thread(self._show)

    def end(self) -> None:
        """Returns once the line is off the screen."""
        self._ended.set()
        self._thread.join()

    def _show(self) -> None:
        console = self._console
        show = console.redraw if console.can_redraw else console.note
        pause = _QUIET_SECONDS
        while not self._ended.wait(pause):
            count = f": {self.objects:,} so far" if self.objects else ""
            show(f"{self.activity}{count} ({time.monotonic() - self._started:.0f} s)")
            pause = _REDRAW_SECONDS if console.can_redraw else _LOG_SECONDS
        if console.can_redraw:
            console.redraw("")
