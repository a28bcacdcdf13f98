"""The rules for holding a Lease. It does no I/O, and is handed its clocks.

Invariants:

- No timestamp in a Lease is ever compared with a clock. A standby times, on its own monotonic
  clock, how long the Lease has stood unchanged.
- A leader's term ends two thirds of a lease after it *sent* its last good renewal. A standby counts
  a whole lease from when it *saw* that renewal, which is later.
- A term that has ended never resumes.
"""

import enum
import math
import random
from collections.abc import Callable
from typing import Any

from .._protocol.errors import RequestError
from .._protocol.retry_policy import logger
from .._protocol.steps import Steps, Wait
from ._queue import Clock
from ._steps import Request, timestamp

_LONGEST_POLL = 2.0  # However long the lease, a released one is taken within this.
_REMINDER = 60.0


class LeadershipLost(RuntimeError):
    """The Lease could not be renewed in time, or another replica has it. Let the process exit.

    >>> with contextlib.suppress(LeadershipLost):
    ...     controller.run()
    """


class Phase(enum.Enum):
    STARTING = enum.auto()  # A permanent error here is a mistake in the set-up, and is raised.
    STANDBY = enum.auto()
    LEADING = enum.auto()
    EXPIRED = enum.auto()  # The term is over, and `run` has yet to raise that.
    ENDED = enum.auto()


