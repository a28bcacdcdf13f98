"""The state machine of a pod log: follow one run of one container, and resume it after a break.

Lines are always requested with the node's timestamps. A resumed request starts a little before the
last line that was delivered, and skips up to that very line. Our own clock measures only spans.

A clean close proves nothing, since a broken link to the node looks the same. The log is over when
the container is not known to run, a replay brings nothing new, and its last record is ours.
"""

import enum
from collections.abc import Sequence
from contextlib import closing, suppress

from ..errors import RequestError
from ..retry_loop import Finished
from ..retry_policy import logger
from ..status import PROOF_SECONDS
from ..steps import Steps
from .lines import Body, stamp_of, text_of
from .probes import LogProbes, NodeError

_STUCK_ATTEMPTS, _STUCK_SECONDS = 5, 5.0  # Spent on the rest of a log whose run may be over.
_STALL_SECONDS = 3.0  # How long to wait for headers, or for the rest of a line, before polling.
_HELD_HEADERS = 2  # So many stalled requests in a row, with quick polls between, mean a proxy.


class Ending(enum.Enum):
    """How the last response ended, which says whether lines may have been written unseen."""

    CLOSED = enum.auto()  # Cleanly, as at the end of a run.
    QUIET = enum.auto()  # We hung up to renew it.
    BROKEN = enum.auto()  # It failed, or a request since has.


