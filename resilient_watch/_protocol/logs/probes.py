"""The requests about a pod log, and what their errors mean. A probe is one that ends by itself.

The API server ends a response cleanly when its link to the node breaks. So a probe whose answer may
be incomplete is made twice, and one break cannot mislead it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._json import loads
from ..errors import RequestError, printable
from ..retry_loop import RetryLoop
from ..steps import Steps
from .lines import split, stamp_of, text_of, time_of
from .pod import Container, RunState, find_container
from .position import DISORDER, Position, since_time

_WINDOW = ("tail_lines", "since_seconds")
_PART_OF_STAMP = re.compile(rb"[-+:.\dTZ]*")
Answer = tuple[list[bytes], bytes]  # The lines, and what follows the last newline.


class NodeError(RequestError):
    """The node answered 200, and then could not serve the log."""


class Probes:
    def __init__(self, loop: RetryLoop, position: Position) -> None:
        self._loop, self._position, self._arguments = loop, position, loop.config.log or {}
        self.state = RunState.PREVIOUS if self._arguments.get("previous") else RunState.UNKNOWN
        self.window = {k: v for k, v in self._arguments.items() if k in _WINDOW}
        self.excluded = b""  # A last line without a newline, if it is older than the window.
        self._began: float | None = None  # `since_seconds` counts from here, through any retries.
        self._path = ""  # Of the pod, once any request has been answered.
        self._error_text = b""  # The last that the node sent.
        self._last_record: bytes | None = None

    def request_replay(self, read_timeout: float, follow: bool) -> Steps[None]:
        """A poll is made even after the deadline, or an outage could pass for a quiet log."""
        params = self._params(self._position.since, follow=follow)
        origin = yield from self._loop.request("log", params, read_timeout, later_page=not follow)
        self._path = origin.path.removesuffix("/log")

    def container(self) -> Steps[Container | None]:
        """None if we may not read the pod, or it does not say."""
        if not self._loop.config.private:
            return None
        try:
            origin, body = yield from self._loop.fetch("pod")
        except RequestError as error:
            if error.code not in (400, 403, 404, 405) or self.pod_is_deleted(error):
                raise
            return None
        self._path = origin.path.removesuffix("/log")
        with suppress(ValueError):
            return find_container(loads(body), self._arguments.get("container"))
        return None

    def find_window(self) -> Steps[list[bytes]]:
        """Turn `tail_lines` and `since_seconds` into a position, since they move as the log grows.

        Returns the window's first lines. The position is after them.
        """
        limits, tail = dict(self.window), self.window.get("tail_lines")
        self._began = self._loop.clock() if self._began is None else self._began
        if self._last_record is None and (tail == 0 or "since_seconds" in limits):
            yield from self.last_record()  # An empty window starts after it.
        if "since_seconds" in limits:
            limits["since_seconds"] += int(self._loop.clock() - self._began)
        lines, rest = list[bytes](), b""
        if tail != 0:
            lines, rest = yield from self._read(
                None, lambda got: len(got) > 2 and stamp_of(got[-1]) != stamp_of(got[1]), **limits
            )
        # The first line may be only the end of one, which a replay would not match. So take the
        # second too, and all that share its timestamp.
        later = (n for n in range(2, len(lines)) if stamp_of(lines[n]) != stamp_of(lines[1]))
        lines = lines[: next(later, None)]
        last = lines[-1] if lines else rest
        if stamp_of(last) or (lines and not self._last_record):
            yield from self._move_past(last)
        elif self._last_record:
            self.excluded = yield from self._move_past(self._last_record)
        return lines

    def last_record(self) -> Steps[bytes]:
        """The last line, or only its end if the runtime has split it into several records."""
        lines, rest = yield from self._tail(1, self._position.since)
        self._last_record = rest or b"".join(lines[-1:])
        return self._last_record

    def previous_is_ours(self, default: bool) -> Steps[bool]:
        """Whether the previous run's log reaches our position. `default` if it does not tell."""
        if not self._position.time:
            return default
        try:
            lines, rest = yield from self._tail(500, previous=True)  # The last may not be newest.
        except RequestError as error:
            if error.code != 400:
                raise
            return default
        newest = max(map(time_of, [*lines, rest]))
        return newest >= self._position.time if newest else default

    def written_since(self, moment: float, line: bytes) -> Steps[bool]:
        """Whether `line` is the first since `moment` on our clock, to within a second."""
        seconds = int(self._loop.clock() - moment) + 1
        lines, _ = yield from self._read(None, bool, since_seconds=seconds)
        return lines[:1] == [line]

    def pod_is_deleted(self, error: RequestError) -> bool:
        """A kubelet that is starting, a proxy and a missing Node give a 404 too."""
        found = error.code == 404 and re.fullmatch(r'pods "(.+)" not found', error.message)
        return bool(found and self._path.rpartition("/")[2] in ("", found[1]))

    def split_error(self, rest: bytes, last_line: bytes) -> tuple[bytes, NodeError | None]:
        """Split what follows the last newline into the log's own bytes and the node's error.

        A kubelet sends its 200 before it opens the log, so it can only append an error to the
        body. That text has no timestamp and no newline.
        """
        if self._error_text and rest.endswith(self._error_text):
            return rest.removesuffix(self._error_text), self.node_error(self._error_text)
        if stamp_of(rest) or (last_line and not stamp_of(last_line)):
            return rest, None
        if _PART_OF_STAMP.fullmatch(rest):
            return b"", None
        if self._last_record and rest.endswith(text_of(self._last_record)):
            return rest, None  # The end of a line whose start is too old for this request.
        return b"", self.node_error(rest)

    def node_error(self, text: bytes) -> NodeError:
        self._error_text = text
        message = "the node cannot serve the log: " + printable(text.decode(errors="replace"))
        return NodeError(self._loop.config.api_error(500, message), 500, {"message": message})

    def _move_past(self, line: bytes) -> Steps[bytes]:
        """Put the position after `line`. If it has no newline yet, stop before it and return it.

        This takes a replay, to count the earlier lines that have the same timestamp.
        """
        time = time_of(line)
        for since in (since_time(time) if time else None, None):
            lines, rest = yield from self._read(
                since, lambda got: time > 0 and time_of(got[-1]) > time + DISORDER
            )
            # `sinceTime` can cut off the start of a line, and its timestamp with it.
            if not (since and lines) or any(0 < time_of(each) <= time for each in lines):
                break
        # A window may start in the middle of a long line, which a replay has whole.
        ends = [end for end, each in enumerate(lines, 1) if each == line] or [
            end for end, each in enumerate(lines, 1) if time_of(each) <= time
        ]
        if ends:
            self._position.advance(lines[: ends[-1]])
        self._position.since = since
        return rest if time_of(rest) <= time else b""

    def _tail(self, count: int, since: str | None = None, **how: Any) -> Steps[Answer]:
        """At least the last `count` records, though perhaps none that are older than `since`."""
        try:
            return (yield from self._read(None, tail_lines=count, **how))
        except RequestError as error:
            if error.code != 422:
                raise
        # The server refuses `tailLines` together with `stream=Stdout` or `stream=Stderr`.
        return (yield from self._read(since, **how))

    def _read(
        self, since: str | None, enough: Callable[[list[bytes]], bool] = lambda _: False, **how: Any
    ) -> Steps[Answer]:
        """Read the log without `follow`, to its end or until the lines are `enough`."""
        answers = []
        for again in (False, True):
            yield from self._loop.request("log", self._params(since, **how), later_page=again)
            pending, lines = bytearray(), list[bytes]()
            while data := (yield from self._loop.read_page()):
                lines += split(pending, data)
                if lines and enough(lines):
                    return lines, b""
            rest, error = self.split_error(bytes(pending), b"".join(lines[-1:]))
            if error and not (lines or rest):
                raise error
            answers.append((lines, rest))
            if len(lines) >= how.get("tail_lines", len(lines) + 1):
                break
        return max(answers, key=lambda answer: (len(answer[0]), len(answer[1])))

    def _params(self, since: str | None, **how: Any) -> dict[str, Any]:
        params = {"follow": False, "timestamps": True, **how}
        if self.state is RunState.PREVIOUS:
            params["previous"] = True
        if since and self._loop.config.private:  # The client's function has no argument for it.
            params["since_time"] = since
        return params
