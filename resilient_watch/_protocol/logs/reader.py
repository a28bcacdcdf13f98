"""Reads one response of a log after another, and delivers each line once.

Every response is a replay: it starts a little before the position, and is skipped up to it.
"""

from enum import Enum, auto

from ..errors import RequestError
from ..retry_loop import RetryLoop
from ..retry_policy import logger
from ..status import PROOF_SECONDS
from ..steps import Steps
from .lines import Formatter, split
from .pod import RunState
from .position import Position
from .probes import Probes

ROTATED = "the log was rotated during a break"


class Ending(Enum):
    """How the last response ended. It decides whether a missing part of the log counts as lost."""

    NONE = auto()  # There has been no response yet.
    CLOSED = auto()  # Cleanly, as at the end of a run.
    QUIET = auto()  # It fell silent, and we hung up to renew it.
    STALLED = auto()  # It fell silent in the middle of a line, as behind a buffering proxy.
    BROKEN = auto()  # In any other way, or a later request failed.


class Reader:
    def __init__(self, loop: RetryLoop, probes: Probes, position: Position, newlines: bool) -> None:
        self._loop, self._probes, self._position = loop, probes, position
        self.formatter = Formatter(loop.config.log or {}, newlines)
        self.read_timeout = loop.config.idle_timeout * 0.9
        self.ending = Ending.NONE
        self.fruitless: list[float] = []  # When attempts ended, since the last new line.
        self.first_lines: list[bytes] = []  # Of the window, until they are delivered.
        self.rest = b""  # After the last newline: the log's last line, or the start of a line.
        self.newer_line = b""  # The first new line of the last replay, if it lacked the position.
        self._renewed = 0.0  # When we last hung up on a quiet response.

    def read(self, stall_timeout: float) -> Steps[bool]:
        """Returns whether the response closed cleanly. Within a line, `stall_timeout` applies."""
        loop, position, pending = self._loop, self._position, bytearray()
        loop.stats.synced = True
        if self.ending is Ending.NONE:
            self.ending = Ending.CLOSED
        newer, self.newer_line = self.newer_line, b""
        accepted = heard = loop.clock()
        # Not earlier, or a slow caller could use up its time before the rest is requested.
        lines, self.first_lines, timeout = self.first_lines, [], self.read_timeout
        yield self.formatter.format(lines)
        try:
            while data := (yield from loop.read_stream(timeout)):
                heard, lines = loop.heard, split(pending, data)
                if position.ahead and (lines := position.skip(lines)) and position.ahead:
                    if not newer:
                        yield from self._hang_up(lines[0])
                        return False
                    if self.ending is not Ending.QUIET or not lines[0].startswith(newer):
                        self.warn(ROTATED)
                    position.ahead = 0
                if lines:
                    loop.policy.proved(heard)
                    self.fruitless, self.rest = [], b""
                    position.advance(lines, len(data) + len(lines[0]))
                    yield self.formatter.format(lines)
                timeout = stall_timeout if pending and not self.rest else self.read_timeout
        except RequestError as error:
            if not error.timed_out:
                raise
            loop.policy.proved(accepted)  # A quiet container and a dead link look the same.
            self._fell_silent(bytes(pending))
            return False
        if loop.clock() - heard >= PROOF_SECONDS and self._probes.state not in RunState.OVER:
            self.fruitless = []  # It stayed open for a while, so the container was running.
        self._closed(bytes(pending), same_run=bool(newer))
        return True

    def warn(self, cause: str) -> None:
        logger.warning("%s may have lost lines: %s", self._loop.config.name, cause)

    def _hang_up(self, line: bytes) -> Steps[None]:
        """A new line came without the position, so the log was rotated or is the next run's.

        Only a later probe can rule out a restart, so the line is left for the next replay.
        """
        quiet, self.ending, self.newer_line = self.ending is Ending.QUIET, Ending.BROKEN, line
        # A quiet response that missed a line written before its renewal had a dead link.
        if quiet and (yield from self._probes.written_since(self._renewed, line)):
            self.ending = Ending.QUIET

    def _fell_silent(self, rest: bytes) -> None:
        self._renewed, over = self._loop.clock(), self._probes.state in RunState.OVER
        # For a finished run, two silences in a row count as two closes.
        self.fruitless = [self._renewed] if over and self.fruitless else []
        if rest not in (b"", self.rest):
            self.ending = Ending.STALLED
        elif not self._position.ahead:
            self.ending = Ending.QUIET
        elif self.ending is Ending.CLOSED:  # The log goes on, so that close was a break.
            self.ending = Ending.BROKEN

    def _closed(self, rest: bytes, same_run: bool) -> None:
        rest, error = self._probes.split_error(rest, self._position.last)
        found = not self._position.ahead
        if not found and self._position.precedes(rest):
            self.newer_line = rest
        has_grown = len(rest) >= len(self.rest) and rest != self.rest
        if has_grown and (found or (same_run and self.newer_line)):
            self.fruitless, self.rest = [], rest
        if found or self.ending is Ending.QUIET:
            self.ending = Ending.CLOSED
        if error:
            raise error
