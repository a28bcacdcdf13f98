"""How far a pod log has been delivered, in a form that a replay of the log can be skipped up to.

Lines may share both timestamp and text, so a position is the n-th line with a certain timestamp.
Timestamps need not rise, since stdout and stderr are stamped separately. If the server sends none,
a position is the n-th line of the log.
"""

from datetime import datetime, timezone

from .lines import SECOND, STAMP_SIZE, stamp_of, time_of

DISORDER = 2 * SECOND  # How much older than an earlier line a line may be.
_KEPT_LINES, _KEPT_SIZE = 64, 256 << 10


def since_time(time: int) -> str:
    """The `sinceTime` of a replay that has the line of `time`, and all that follow it."""
    second = datetime.fromtimestamp((time - DISORDER) // SECOND, timezone.utc)
    return second.strftime("%Y-%m-%dT%H:%M:%SZ")


class Position:
    """`advance` sees every line, so it only stores them. `rewind` computes the position."""

    def __init__(self) -> None:
        self.last = b""  # The last line.
        self.time = 0  # Its time, as of `rewind`.
        self.since: str | None = None  # Where a replay must start, as of `rewind`.
        self.ahead = 0  # How many lines with its timestamp the replay has yet to bring.
        self._recent: list[bytes] = []
        self._size = 0
        self._dropped = b"", 0  # The timestamp of the last line to leave `_recent`, and its count.
        self._newest = 0  # The latest time of any line.
        self._stamp = b""  # The timestamp of the position.

    def advance(self, lines: list[bytes], size: int = 0) -> None:
        """`size` is roughly that of the lines, and bounds the memory that they keep."""
        self.last = lines[-1]
        self._recent += lines
        self._size += size
        if self._size > _KEPT_SIZE:
            self._compact()

    def rewind(self) -> None:
        """Prepare to skip a replay."""
        self._compact()
        # A line that `sinceTime` has cut has no timestamp, so the position is the one before it.
        stamps = [stamp for stamp in map(stamp_of, self._recent) if stamp]
        self._stamp = stamps[-1] if stamps else b""
        self.ahead = self._count(self._stamp, self._recent)
        if times := list(filter(None, map(time_of, stamps))):
            self.time = times[-1]
            self._newest = max(self._newest, *times)
            self.since = since_time(self.time)

    def skip(self, lines: list[bytes]) -> list[bytes]:
        """The lines of a replay that are new. If `ahead` is still not 0, it lacks the position."""
        for index, line in enumerate(lines):
            if self.ahead and line.startswith(self._stamp):
                self.ahead -= 1
            elif not self.ahead or self.precedes(line):
                return lines[index:]
        return []

    def precedes(self, line: bytes) -> bool:
        """Whether `line` is newer than all that were delivered."""
        return time_of(line) > self._newest

    def _count(self, stamp: bytes, lines: list[bytes]) -> int:
        dropped, count = self._dropped
        return sum(line.startswith(stamp) for line in lines) + (count if dropped == stamp else 0)

    def _compact(self) -> None:
        """Keep only the timestamps of the last few lines."""
        old, kept = self._recent[:-_KEPT_LINES], self._recent[-_KEPT_LINES:]
        self._recent, self._size = [line[:STAMP_SIZE] for line in kept], 0
        if old:
            self._newest = max(self._newest, time_of(max(old)))
            stamp = stamp_of(old[-1])
            goes_on = any(line.startswith(stamp) for line in (kept[0], kept[-1]))
            self._dropped = (stamp, self._count(stamp, old) if goes_on else 0)
