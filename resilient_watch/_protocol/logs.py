"""The state machine of a pod log: follow it, and after a break find the place again.

Lines are always requested with the node's timestamps. A resumed request starts a little before the
last line that was delivered, and skips up to that very line. Our own clock measures only spans.
"""

import math
import random
import re
from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

from .conversation import Conversation, Finished
from .faults import Fault, dig
from .frames import Lines
from .plan import Plan
from .status import PROOF_SECONDS, Vitals
from .steps import Steps

_STAMP = r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?(Z|[+-]\d\d:\d\d)"
_LEADING_STAMP = re.compile(_STAMP)
_STAMPED_BREAK = re.compile(r"\n(?:\d{4}-[-\dT:.+Z]{15,31} )?", re.ASCII)
_DISORDER = timedelta(seconds=2)  # stdout and stderr are stamped apart, and may interleave.

Moment = tuple[datetime, float]


def _moment(text: str) -> Moment | None:
    """The leading timestamp, as a whole second and its fraction."""
    if not (found := _LEADING_STAMP.match(text)):
        return None
    second = datetime.fromisoformat(found[1] + found[3].replace("Z", "+00:00"))
    return second, float(found[2] or 0)


class _Place:
    """The last line that was delivered, known well enough to find it in a replay.

    Neighbours may share a timestamp and a text, so the place is the first line of the last run of
    equal timestamps, and the length of that run.
    """

    def __init__(self) -> None:
        self.moment: Moment | None = None
        self._first = ""
        self._length = 0
        self._recent: deque[str] = deque(maxlen=64)
        self._to_skip = 0
        self._newest: Moment | None = None

    def __bool__(self) -> bool:
        return self._length > 0

    def advance(self, lines: list[str]) -> None:
        end = len(lines)
        while end and not _LEADING_STAMP.match(lines[end - 1]):
            end -= 1  # A kubelet's own complaints have no timestamp, and are not replayed.
        if not end:
            if self.moment is None:
                self._first = self._first if self._length else lines[0]
                self._length += len(lines)
            return
        stamp = lines[end - 1].partition(" ")[0] + " "
        start = end - 1
        while start and lines[start - 1].startswith(stamp):
            start -= 1
        if start or not self._first.startswith(stamp):
            self._first, self._length = lines[start], 0
        self._length += end - start
        self.moment = _moment(stamp)
        self._recent.extend(line[:36] for line in lines[max(end - 64, 0) : end])

    def rewind(self) -> None:
        """Expect a replay."""
        self._to_skip = self._length
        self._newest = max(filter(None, map(_moment, self._recent)), default=None)

    def skip(self, lines: list[str]) -> list[str]:
        """Return those of `lines` that come after the place."""
        for index, line in enumerate(lines):
            if not self._to_skip:
                return lines[index:]
            moment = _moment(line)
            if moment and self._newest and moment > self._newest:
                self._to_skip = 0  # The place was rotated away.
                return lines[index:]
            if self._to_skip < self._length or line.startswith(self._first):
                self._to_skip -= 1
        return []


