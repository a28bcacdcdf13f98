"""The short requests about a pod log: those that end by themselves.

The API server ends a response cleanly when its link to the node breaks. So an answer that may be
incomplete is asked for twice, and one break misleads none of these.
"""

import math
import random
import re
from collections.abc import Callable
from typing import Any

from ..._json import loads
from ..config import Config
from ..errors import RequestError, printable
from ..retry_loop import RetryLoop
from ..status import Stats
from ..steps import Origin, Steps
from .lines import Body, Output, stamp_of, text_of, time_of
from .pod import Container, find_container
from .position import DISORDER, Place, since_time

_WINDOW = ("tail_lines", "since_seconds")
_PART_OF_STAMP = re.compile(rb"[-+:.\dTZ]*")


class NodeError(RequestError):
    """The node answered 200, and then could not serve the log."""


class LogProbes(RetryLoop):
    def __init__(
        self,
        config: Config,
        newlines: bool,
        stats: Stats,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        super().__init__(config, stats, clock, rng, page_timeout=0)
        self._arguments = config.log or {}
        self._window = {k: v for k, v in self._arguments.items() if k in _WINDOW}
        self._output = Output(self._arguments, newlines)
        self._place = Place()
        self._previous = bool(self._arguments.get("previous"))
        self._window_time: float | None = None  # When it was first asked for.
        self._edge: bytes | None = None  # The log's last record, from before it was.
        self._outside = b""  # A last line without a newline, if it is older than the window.
        self._error_text = b""  # The last that the node sent.
        self._stuck: list[float] = []  # When attempts in a row brought nothing new.
        self._pod_name = ""  # Known from the first answer to a request for the log.

    def _node_error(self, text: bytes) -> NodeError:
        self._error_text = text
        message = "the node cannot serve the log: " + printable(text.decode(errors="replace"))
        return NodeError(self.config.api_error(500, message), 500, {"message": message})

    def _split_error(self, rest: bytes) -> tuple[bytes, NodeError | None]:
        """Split what follows the last newline into the log's own bytes and the node's error.

        A kubelet sends its 200 before it opens the log, so it can only append an error to the
        body. That text has no timestamp and no newline.
        """
        if self._error_text and rest.endswith(self._error_text):
            return rest.removesuffix(self._error_text), self._node_error(self._error_text)
        last = self._place.last
        if stamp_of(rest) or (last and not stamp_of(last)):
            return rest, None
        if _PART_OF_STAMP.fullmatch(rest):
            return b"", None
        if self._edge and rest.endswith(text_of(self._edge)):
            return rest, None  # The end of a line that began before the window.
        return b"", self._node_error(rest)

    def _pod_is_deleted(self, error: RequestError) -> bool:
        """A kubelet that is starting, a proxy and a missing Node give a 404 too."""
        found = re.fullmatch(r'pods "(.+)" not found', error.message)
        return error.code == 404 and found is not None and self._pod_name in ("", found[1])

    def _params(self, follow: bool, since: str | None = None, **others: Any) -> dict[str, Any]:
        params = {"follow": follow, "timestamps": True, **others}
        if self._previous:
            params["previous"] = True
        if since and self.config.private:  # The client's function has no argument for it.
            params["since_time"] = since
        return params

    def _note_name(self, origin: Origin) -> None:
        self._pod_name = origin.path.removesuffix("/log").rpartition("/")[2]

    def _read_container(self) -> Steps[Container | None]:
        """None if the pod is out of reach, or does not say."""
        if not self.config.private:
            return None
        try:
            origin, body = yield from self.fetch("pod")
            self._note_name(origin)
            pod = loads(body)
        except ValueError:
            return None
        except RequestError as fault:
            if fault.code not in (400, 403, 404, 405) or self._pod_is_deleted(fault):
                raise
            return None
        return find_container(pod, self._arguments.get("container"))

    def _look(
        self, params: dict[str, Any], enough: Callable[[list[bytes]], bool] = lambda _: False
    ) -> Steps[tuple[list[bytes], bytes]]:
        """Read lines until they are `enough`. Returns them, and what follows the last newline."""
        answers = []
        for again in (False, True):
            yield from self.request("log", params, later_page=again)
            body, lines = Body(), list[bytes]()
            while data := (yield from self.read_page()):
                lines += body.feed(data)
                if lines and enough(lines):
                    return lines, b""
            rest = body.rest()
            if not lines or stamp_of(lines[-1]):
                rest, error = self._split_error(rest)
                if error and not (lines or rest):
                    raise error
            answers.append((lines, rest))
            if len(lines) >= params.get("tail_lines", len(lines) + 1):
                break
        return max(answers, key=lambda answer: (len(answer[0]), len(answer[1])))

    def _tail(
        self, count: int, since: str | None = None, **others: Any
    ) -> Steps[tuple[list[bytes], bytes]]:
        """At least the last `count` records, leaving out any that are older than `since`."""
        try:
            return (yield from self._look(self._params(False, tail_lines=count, **others)))
        except RequestError as error:
            if error.code != 422:
                raise
        # The server refuses `tailLines` together with `stream=Stdout` or `stream=Stderr`.
        return (yield from self._look(self._params(False, since, **others)))

    def _previous_is_ours(self) -> Steps[bool | None]:
        """Whether the log of the previous run reaches as far as the place, if that can be told."""
        if not self._place.time:
            return None
        try:
            # Its last line need not be its newest.
            lines, rest = yield from self._tail(500, previous=True)
        except RequestError as fault:
            if fault.code != 400:
                raise
            return None
        newest = max(map(time_of, [*lines, rest]))
        return newest >= self._place.time if newest else None

    def _last_record(self) -> Steps[bytes]:
        """The last line or, since the runtime cuts long ones into several records, its end."""
        lines, rest = yield from self._tail(1, self._place.since)
        return rest or b"".join(lines[-1:])

    def _written_since(self, moment: float, line: bytes) -> Steps[bool]:
        """Whether `line` was written after `moment` on our clock, to within a second."""
        seconds = math.floor(self.clock() - moment) + 1
        lines, _ = yield from self._look(self._params(False, since_seconds=seconds), bool)
        return lines[:1] == [line]

    def _find_window(self) -> Steps[list[bytes]]:
        """Turn `tail_lines` and `since_seconds` into a place, since they move as the log grows.

        Returns the window's first lines. The place is after them.
        """
        window, now = dict(self._window), self.clock()
        self._window_time = now if self._window_time is None else self._window_time
        tail = window.get("tail_lines")
        if self._edge is None and (tail == 0 or "since_seconds" in window):
            self._edge = yield from self._last_record()  # An empty window starts after it.
        if "since_seconds" in window:
            window["since_seconds"] += int(self.clock() - self._window_time)
        lines, rest = list[bytes](), b""
        if tail != 0:
            lines, rest = yield from self._look(
                self._params(False, None, **window),
                lambda lines: len(lines) > 2 and stamp_of(lines[-1]) != stamp_of(lines[1]),
            )
        # The first may be only the end of a line, with a timestamp of its own or with none. So take
        # the second too, and all that share its timestamp.
        changes = (n for n in range(2, len(lines)) if stamp_of(lines[n]) != stamp_of(lines[1]))
        lines = lines[: next(changes, None)]
        last = lines[-1] if lines else rest
        if stamp_of(last) or (lines and not self._edge):
            yield from self._move_past(last)
        elif self._edge:
            self._outside = yield from self._move_past(self._edge)
        return lines

    def _move_past(self, line: bytes) -> Steps[bytes]:
        """Put the place after `line`, or before it if it is unfinished. Returns it in that case.

        Only a replay shows how many earlier lines have the same timestamp.
        """
        time = time_of(line)
        for since in (since_time(time) if time else None, None):
            lines, rest = yield from self._look(
                self._params(False, since),
                lambda lines: time > 0 and time_of(lines[-1]) > time + DISORDER,
            )
            # `sinceTime` can cut off the start of a line, and its timestamp with it.
            if not (since and lines) or any(0 < time_of(each) <= time for each in lines):
                break
        # A window may start in the middle of a long line, which a replay has whole.
        ends = [end for end, each in enumerate(lines, 1) if each == line] or [
            end for end, each in enumerate(lines, 1) if time_of(each) <= time
        ]
        if ends:
            self._place.advance(lines[: ends[-1]])
        self._place.since = since
        return rest if time_of(rest) <= time else b""
