"""Electing one leader through a Lease.

Invariants:

- No timestamp in a Lease is ever compared with a clock. A standby times, on its own monotonic
  clock, how long the Lease has stood unchanged.
- A leader's term ends two thirds of a lease after it *sent* its last good renewal. A standby counts
  a whole lease from when it *saw* that renewal, which is later.
- A term that has ended never resumes.
"""

import dataclasses
import math
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from .._protocol.errors import RequestError
from .._protocol.retry_policy import logger
from .._protocol.selectors import is_subdomain
from .._transport.blocking.threads import Waker, start_thread
from ._rest import RestClient

_LONGEST_POLL = 2.0  # However long the lease, a released one is taken within this.
_REMINDER = 60.0


class LeadershipLost(RuntimeError):
    """The Lease could not be renewed in time, or another replica has it. Let the process exit.

    >>> with contextlib.suppress(LeadershipLost):
    ...     controller.run()
    """


@dataclasses.dataclass(frozen=True)
class LeaderElection:
    """Lets only one replica of a controller work: the holder of the Lease `namespace/name`.

    The controller needs `get`, `create` and `update` on that Lease.

    >>> Controller(guitars, reconcile, election=LeaderElection("guitar-controller", "default"))

    :param identity: Must differ between replicas. By default, the host's name and a random part.
    :param lease_seconds: How long a silent leader is waited for. The leader renews every 2/15 of
        this, and gives up after 2/3 of it.
    :param api_client: Requests go through this, or else through the primary informer's client.
    """

    name: str
    namespace: str
    _: dataclasses.KW_ONLY
    identity: str | None = None
    lease_seconds: float = 15
    api_client: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        for field, value in ("name", self.name), ("namespace", self.namespace):
            if not isinstance(value, str) or not is_subdomain(value):
                raise ValueError(
                    f"a Lease's {field} is made of lower-case letters, digits and '-', "
                    f"unlike {value!r}"
                )
        if self.identity is not None and not (isinstance(self.identity, str) and self.identity):
            raise ValueError(f"identity must be a string that is not empty, not {self.identity!r}")
        if not isinstance(self.lease_seconds, int | float) or not 1 <= self.lease_seconds < 2**31:
            raise ValueError(f"lease_seconds must be 1 or more, not {self.lease_seconds!r}")


