"""The state machine of a pod log: follow one run of one container, and resume it after a break.

Lines are always requested with the node's timestamps. A resumed request starts a little before the
last line that was delivered, and skips up to that very line. Our own clock measures only spans.

A clean close proves nothing, since a broken link to the node looks the same. The log is over when
the container is not known to run, a replay brings nothing new, and its last record is ours.
"""

from collections.abc import Sequence
from contextlib import closing, suppress

from ..errors import RequestError
from ..retry_loop import Finished
from ..retry_policy import logger
from ..status import PROOF_SECONDS
from ..steps import Steps
from .lines import Body, stamp_of, text_of
from .probes import LogProbes

_MOST_CLOSES = 6  # In a row and with nothing new, while the end of the log cannot be confirmed.


class LogFollower(LogProbes):
    """Yields each line as a `str`, without its newline unless `newlines`."""

    _begun = False  # It is settled which run is followed, and from where.
    _opening: Sequence[bytes] = ()  # The first lines of a window, until they are delivered.
    _run: tuple[str | None, int] | None = None  # The pod's uid, and the restart count.
    _running: bool | None = None  # None if the pod does not say.
    _astray = False  # The last replay lacked the place.
    _passed = False  # It even had newer lines.
    _closes = 0  # Clean ones, since the last news.
    _rest = b""  # What follows the last newline, as of a clean close.

    def run(self) -> Steps[None]:
        """Lines come up in batches, since every generator on the way adds to their cost."""
        steps, stats, reply = super().run(), self.stats, None
        with closing(steps), suppress(StopIteration):
            while True:
                step = steps.send(reply)
                if step.__class__ is not list:
                    reply = yield step
                    continue
                for line in step:
                    stats.events += 1
                    yield line
                if self._output.full:
                    return

    def _attempt(self) -> Steps[None]:
        try:
            if not (yield from self._find_run()):
                self._warn("the container has been replaced, and its log is gone")
            elif not (yield from self._follow()):
                return
        except RequestError as fault:
            ended = fault.code == 404 or (fault.code == 400 and self._running is False)
            if not (self._begun and ended):
                raise
        self.retries.failure = None
        rest = [self._rest] if self._rest not in (b"", self._outside) else []
        yield self._output.shape([*self._opening, *rest])
        raise Finished

    def _find_run(self) -> Steps[bool]:
        """Aim the next requests at our run. Returns whether the node still has its log."""
        container = yield from self._read_container()
        self._place.rewind()
        restarted = False
        if container is not None:
            if not self._begun or self._run is None:
                run = container.previous if self._previous else container.current
                self._run = (container.pod_uid, run)
            if container.pod_uid != self._run[0]:
                return False
            restarted = container.current != self._run[1]
        if not self._previous and (restarted or self._astray):
            # The status lags behind the node, either way. The logs themselves do not.
            ours = yield from self._previous_is_ours()
            self._previous = restarted if ours is None else ours
        self._running = False if self._previous else container and container.running
        if container is None or self._run is None:
            return True
        if not self._previous:
            self._run = (container.pod_uid, container.current)
        return container.previous <= self._run[1]

    def _follow(self) -> Steps[bool]:
        """Read one response. Returns whether the log is over."""
        place, patience = self._place, self.config.idle_timeout * 0.9
        if self._window and not self._begun:
            self._opening = yield from self._find_window()
            self._begun = True
            place.rewind()
        yield from self.request("log", self._params(True, place.since), patience)
        self._begun = self.stats.synced = True
        # Newer lines without the place mean rotation, once a restart has been ruled out after them.
        same_run = self._passed or self._previous
        self._astray = self._passed = False
        body, empty = Body(), True
        accepted = heard = self._clock()
        # Only now, or a slow caller could use up its time before the rest has been asked for.
        opening, self._opening = self._opening, ()
        yield self._output.shape(list(opening))
        try:
            while data := (yield from self.read_stream(patience)):
                heard, lines = self._clock(), body.feed(data)
                if place.ahead:
                    empty, lines = empty and not lines, place.skip(lines)
                    if place.passed and not same_run:
                        self._astray = self._passed = True
                        return False
                    if place.passed:
                        self._warn("the log was rotated during a break")
                if lines:
                    self.retries.proved(heard)
                    self._closes, self._rest, empty = 0, b"", False
                    place.advance(lines, len(data) + len(lines[0]))
                    yield self._output.shape(lines)
        except RequestError as fault:
            if not fault.timed_out:
                raise
            self.retries.proved(accepted)  # A quiet container and a dead link look the same.
            self._closes, self._astray = 0, bool(place.ahead)
            return False
        rest = body.rest()
        self._astray = bool(place.ahead)
        self._passed = self._astray and place.precedes(rest)
        if not self._astray or (same_run and self._passed):
            self._keep_rest(rest)
        lingered = self._clock() - heard >= PROOF_SECONDS
        self._closes = 1 if self._running or lingered else self._closes + 1
        if self._closes > 1 and (yield from self._confirm_end(empty and not stamp_of(rest))):
            return True
        yield self.wait(self.retries.setback(self._clock()))
        return False

    def _keep_rest(self, rest: bytes) -> None:
        """Hold it back, since it is either the log's last line or the start of one that was cut."""
        if self._is_log(rest) and len(rest) >= len(self._rest) and rest != self._rest:
            self._closes, self._rest = 0, rest

    def _is_log(self, text: bytes) -> bool:
        """In a stamped log, anything else is the kubelet's own complaint or half a timestamp."""
        return bool(stamp_of(text)) or not stamp_of(self._place.last)

    def _confirm_end(self, empty: bool) -> Steps[bool]:
        """Two breaks at one byte look just like the end, except that the log has more."""
        theirs = yield from self._last_record()
        ours = self._rest or self._place.last
        if not (theirs and self._is_log(theirs)):
            confirmed = empty
        else:
            confirmed = _is_end_of(ours, theirs) and bool(self._rest or not self._place.ahead)
        if not confirmed and self._closes >= _MOST_CLOSES:
            self._warn("every response ends before the log does")
            return True
        return confirmed

    def _warn(self, cause: str) -> None:
        logger.warning("%s may have lost lines: %s", self.config.name, cause)


def _is_end_of(line: bytes, record: bytes) -> bool:
    """The last record of a long line has a timestamp of its own."""
    text = text_of(record)
    if stamp_of(line) and text == text_of(line):
        return line == record
    return bool(text) and line.endswith(text)