class LogFollower(LogProbes):
    """Yields each line as a `str`, without its newline unless `newlines`."""

    _begun = False  # It is settled which run is followed, and from where.
    _opening: Sequence[bytes] = ()  # The first lines of a window, until they are delivered.
    _run: tuple[str | None, int] | None = None  # The pod's uid, and the restart count.
    _running: bool | None = None  # None if the pod does not say.
    _astray = False  # The last replay lacked the place.
    _passed = False  # It even had newer lines.
    _first_newer = b""  # The first of those.
    _closes = 0  # Clean ones, since the last news.
    _rest = b""  # What follows the last newline, as of a clean close.
    _ending = Ending.CLOSED
    _renewed = 0.0  # When we last hung up on a quiet response.
    _stalled = False  # A proxy may be holding the end of the last response.
    _held_headers = 0  # Followed requests in a row whose headers never came.
    _headers_timeout = _STALL_SECONDS

    def run(self) -> Steps[None]:  # type: ignore[override]
        """Lines come up in batches, since every generator on the way adds to their cost."""
        steps, stats, reply = super().run(self._attempt), self.stats, None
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
                self._log_is_gone("the container has been replaced, and its log is gone")
            elif not (yield from self._follow()):
                return
        except RequestError as error:
            if error.code == 204:
                # The pod has no node yet. All its lines are still to come, so no window applies.
                if not self._begun:
                    logger.warning("%s waits for its pod to be scheduled", self.config.name)
                self._begun = True
                yield self.wait(
                    self.policy.setback(self.clock(), ConnectionError("the log ended early"))
                )
                return
            if not self._ends_log(error):
                raise
        self.policy.failure = None
        rest = [self._rest] if self._rest not in (b"", self._outside) else []
        yield self._output.shape([*self._opening, *rest])
        raise Finished

    def _ends_log(self, error: RequestError) -> bool:
        """Whether the log is gone for good. If the node only lacks it now, make that transient."""
        if self._pod_is_deleted(error):
            if self._begun:
                self._log_is_gone("the pod was deleted during a break")
            return self._begun
        over = self._running is False or error.message.endswith(" is terminated")
        if isinstance(error, NodeError):
            unavailable = True
        elif self._begun:
            unavailable = error.code in (400, 404)
        else:
            unavailable = error.code == 404 and bool(self._running or "pods/log" in error.message)
        if unavailable:
            error.permanent = False
        if not (unavailable and over):
            self._ending = Ending.BROKEN
        elif self._is_stuck():
            self._warn(f"the container has ended, and its log is unavailable: {error.describe()}")
            return True
        return False

    def _log_is_gone(self, cause: str) -> None:
        if self._ending is not Ending.CLOSED:
            self._warn(cause)

    def _is_stuck(self) -> bool:
        """Note an attempt that brought nothing new. Returns whether that has gone on too long."""
        times = self._stuck
        times[_STUCK_ATTEMPTS - 1 :] = []
        times.append(self.clock())
        return len(times) == _STUCK_ATTEMPTS and times[-1] - times[0] >= _STUCK_SECONDS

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
            try:
                ours = yield from self._previous_is_ours()
            except NodeError:
                # The log of an older run may be gone for good, but ours is worth waiting for.
                if self._passed and not restarted and not self._is_stuck():
                    raise
                ours = None
            self._previous = restarted if ours is None else ours
        running = False if self._previous else container and container.running
        if running != self._running:
            self._stuck.clear()
        self._running = running
        if container is None or self._run is None:
            return True
        if not self._previous:
            self._run = (container.pod_uid, container.current)
        return container.previous <= self._run[1]

    def _open(self, patience: float) -> Steps[bool]:
        """Request the log from the place. Returns False if the response does not follow it.

        A buffering proxy passes on only full buffers and finished responses. So when a followed
        response stalls, what there is so far is read with a request that ends by itself.
        """
        asked, since = self.clock(), self._place.since
        if not self._stalled:
            timeout = self.within_deadline(min(self._headers_timeout, patience), PROOF_SECONDS)
            try:
                self._note_name(
                    (yield from self.request("log", self._params(True, since), timeout))
                )
            except RequestError as error:
                if error.code or not (error.timed_out or self.clock() - asked >= timeout):
                    raise
            else:
                self._held_headers *= self._held_headers >= _HELD_HEADERS
                return True
        asked, held, self._stalled = self.clock(), not self._stalled, False
        self._ending = Ending.BROKEN
        params = self._params(False, since)
        self._note_name((yield from self.request("log", params, patience, later_page=True)))
        latency = self.clock() - asked
        self._headers_timeout = _STALL_SECONDS + 2 * latency
        if held and latency < PROOF_SECONDS:
            self._held_headers += 1
            if self._held_headers == _HELD_HEADERS:
                logger.warning("%s is being polled: a proxy may be buffering it", self.config.name)
        return False

    def _follow(self) -> Steps[bool]:
        """Read one response. Returns whether the log is over."""
        place, patience = self._place, self.config.idle_timeout * 0.9
        if self._window and not self._begun:
            self._opening = yield from self._find_window()
            self._begun = True
            place.rewind()
        follows = yield from self._open(patience)
        self._begun = self.stats.synced = True
        # Newer lines without the place mean rotation, once a restart has been ruled out after them.
        seen_before, same_run = self._passed, self._passed or self._previous
        self._astray = self._passed = False
        body, empty = Body(), True
        accepted = heard = self.clock()
        # Only now, or a slow caller could use up its time before the rest has been asked for.
        opening, self._opening = self._opening, ()
        yield self._output.shape(list(opening))
        timeout, stall_timeout = patience, min(patience, _STALL_SECONDS) if follows else patience
        try:
            while data := (yield from self.read_stream(timeout)):
                heard, lines = self.clock(), body.feed(data)
                if place.ahead:
                    empty, lines = empty and not lines, place.skip(lines)
                    if place.passed and not seen_before:
                        self._astray = self._passed = True
                        self._first_newer = lines[0]
                        # A quiet response that missed an older line had a dead link.
                        if self._ending is not Ending.QUIET or not (
                            yield from self._written_since(self._renewed, lines[0])
                        ):
                            self._ending = Ending.BROKEN
                        return False
                    if place.passed and (
                        self._ending is not Ending.QUIET or lines[0] != self._first_newer
                    ):
                        self._warn("the log was rotated during a break")
                if lines:
                    self.policy.proved(heard)
                    self._closes, self._rest, empty = 0, b"", False
                    self._stuck.clear()
                    place.advance(lines, len(data) + len(lines[0]))
                    yield self._output.shape(lines)
                timeout = stall_timeout if body.in_line and not self._rest else patience
        except RequestError as fault:
            if not (fault.timed_out and follows):
                raise
            self.policy.proved(accepted)  # A quiet container and a dead link look the same.
            self._closes, self._renewed, self._astray = 0, self.clock(), bool(place.ahead)
            self._stuck.clear()
            self._stalled = body.in_line or self._held_headers >= _HELD_HEADERS
            if not place.ahead:
                self._ending = Ending.QUIET
            elif self._ending is Ending.CLOSED:  # The log goes on, so that close was a break.
                self._ending = Ending.BROKEN
            return False
        rest, error = self._split_error(body.rest())
        self._astray = bool(place.ahead)
        self._passed = self._astray and place.precedes(rest)
        if not self._astray or (same_run and self._passed):
            self._keep_rest(rest)
        if not follows:
            if error:
                raise error
            self.policy.proved(accepted)
            return False
        if not self._astray or self._ending is Ending.QUIET:
            self._ending = Ending.CLOSED
        lingered = self.clock() - heard >= PROOF_SECONDS
        if lingered:
            self._stuck.clear()
        self._closes = 1 if self._running or lingered else self._closes + 1
        if error and self._running is None:
            self._closes = 0  # It says nothing of the run.
        if self._closes > 1 and (yield from self._confirm_end(empty and not rest)):
            return True
        if error:
            raise error
        if self._running and self._is_stuck():
            raise self._node_error(b"every response ends at once, though the container runs")
        yield self.wait(self.policy.setback(self.clock(), ConnectionError("the log ended early")))
        return False

    def _keep_rest(self, rest: bytes) -> None:
        """Hold it back, since it is either the log's last line or the start of one that was cut."""
        if len(rest) >= len(self._rest) and rest != self._rest:
            self._closes, self._rest = 0, rest
            self._stuck.clear()

    def _confirm_end(self, empty: bool) -> Steps[bool]:
        """Two breaks at one byte look just like the end, except that the log has more."""
        theirs = yield from self._last_record()
        ours = self._rest or self._place.last
        if stamp_of(theirs) and self._rest != theirs and self._rest.startswith(theirs):
            self._rest = theirs  # The node appended an error to a last line without a newline.
            raise self._node_error(ours.removeprefix(theirs))
        if theirs or not empty:
            if _is_end_of(ours, theirs) and (self._rest or not self._place.ahead):
                if self._passed:
                    self._log_is_gone("the log was rotated during a break")
                return True
            if stuck := self._is_stuck():
                self._warn("every response ends before the log does")
            return stuck
        if not self._place.ahead or (self._running is False and self._ending is Ending.CLOSED):
            return True
        # The file is empty though we have had lines: it was rotated, or the answers are cut short.
        if stuck := self._is_stuck():
            self._log_is_gone("the log was rotated during a break")
        return stuck

    def _warn(self, cause: str) -> None:
        logger.warning("%s may have lost lines: %s", self.config.name, cause)


def _is_end_of(line: bytes, record: bytes) -> bool:
    """The last record of a long line has a timestamp of its own."""
    text = text_of(record)
    if stamp_of(line) and text == text_of(line):
        return line == record
    return bool(text) and line.endswith(text)
