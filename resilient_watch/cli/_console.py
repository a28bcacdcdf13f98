"""Standard output, which gets the events, and standard error, which gets everything else."""

import contextlib
import os
import select
import stat
import sys
import threading
from collections.abc import Callable
from typing import TextIO

from .._protocol.errors import printable
from .._transport.blocking.threads import start_thread
from ._failures import OutputLost

EVENT_STYLES = {"ADDED": "green", "MODIFIED": "yellow", "DELETED": "red"}
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_ERASE_LINE = "\r\x1b[K"


class Console:
    def __init__(self, out: TextIO, err: TextIO) -> None:
        self._out, self._err = out, err
        self.interactive = _is_terminal(out)
        self.can_redraw = _is_terminal(err)
        colour = not os.environ.get("NO_COLOR")
        self.paint = _painted if colour and self.interactive else _plain
        self._paint_note = _painted if colour and self.can_redraw else _plain
        self._transient = False
        self._lock = threading.Lock()

    def write(self, text: str, encoding: str | None = None) -> None:
        """Send `text` to standard output, now. The caller has made it safe to print."""
        data = text.encode(encoding or self._out.encoding, "backslashreplace")
        try:
            while data:  # Under PYTHONUNBUFFERED, a write may take only a part.
                data = data[self._out.buffer.write(data) :]
            self._out.buffer.flush()
        except OSError as error:
            raise OutputLost(f"cannot write the output: {error.strerror}") from error

    def note(self, text: str, style: str = "dim") -> None:
        """Put one line on standard error."""
        self._to_stderr(self._paint_note(printable(text), style) + "\n", transient=False)

    def redraw(self, text: str) -> None:
        """Show a line that the next note or redraw replaces. It needs `can_redraw`."""
        # Erasing reaches only one row, so the line must not wrap.
        width = os.get_terminal_size(self._err.fileno()).columns or 80
        line = printable(text)[: width - 1]
        self._to_stderr(line and self._paint_note(line, "dim"), transient=bool(line))

    def when_reader_leaves(self, callback: Callable[[], None]) -> None:
        """Notice a closed pipe at once. A quiet watch might not write again for hours."""
        if sys.platform == "linux" and stat.S_ISFIFO(os.fstat(self._out.fileno()).st_mode):
            poller = select.poll()
            poller.register(self._out, select.POLLERR)

            def wait() -> None:
                poller.poll()
                callback()

            start_thread(wait)

    def _to_stderr(self, text: str, transient: bool) -> None:
        with self._lock, contextlib.suppress(OSError):  # A lost note must not end the watch.
            self._err.write(_ERASE_LINE + text if self._transient else text)
            self._err.flush()
            self._transient = transient


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _painted(text: str, style: str) -> str:
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m"


def _plain(text: str, style: str) -> str:
    return text
