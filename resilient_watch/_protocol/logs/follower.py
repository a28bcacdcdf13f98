"""The state machine of a pod log: follow one run of one container, and resume it after a break.

A clean close proves nothing, since the API server also closes cleanly when it loses the node. The
log is over when the container is not known to run, a replay brings nothing new, and the log's last
record is the last that we have. Our own clock is never compared with the node's.
"""

from contextlib import closing, suppress
from enum import Enum, auto

from ..errors import ProtocolError, RequestError
from ..retry_loop import Finished, RetryLoop
from ..retry_policy import logger
from ..status import PROOF_SECONDS
from ..steps import Steps, Wait
from .lines import is_end_of, stamp_of
from .pod import Container, RunState
from .position import Position
from .probes import NodeError, Probes
from .reader import ROTATED, Ending, Reader

_STALL_SECONDS = 3.0  # How long to wait for headers, or for the rest of a line, before polling.
_STUCK_ATTEMPTS, _STUCK_SECONDS = 6, 5.0  # After both, stop asking for the rest of a log.
_CUT_SHORT = "every response ends before the log does"


class Phase(Enum):
    """Each has a method of the same name, which returns the next phase."""

    START = auto()  # -> FOLLOW
    FOLLOW = auto()  # -> RECONNECT, POLL or CONFIRM
    POLL = auto()  # -> RECONNECT
    RECONNECT = auto()  # -> FOLLOW, POLL or FINISH. Most failed requests lead here.
    CONFIRM = auto()  # -> FINISH or RECONNECT
    FINISH = auto()