class LeaderElector:
    """One candidacy: it waits for the Lease, and renews it until it resigns or loses it."""

    def __init__(
        self,
        namespace: str,
        name: str,
        identity: str,
        seconds: float,
        *,
        clock: Clock,
        wall_clock: Clock,
        rng: random.Random,
        on_elected: Callable[[], object],
    ) -> None:
        self.phase = Phase.STARTING
        self.title = f"the Lease {namespace}/{name}"
        self._name, self._identity, self._seconds = name, identity, seconds
        self._clock, self._wall_clock, self._rng = clock, wall_clock, rng
        self._on_elected = on_elected
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._term_end = math.inf
        self._round_trip = 0.0  # Of the last write that succeeded.
        self._resigned = False  # Set from any thread, unlike `phase`.
        self._may_hold = False  # A write was sent, whatever its answer.
        self._lease: Any = None  # Our own last write, unless that is in doubt.
        self._seen: Any = None  # The spec that a standby last read.
        self._free_at = -math.inf
        self._failure: RequestError | None = None
        self._warned_at = -math.inf

    @property
    def leading(self) -> bool:
        """Safe from any thread. It reads the clock, so a paused process knows as it wakes."""
        if self.phase is Phase.LEADING and self._clock() >= self._term_end:
            self.phase = Phase.EXPIRED
        return self.phase is Phase.LEADING

    @property
    def over(self) -> bool:
        """Whether it neither leads, nor ever will."""
        return not self.leading and self.phase in (Phase.EXPIRED, Phase.ENDED)

    def resign(self) -> None:
        """Only once no work is running, since a standby will then start at once."""
        self._resigned = True

    def run(self) -> Steps[None]:
        """Ends after `resign`, having released the Lease, or raises `LeadershipLost`."""
        try:
            while not self._resigned:
                # The period runs from the start of an attempt, so a slow answer shortens the pause.
                began = self._clock()
                yield from self._attempt()
                due = self._next_attempt(began)
                while not self._resigned and (left := due - self._clock()) > 0:
                    yield Wait(left)
                self._check_term()
        finally:
            self.phase = Phase.ENDED
        if self._may_hold:
            yield from self._release()

    @property
    def _elected(self) -> bool:
        return self.phase in (Phase.LEADING, Phase.EXPIRED)

    def _check_term(self) -> None:
        if self._elected and not self.leading:
            reason = f": {self._failure.describe()}" if self._failure else ""
            raise LeadershipLost(f"{self.title} was not renewed in time{reason}")

    def _next_attempt(self, began: float) -> float:
        period = self._seconds * 2 / 15
        if self._elected:
            return min(began + period, self._term_end)
        due = began + min(period, _LONGEST_POLL) * self._rng.uniform(0.7, 1)
        return min(due, self._free_at) if self._free_at > began else due

    def _attempt(self) -> Steps[None]:
        try:
            yield from self._acquire_or_renew()
        except RequestError as failure:
            if failure.permanent and self.phase is Phase.STARTING:
                raise failure.error from None
            if failure.code != 409:  # Another write came first, and the next read will show it.
                self._warn(failure)
        else:
            self._failure, self._warned_at = None, -math.inf
        if self.phase is Phase.STARTING:
            self.phase = Phase.STANDBY

    def _warn(self, failure: RequestError) -> None:
        self._failure = failure
        if (now := self._clock()) - self._warned_at >= _REMINDER:
            self._warned_at = now
            logger.warning("%s failed and will be retried: %s", self.title, failure.describe())

    def _acquire_or_renew(self) -> Steps[None]:
        lease, self._lease = self._lease, None
        lease = lease or (yield from self._read())
        spec = (lease or {}).get("spec") or {}
        holder = spec.get("holderIdentity")
        if holder != self._identity:
            if holder and self._elected:
                raise LeadershipLost(f"{self.title} was taken by {holder!r}")
            if not self._elected and (self._resigned or not self._is_free(spec if lease else None)):
                return
            transitions = (spec.get("leaseTransitions") or 0) + bool(lease)
            now = timestamp(self._wall_clock())
            spec = {**spec, "acquireTime": now, "leaseTransitions": transitions}
        self._check_term()
        sent, self._may_hold = self._clock(), True
        self._lease = yield self._write(lease, spec, self._identity, math.ceil(self._seconds))
        self._check_term()
        self._term_end = sent + self._seconds * 2 / 3
        self._round_trip = self._clock() - sent
        if not self._elected:
            self.phase = Phase.LEADING
            logger.info("%r now holds %s", self._identity, self.title)
            self._on_elected()

    def _is_free(self, spec: Any) -> bool:
        """`spec` is None if there is no Lease."""
        if spec != self._seen:
            # The holder of a Lease that someone has deleted is still at work.
            last, self._seen = self._seen if spec is None else spec, spec
            seconds = last.get("leaseDurationSeconds") or self._seconds
            self._free_at = self._clock() + (seconds if last.get("holderIdentity") else 0)
        return self._clock() >= self._free_at

    def _release(self) -> Steps[None]:
        try:
            lease = yield from self._read()
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                yield self._write(lease, lease["spec"], "", 1)
        except RequestError as failure:
            reason = failure.describe()
            logger.warning("%s was not released and will expire: %s", self.title, reason)

    def _read(self) -> Steps[Any]:
        try:
            return (yield self._request("GET", f"{self._leases}/{self._name}", None))
        except RequestError as failure:
            if failure.code != 404:
                raise
            return None

    def _write(self, lease: Any, spec: dict[str, Any], holder: str, seconds: int) -> Request:
        spec = spec | {"holderIdentity": holder, "leaseDurationSeconds": seconds}
        spec["renewTime"] = timestamp(self._wall_clock())
        if lease:
            return self._request("PUT", f"{self._leases}/{self._name}", lease | {"spec": spec})
        names = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        body = {**names, "metadata": {"name": self._name}, "spec": spec}
        return self._request("POST", self._leases, body)

    def _request(self, method: str, path: str, body: Any) -> Request:
        # Half a term, so that one dead connection leaves time to try another.
        seconds = self._seconds / 3
        left = max(self._term_end - self._clock(), 0.001)
        if not self._elected:
            seconds = min(seconds, 5.0)  # A stop waits for this request.
        elif left - seconds < 2 * self._round_trip:
            seconds = left  # Another try, which is a read and a write, would come too late.
        return Request(method, path, body, seconds)
