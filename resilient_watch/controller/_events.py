"""Writes core Events in the background, and counts repeats in one Event. It does no I/O."""

import dataclasses
import heapq
import itertools
import math
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from .._protocol.errors import RequestError
from .._protocol.retry_policy import logger
from .._protocol.steps import Steps, Wait
from ._queue import Clock
from ._steps import Request, timestamp

_PERIOD = 5.0  # The least time between two writes of one Event.
_REQUEST_SECONDS = 5.0
_TRIES = 12
_MAX_EVENTS = 4096  # Limits both the Events that are remembered and those that are queued.
_MAX_MESSAGE = 4096
_REMINDER = 60.0


@dataclasses.dataclass(eq=False)
class _Series:
    """One Event, and how often it has happened."""

    event: dict[str, Any]
    count: int = 0
    last_seen: str = ""
    exists: bool = False
    queued: bool = False
    tried_at: float = -math.inf
    failures: int = 0


class EventRecorder:
    def __init__(self, clock: Clock, wall_clock: Clock, wake: Callable[[], object]) -> None:
        self.deadline = math.inf  # By which `run` ends. It is finite once closed.
        self._clock, self._wall_clock, self._wake = clock, wall_clock, wake
        self._lock = threading.RLock()
        self._series: OrderedDict[tuple[Any, ...], _Series] = OrderedDict()
        self._due: list[tuple[float, int, _Series]] = []  # A heap.
        self._numbers = itertools.count()
        self._warned_at = -math.inf

    def record(
        self, component: str, about: dict[str, Any], reason: str, message: str, warning: bool
    ) -> None:
        """Safe from any thread. `about` is the Event's `involvedObject`."""
        kind, message = "Warning" if warning else "Normal", message[:_MAX_MESSAGE]
        identity = *about.values(), reason, message, kind
        now = timestamp(self._wall_clock())[:19] + "Z"
        with self._lock:
            series = self._series.get(identity)
            if len(self._due) >= _MAX_EVENTS and not (series and series.queued):
                return self.warn("too many are waiting to be written")
            if series is None:
                name = f"{about['name'][:200].rstrip('.-')}.{secrets.token_hex(8)}"
                event = {"apiVersion": "v1", "kind": "Event", "involvedObject": about}
                event["metadata"] = {"name": name, "namespace": about.get("namespace", "default")}
                event |= {"reason": reason, "message": message, "type": kind, "firstTimestamp": now}
                event |= {"source": {"component": component}, "reportingComponent": component}
                series = self._series[identity] = _Series(event)
            self._series.move_to_end(identity)
            if len(self._series) > _MAX_EVENTS:
                self._series.popitem(last=False)
            series.count, series.last_seen = series.count + 1, now
            self._enqueue(series)

    def close(self, seconds: float) -> None:
        """Write what is waiting at once, and end `run` within this time."""
        self.deadline = self._clock() + seconds
        self._wake()

    def warn(self, reason: str) -> None:
        if (now := self._clock()) - self._warned_at >= _REMINDER:
            self._warned_at = now
            logger.warning("an Event was not recorded: %s", reason)

    def run(self) -> Steps[None]:
        while self._clock() < self.deadline:
            closed = self.deadline < math.inf
            left = self._due[0][0] - self._clock() if self._due else math.inf
            if self._due and (closed or left <= 0):
                with self._lock:
                    series = heapq.heappop(self._due)[2]
                    series.queued, series.tried_at = False, self._clock()
                yield from self._flush(series)
            elif closed:
                return
            else:
                yield Wait(left)

    def _enqueue(self, series: _Series) -> None:
        if not series.queued:
            series.queued = True
            due = max(series.tried_at + _PERIOD, self._clock())
            heapq.heappush(self._due, (due, next(self._numbers), series))
            self._wake()

    def _flush(self, series: _Series) -> Steps[None]:
        try:
            try:
                yield self._request(series)
            except RequestError as failure:
                # The server has expired the Event, or the answer to its creation was lost.
                if failure.code != (404 if series.exists else 409):
                    raise
                series.exists = not series.exists
                yield self._request(series)
            series.exists, series.failures = True, 0
        except RequestError as failure:
            series.failures += 1
            if failure.permanent or series.failures >= _TRIES or self.deadline < math.inf:
                self.warn(failure.describe())
            else:
                with self._lock:
                    self._enqueue(series)

    def _request(self, series: _Series) -> Request:
        metadata = series.event["metadata"]
        path = f"/api/v1/namespaces/{quote(metadata['namespace'], safe='')}/events"
        counts = {"count": series.count, "lastTimestamp": series.last_seen}
        seconds = max(min(_REQUEST_SECONDS, self.deadline - self._clock()), 0.001)
        if series.exists:
            return Request("PATCH", f"{path}/{quote(metadata['name'], safe='')}", counts, seconds)
        return Request("POST", path, series.event | counts, seconds)