class LogFollower:
    """Yields each line as a `str`, without its newline unless `newlines`."""

    def __init__(self, loop: RetryLoop, newlines: bool) -> None:
        self._loop, self._position = loop, Position()
        self._probes = Probes(loop, self._position)
        self._reader = Reader(loop, self._probes, self._position, newlines)
        self._phase = Phase.START
        self._run: tuple[str | None, int] | None = None  # The pod's uid, and the restart count.
        self._stall_timeout = _STALL_SECONDS
        self._polls = 0  # In a row. Once there are two, a proxy is taken to be buffering.

    def run(self) -> Steps[None]:
        """The phases yield lines in lists, since each nested generator makes a yield slower."""
        steps, stats, reply = self._loop.run(self._attempt), self._loop.stats, None
        with closing(steps), suppress(StopIteration):
            while True:
                step = steps.send(reply)
                if step.__class__ is not list:
                    reply = yield step
                    continue
                for line in step:
                    stats.events += 1
                    yield line
                if self._reader.formatter.room == 0:
                    return

    def _attempt(self) -> Steps[None]:
        try:
            self._phase = yield from getattr(self, f"_{self._phase.name.lower()}")()
        except RequestError as error:
            self._phase = yield from self._recover(error)

    def _start(self) -> Steps[Phase]:
        """Choose the run to follow, and the line to start from."""
        self._run = None
        self._note_run((yield from self._probes.container()))
        if self._probes.window:
            self._reader.first_lines = yield from self._probes.find_window()
            self._reader.ending = Ending.CLOSED
        self._position.rewind()
        return Phase.FOLLOW

    def _follow(self) -> Steps[Phase]:
        """Request the log with `follow`, and read until the response ends or falls silent."""
        loop, reader, asked = self._loop, self._reader, self._loop.clock()
        stall_timeout = min(self._stall_timeout, reader.read_timeout)
        timeout = loop.within_deadline(stall_timeout, PROOF_SECONDS)
        try:
            yield from self._probes.request_replay(timeout, follow=True)
        except RequestError as error:
            if error.code or not (error.timed_out or loop.clock() - asked >= timeout):
                raise
            return Phase.POLL
        if self._polls < 2:
            self._polls = 0
        closed = yield from reader.read(stall_timeout)
        # A kubelet whose runtime is down keeps even a finished run's response open.
        if not (closed or (reader.ending is Ending.QUIET and self._probes.state in RunState.OVER)):
            return Phase.RECONNECT
        if reader.fruitless and self._probes.state is not RunState.RUNNING:
            return Phase.CONFIRM
        if self._stuck():
            raise self._probes.node_error(b"every response ends at once, though the container runs")
        yield self._backoff()
        return Phase.RECONNECT

    def _poll(self) -> Steps[Phase]:
        """Read the log without `follow`, since a buffering proxy passes on a finished response."""
        asked = self._loop.clock()
        yield from self._probes.request_replay(self._reader.read_timeout, follow=False)
        # The server may only be slow, so give the next request time for that.
        self._stall_timeout = _STALL_SECONDS + 2 * (self._loop.clock() - asked)
        self._polls += 1
        if self._polls == 2:
            logger.warning("%s is polled: a proxy may be buffering it", self._loop.config.name)
        yield from self._reader.read(self._reader.read_timeout)
        self._reader.ending = Ending.BROKEN  # Nothing watches the log between two polls.
        self._loop.policy.proved(asked)
        return Phase.RECONNECT

    def _reconnect(self) -> Steps[Phase]:
        """Find out whether our run still goes on, and where the node keeps its log."""
        reader, probes, run = self._reader, self._probes, self._run
        lacked_position = self._position.ahead > 0
        container = yield from probes.container()
        self._position.rewind()
        if container and run and container.pod_uid != run[0]:
            return self._end_early("the pod has been replaced, and its log is gone")
        restarted = bool(container and run and container.current != run[1])
        if probes.state is not RunState.PREVIOUS and (restarted or lacked_position):
            try:  # The pod's status can be out of date, but the logs cannot.
                restarted = yield from probes.previous_is_ours(default=restarted)
            except NodeError:  # An older run's log may be gone for good, so retry only for a while.
                if reader.newer_line and not restarted and not self._stuck():
                    raise
        self._note_run(container, restarted)
        if container and self._run and container.previous > self._run[1]:
            return self._end_early("the container has restarted twice, and its log is gone")
        may_be_held = reader.ending is Ending.QUIET and self._polls >= 2
        return Phase.POLL if reader.ending is Ending.STALLED or may_be_held else Phase.FOLLOW

    def _confirm(self) -> Steps[Phase]:
        """Compare our last line with the log's, since two cuts at one byte look like its end."""
        reader, theirs = self._reader, (yield from self._probes.last_record())
        rest, ours = reader.rest, reader.rest or self._position.last
        if stamp_of(theirs) and rest != theirs and rest.startswith(theirs):
            reader.rest = theirs  # The node appended an error to a last line without a newline.
            raise self._probes.node_error(rest.removeprefix(theirs))
        if not (ours or theirs) or (is_end_of(ours, theirs) and (rest or not self._position.ahead)):
            return self._end_early(ROTATED) if reader.newer_line else Phase.FINISH
        over = self._probes.state in RunState.OVER and reader.ending is Ending.CLOSED
        if not theirs and over and self._position.ahead:
            return Phase.FINISH  # It was rotated after its last line.
        if not self._stuck():
            yield self._backoff()
            return Phase.RECONNECT
        return self._end_early(_CUT_SHORT if theirs else ROTATED, always_warn=bool(theirs))

    def _finish(self) -> Steps[Phase]:
        """Deliver what was held back, such as a last line without a newline."""
        self._loop.policy.failure = None
        rest = [] if self._reader.rest in (b"", self._probes.excluded) else [self._reader.rest]
        yield self._reader.formatter.format(self._reader.first_lines + rest)
        raise Finished

    def _recover(self, error: RequestError) -> Steps[Phase]:
        """The phase that follows a failed request. Raises `error` for the retry loop to handle."""
        reader, state = self._reader, self._probes.state
        started = reader.ending is not Ending.NONE
        self._phase = Phase.RECONNECT if started else Phase.START
        if error.code == 204:  # The pod has no node. Its lines are all to come, so skip the window.
            if not started:
                logger.warning("%s waits for its pod to be scheduled", self._loop.config.name)
            reader.ending = Ending.CLOSED
            yield self._backoff()
            return Phase.FINISH if state in RunState.OVER else Phase.RECONNECT
        if self._probes.pod_is_deleted(error):
            if not started:
                raise error
            return self._end_early("the pod was deleted during a break")
        # A kubelet that is starting knows no pods, or not yet their containers.
        exists = state is RunState.RUNNING or "pods/log" in error.message
        unavailable = error.code in (400, 404) if started else error.code == 404 and exists
        if unavailable or isinstance(error, NodeError):
            error.permanent = False
            if state in RunState.OVER or error.message.endswith(" is terminated"):
                if self._stuck():
                    return self._end_early(error.describe(), always_warn=True)
                if started and isinstance(error, NodeError):
                    self._phase = Phase.CONFIRM  # The error may have followed the whole log.
                raise error
        if started:
            reader.ending = Ending.BROKEN
        raise error

    def _note_run(self, container: Container | None, restarted: bool = False) -> None:
        state = container.state if container else RunState.UNKNOWN
        if restarted or self._probes.state is RunState.PREVIOUS:
            state = RunState.PREVIOUS
            self._run = self._run or (container and (container.pod_uid, container.previous))
        elif container:
            self._run = container.pod_uid, container.current
        if state is not self._probes.state:
            del self._reader.fruitless[:-1]
        self._probes.state = state

    def _stuck(self) -> bool:
        """Count an attempt that brought nothing new. Returns whether there have been enough."""
        times = self._reader.fruitless
        times.append(self._loop.clock())
        del times[1 : 1 - _STUCK_ATTEMPTS]
        return len(times) == _STUCK_ATTEMPTS and times[-1] - times[0] >= _STUCK_SECONDS

    def _end_early(self, cause: str, always_warn: bool = False) -> Phase:
        """End without having checked the last line. After a clean close, no loss is likely."""
        if always_warn or self._reader.ending is not Ending.CLOSED:
            self._reader.warn(cause)
        return Phase.FINISH

    def _backoff(self) -> Wait:
        error = ProtocolError("the response ended before the log was known to be over")
        return self._loop.wait(self._loop.policy.pause_before_restart(self._loop.clock(), error))
