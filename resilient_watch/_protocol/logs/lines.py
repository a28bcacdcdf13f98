"""From the bytes of a pod log to stamped lines, and from those to what the caller asked for.

Until the last step a line is bytes, with its timestamp and with its newline if it has one.
"""

import functools
import re
from datetime import datetime
from io import BytesIO
from operator import itemgetter
from typing import Any

from ..frames import Lines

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


@functools.lru_cache(maxsize=64)
def _second(face: bytes, zone: bytes) -> int:
    try:
        text = (face + zone.replace(b"Z", b"+00:00")).decode()
        return max(int(datetime.fromisoformat(text).timestamp()), 0)
    except ValueError:
        return 0


class Body:
    """Cuts one response into lines."""

    def __init__(self) -> None:
        self._start = b""  # Of the line that is under way.
        self._long: Lines | None = None  # Takes over for a line that outlasts a read, to limit it.

    def feed(self, data: bytes) -> list[bytes]:
        lines = BytesIO(data).readlines()  # Several times as fast as `split`.
        rest = b"" if data[-1] == _NEWLINE else lines.pop()
        if not lines:
            self._long = self._long or Lines()
            self._long.feed_block(self._start + rest)
            self._start = b""
            return lines
        if self._long is None:
            lines[0] = self._start + lines[0]
        else:
            lines[0], self._long = self._long.feed_block(lines[0]), None
        self._start = rest
        return lines

    @property
    def in_line(self) -> bool:
        """Whether a line has begun and not ended."""
        return bool(self._start) or self._long is not None

    def rest(self) -> bytes:
        """What follows the last newline."""
        return self._start if self._long is None else self._long.take_rest()


class Output:
    """Applies `timestamps` and `limit_bytes`.

    The node cannot: it would count our timestamps too, and count afresh for each request.
    """

    def __init__(self, arguments: dict[str, Any], newlines: bool) -> None:
        self.full = False
        self._timestamps = bool(arguments.get("timestamps"))
        self._room: int | None = arguments.get("limit_bytes")
        self._ending = b"" if newlines else b"\n"  # What is taken off each line.
        # A kubelet's timestamps all have one width. These go by the last that was parsed.
        self._zones, self._zone_of, self._text = set[bytes](), itemgetter(slice(0)), slice(0)

    def shape(self, lines: list[bytes]) -> list[str]:
        """Only the last of `lines` may lack its newline."""
        if not lines:
            return []
        if not self._timestamps:
            if self._room is None and lines[-1][-1] == _NEWLINE and self._fit(lines):
                text = self._text
                return [line[text].decode("utf-8", "replace") for line in lines]
            lines = list(map(text_of, lines))
        if self._room is not None:
            data = b"".join(lines)[: self._room]
            self._room -= len(data)
            self.full, lines = not self._room, BytesIO(data).readlines()
        ending = self._ending
        return [line.removesuffix(ending).decode("utf-8", "replace") for line in lines if line]

    def _fit(self, lines: list[bytes]) -> bool:
        """Whether each has a timestamp that ends just before `_text`."""
        if self._zones.issuperset(map(self._zone_of, lines)):
            return True
        if found := _STAMP.match(lines[0]):
            self._zone_of = itemgetter(slice(found.start(3), found.end()))
            self._zones = {self._zone_of(lines[0])}
            self._text = slice(found.end(), -len(self._ending) or None)
        return self._zones.issuperset(map(self._zone_of, lines))