class LogMachine(Conversation):
    """Yields each line as a `str`, without its newline unless `newlines`."""

    def __init__(
        self,
        plan: Plan,
        newlines: bool,
        vitals: Vitals,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        super().__init__(plan, vitals, clock, rng)
        asked = plan.log or {}
        self._newlines = newlines
        self._timestamps = bool(asked.get("timestamps"))
        self._container = asked.get("container")
        self._bytes_left = asked.get("limit_bytes")
        self._window: dict[str, int] = {
            k: asked[k] for k in ("tail_lines", "since_seconds") if k in asked
        }
        self._window_known = not self._window
        self._first_asked: float | None = None
        self._place = _Place()
        self._unfinished = b""  # What followed the last newline at the last clean close.
        self._previous = self._ended = bool(asked.get("previous"))
        self._may_read_pod = plan.private
        self._instance: tuple[Any, Any] | None = None
        self._followed = False

    def _attempt(self) -> Steps[None]:
        try:
            if self._may_read_pod and not self._ended:
                yield from self._read_pod()
            if not self._window_known:
                yield from self._find_window()
            over = yield from self._follow()
        except Fault as fault:
            over = self._followed and (fault.code == 404 or (fault.code == 400 and self._ended))
            if not over:
                raise
            self.retries.failure = None
        if over:
            if self._unfinished:
                last = self._place.skip([self._unfinished.decode("utf-8", "replace")])
                yield from self._deliver(last, ending="")
            raise Finished

    def _read_pod(self) -> Steps[None]:
        """A broken link to the node looks like the container's end; only the pod can tell."""
        try:
            _, pod = yield from self._fetch_json("pod")
        except Fault as fault:
            if fault.code not in (400, 403, 404, 405):
                raise
            self._may_read_pod = False
            return
        name = self._container or dig((dig(pod, "spec", "containers") or [None])[0], "name")
        lists = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
        statuses = [status for field in lists for status in dig(pod, "status", field) or ()]
        status = next((status for status in statuses if dig(status, "name") == name), None)
        if status is None:
            self._may_read_pod = self._may_read_pod and not self._followed
            return
        instance = (dig(pod, "metadata", "uid"), status.get("restartCount"))
        state = status.get("state") or {}
        if not self._followed or self._instance is None:
            self._instance = instance
            # A status that lags may still say "waiting" of a container that has started.
            self._ended = "terminated" in state or (self._followed and "running" not in state)
            return
        started = _moment(dig(state, "running", "startedAt") or "")
        seen = self._place.moment
        if started and seen and started[0] < seen[0]:
            self._instance = instance  # Our lines are this one's: the status had lagged.
        replaced = instance != self._instance
        self._ended = replaced or "running" not in state
        self._previous = replaced and "waiting" not in state

    def _find_window(self) -> Steps[None]:
        """Pin `tail_lines` and `since_seconds` to a place, where they may select no line.

        Otherwise a break before the first line would leave nothing to resume from.
        """
        edge = yield from self._last_line({})
        since = self._window.get("since_seconds")
        if not edge:
            self._window = {}
        elif self._window.get("tail_lines") == 0 or (
            since and not (yield from self._last_line({"since_seconds": since}))
        ):
            self._place.advance([edge])
        self._window_known = True

    def _last_line(self, params: dict[str, Any]) -> Steps[str]:
        params = {**params, "tail_lines": 1, "timestamps": True, "follow": False}
        if self._previous:
            params["previous"] = True
        _, body = yield from self._fetch("log", params)
        return body.decode("utf-8", "replace").removesuffix("\n").rpartition("\n")[2]

    def _params(self) -> dict[str, Any]:
        params: dict[str, Any] = {"follow": True, "timestamps": True}
        if self._previous:
            params["previous"] = True
        now = self._clock()
        if self._place.moment is not None:
            if self.plan.private:
                since = (self._place.moment[0] - _DISORDER).astimezone(timezone.utc)
                params["since_time"] = since.strftime("%Y-%m-%dT%H:%M:%SZ")
        elif self._first_asked is None:
            self._first_asked = now
            params.update(self._window)
        else:
            params.update(self._window)
            if "since_seconds" in params:
                params["since_seconds"] += math.ceil(now - self._first_asked)
        return params

    def _follow(self) -> Steps[bool]:
        """Read one response. Returns whether the log is over."""
        patience = self.plan.silence * 0.9
        yield from self._request("log", self._params(), patience)
        accepted, resumed, news = self._clock(), self._followed, False
        self._followed = self.vitals.synced = True
        self._place.rewind()
        framer = Lines()
        try:
            while data := (yield from self._read_stream(patience)):
                text = framer.feed_block(data).decode("utf-8", "replace")
                if lines := self._place.skip(text.split("\n")[:-1]):
                    news = True
                    self.retries.proved(self._clock())
                    self._place.advance(lines)
                    yield from self._deliver(lines, "\n")
        except Fault as fault:
            if not fault.silence:
                raise
            self.retries.proved(accepted)  # A quiet container and a dead link look the same.
            return False
        self._unfinished = framer.take_rest()
        if news or self._clock() - accepted >= PROOF_SECONDS:
            self.retries.proved(self._clock())
            return self._ended and resumed and not news
        if resumed and (self._ended or not self._may_read_pod):
            return True
        yield self._wait(self.retries.setback(self._clock()))
        return False

    def _deliver(self, lines: list[str], ending: str) -> Steps[None]:
        if lines and not self._timestamps:
            lines = _STAMPED_BREAK.split("\n" + "\n".join(lines))[1:]
        suffix = ending if self._newlines else ""
        self.vitals.events += len(lines)
        if self._bytes_left is None:
            yield from [line + suffix for line in lines] if suffix else lines
            return
        # The server would count the timestamps too, and count afresh for each request.
        for line in lines:
            data = (line + ending).encode()[: self._bytes_left]
            self._bytes_left -= len(data)
            text = data.decode("utf-8", "replace")
            yield text if self._newlines else text.removesuffix("\n")
            if not self._bytes_left:
                raise Finished