class LeaderElector:
    """One controller's part in an election, on a thread of its own."""

    def __init__(
        self,
        election: LeaderElection,
        shard: int | None,
        caller: RestClient,
        tell: Callable[[], None],
    ) -> None:
        """`tell` is called when the term begins, and when `error` is set."""
        self.error: Exception | None = None
        self.seconds = election.lease_seconds
        self._caller, self._tell = caller, tell
        self._identity = election.identity or f"{socket.gethostname()}_{uuid.uuid4()}"
        self._name = election.name if shard is None else f"{election.name}-{shard}"
        self._title = f"the Lease {election.namespace}/{self._name}"
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{election.namespace}/leases"
        self._path = f"{self._leases}/{self._name}"
        self._term_end: float | None = None
        self._lease: Any = None  # Our own last write, unless that is in doubt.
        self._seen: Any = None  # The spec at the last look.
        self._free_at = 0.0
        self._failure: RequestError | None = None
        self._warned_at = -math.inf
        self._may_hold = self._tried = self._lapsed = self._stopped = False
        self._waker = Waker()
        self._thread: threading.Thread | None = None

    @property
    def leading(self) -> bool:
        now, end = time.monotonic(), self._term_end
        if end is not None and now >= end:
            self._lapsed = True
        return end is not None and self.error is None and not self._lapsed

    def start(self) -> None:
        self._thread = start_thread(self._run)

    def stop(self, release: bool) -> None:
        """`release` only if no call is running, since a standby will then start at once."""
        self._stopped = True
        self._waker.wake()
        if self._thread is not None:
            self._thread.join()
        if release and self._may_hold and self.error is None:
            self._release()
        self._term_end = None
        self._caller.close()

    def _run(self) -> None:
        try:
            while not self._stopped:
                self._check_term()
                self._attempt()
                self._waker.wait_until(lambda: self._stopped, self._pause())
        except Exception as error:
            self.error = error
            self._tell()

    def _check_term(self) -> None:
        if self._term_end is not None and not self.leading:
            reason = f": {self._failure.describe()}" if self._failure else ""
            raise LeadershipLost(f"{self._title} was not renewed in time{reason}")

    def _pause(self) -> float:
        period, now = self.seconds * 2 / 15, time.monotonic()
        if self._term_end is not None:
            return min(period, self._term_end - now)
        period = min(period, _LONGEST_POLL) * random.uniform(0.7, 1)
        return min(period, self._free_at - now) if self._free_at > now else period

    def _attempt(self) -> None:
        try:
            self._acquire_or_renew()
        except RequestError as fault:
            if fault.permanent and not self._tried:  # A mistake in the set-up, not an outage.
                raise fault.error from None
            if fault.code != 409:  # Another's write came first, and the next look will show it.
                self._warn(fault)
        else:
            self._failure, self._warned_at = None, -math.inf
        self._tried = True

    def _warn(self, fault: RequestError) -> None:
        self._failure = fault
        if (now := time.monotonic()) - self._warned_at >= _REMINDER:
            self._warned_at = now
            logger.warning("%s failed and will be retried: %s", self._title, fault.describe())

    def _acquire_or_renew(self) -> None:
        lease, self._lease = self._lease or self._read(), None
        spec = (lease or {}).get("spec") or {}
        holder = spec.get("holderIdentity")
        if holder != self._identity:
            if holder and self._term_end is not None:
                raise LeadershipLost(f"{self._title} was taken by {holder!r}")
            if self._term_end is None and not self._is_free(spec if lease else None):
                return
            transitions = (spec.get("leaseTransitions") or 0) + bool(lease)
            spec = {**spec, "acquireTime": _timestamp(), "leaseTransitions": transitions}
        sent, self._may_hold = time.monotonic(), True
        self._lease = self._write(lease, spec, self._identity, math.ceil(self.seconds))
        self._check_term()
        elected, self._term_end = self._term_end is None, sent + self.seconds * 2 / 3
        if elected:
            logger.info("%r now holds %s", self._identity, self._title)
            self._tell()

    def _is_free(self, spec: Any) -> bool:
        """`spec` is None if there is no Lease."""
        if spec != self._seen:
            # The holder of a Lease that someone has deleted is still at work.
            last, self._seen = self._seen if spec is None else spec, spec
            held = last.get("holderIdentity") and (last.get("leaseDurationSeconds") or self.seconds)
            self._free_at = time.monotonic() + (held or 0)
        return time.monotonic() >= self._free_at

    def _release(self) -> None:
        try:
            lease = self._read()
            if lease and lease["spec"].get("holderIdentity") == self._identity:
                self._write(lease, lease["spec"], "", 1)
        except RequestError as fault:
            logger.warning("%s was not released and will expire: %s", self._title, fault.describe())

    def _read(self) -> Any:
        try:
            return self._request("GET", self._path)
        except RequestError as fault:
            if fault.code != 404:
                raise
            return None

    def _write(self, lease: Any, spec: dict[str, Any], holder: str, seconds: int) -> Any:
        spec = spec | {"holderIdentity": holder, "leaseDurationSeconds": seconds}
        spec["renewTime"] = _timestamp()
        if lease:
            return self._request("PUT", self._path, lease | {"spec": spec})
        names = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
        body = {**names, "metadata": {"name": self._name}, "spec": spec}
        return self._request("POST", self._leases, body)

    def _request(self, method: str, path: str, body: Any = None) -> Any:
        # Half a term, so that one dead connection leaves time to try another.
        seconds = min(self.seconds / 3, 5.0)
        if self._term_end is not None and not self._stopped:
            seconds = min(seconds, max(self._term_end - time.monotonic(), 0.001))
        return self._caller.request(method, path, body, seconds)


def _timestamp() -> str:
    return f"{datetime.fromtimestamp(time.time(), timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"
