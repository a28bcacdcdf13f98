"""From the bytes of a pod log to stamped lines, and from those to what the caller asked for.

Until it is formatted, a line is bytes, with its timestamp and its newline.
"""

import re
from datetime import datetime
from functools import lru_cache
from io import BytesIO
from operator import itemgetter
from typing import Any

from ..frames import MAX_LINE, too_large

SECOND = 10**9
STAMP_SIZE = 36  # At most, with its space.
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_NEWLINE = ord("\n")


def stamp_of(line: bytes) -> bytes:
    """The node's timestamp and the space after it. Empty if the line has none."""
    found = _STAMP.match(line)
    return found[0] if found else b""


def text_of(line: bytes) -> bytes:
    return line[len(stamp_of(line)) :]


def time_of(line: bytes) -> int:
    """The timestamp in nanoseconds, on the node's clock. 0 if the line has none."""
    found = _STAMP.match(line)
    second = _second(found[1], found[3]) if found else 0
    return second * SECOND + int((found[2] or b"").ljust(9, b"0")) if found and second else 0


@lru_cache(maxsize=64)
def _second(clock: bytes, zone: bytes) -> int:
    try:
        text = (clock + zone.replace(b"Z", b"+00:00")).decode()
        return max(int(datetime.fromisoformat(text).timestamp()), 0)
    except ValueError:
        return 0


def is_end_of(line: bytes, record: bytes) -> bool:
    """Whether `line` ends with `record`. Each record of a long line has a timestamp of its own."""
    text = text_of(record)
    if stamp_of(line) and text == text_of(line):
        return line == record
    return bool(text) and line.endswith(text)


def split(rest: bytearray, data: bytes) -> list[bytes]:
    """The lines that `data` completes. `rest` holds what follows the last newline."""
    lines = BytesIO(data).readlines()  # Several times as fast as `bytes.split`.
    unfinished = b"" if data[-1] == _NEWLINE else lines.pop()
    if rest and lines:
        lines[0] = bytes(rest) + lines[0]
        rest.clear()
    rest += unfinished
    if len(rest) > MAX_LINE or (lines and len(lines[0]) > MAX_LINE):
        raise too_large("a log line")
    return lines


class Formatter:
    """Applies `timestamps` and `limit_bytes`, which the node would count anew for each request."""

    def __init__(self, arguments: dict[str, Any], newlines: bool) -> None:
        self._timestamps = bool(arguments.get("timestamps"))
        self.room: int | None = arguments.get("limit_bytes")  # Bytes that may still come.
        self._ending = b"" if newlines else b"\n"  # What is taken off each line.
        self._zones, self._zone_of, self._text = set[bytes](), itemgetter(slice(0)), slice(0)

    def format(self, lines: list[bytes]) -> list[str]:
        """Only the last of `lines` may lack its newline."""
        if lines and not self._timestamps:
            if not self._zones.issuperset(map(self._zone_of, lines)):
                self._measure(lines[0])
            elif self.room is None and lines[-1][-1] == _NEWLINE:
                text = self._text
                return [line[text].decode("utf-8", "replace") for line in lines]
            lines = list(map(text_of, lines))
        if self.room is not None:
            data = b"".join(lines)[: self.room]
            self.room -= len(data)
            lines = BytesIO(data).readlines()
        ending = self._ending
        return [line.removesuffix(ending).decode("utf-8", "replace") for line in lines if line]

    def _measure(self, line: bytes) -> None:
        """A kubelet's timestamps have one width, so slices that fit one line fit those to come."""
        if found := _STAMP.match(line):
            self._zone_of = itemgetter(slice(found.start(3), found.end()))
            self._zones = {self._zone_of(line)}
            self._text = slice(found.end(), -len(self._ending) or None)
