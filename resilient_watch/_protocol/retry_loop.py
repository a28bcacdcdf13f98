"""What watching a collection and following a log have in common: requests, time and retries."""

import math
import random
from collections.abc import Callable
from typing import Any

from .config import Config
from .errors import RequestError
from .frames import MAX_LINE, loads
from .retry_policy import RetryPolicy
from .status import Stats
from .steps import Open, Origin, Read, Steps, Target, Wait

_LIST_SECONDS = 65.0  # The server itself gives a list 60.
LIST_GRACE = 2.0  # Past the deadline, the silence after which a listing counts as stalled.
_HEADERS_GRACE = 1.0
_DRAIN_SILENCE, _DRAIN_SECONDS = 0.05, 0.25


class Finished(Exception):
    """The stream has reached its end, or that of its time."""


class RetryLoop:
    """Repeats `_attempt` until the time is up. All time comes from the driver's `clock`."""

    def __init__(
        self, config: Config, stats: Stats, clock: Callable[[], float], rng: random.Random
    ) -> None:
        self.config = config
        self.stats = stats
        self.retries = RetryPolicy(config, stats, rng)
        self._clock = clock
        self._rng = rng
        self._deadline = math.inf
        self.streamed = False  # It has got as far as asking for a watch or a log.
        self._drained = False
        self._unauthorized = False
        self._asked = math.inf  # When the request that awaits its headers was sent.
        stats.idle_timeout = config.idle_timeout

    def run(self) -> Steps[None]:
        """The steps of the stream. It raises only what the caller is to see."""
        if self.config.lifetime is not None:
            self._deadline = self._clock() + self.config.lifetime
        try:
            while fault := (yield from self._attempt_until_fault()):
                yield from self._recover(fault)
            if self.retries.failure is not None:
                raise self.retries.failure
        except Exception as error:
            self.stats.alive, self.stats.last_error = False, error
            raise

    def failure(self) -> Exception | None:
        """What to raise if time ran out now. For those who share this stream, on any thread."""
        waited = self._clock() - self._asked
        if self.retries.failure is None and waited >= _HEADERS_GRACE:
            return RequestError.of_timeout(waited).error
        return self.retries.failure

    def _attempt(self) -> Steps[None]:
        raise NotImplementedError

    def _attempt_until_fault(self) -> Steps[RequestError | None]:
        try:
            while True:
                yield from self._attempt()
        except Finished:
            return None
        except RequestError as fault:
            # Without its traceback, so that it does not keep half a listing alive.
            return fault.with_traceback(None)
        except Exception as error:
            if self.config.retry_forever and self.stats.synced:
                return RequestError(error)
            raise

    def _recover(self, fault: RequestError) -> Steps[None]:
        now = self._clock()
        if now >= self._deadline or (pause := self.retries.failed(fault, now)) is None:
            raise fault.error
        self._unauthorized = fault.code == 401
        if self.config.on_error is not None:
            self.config.on_error(fault.error)
        yield self.wait(pause)

    def wait(self, seconds: float) -> Wait:
        return Wait(max(min(seconds, self._deadline - self._clock()), 0.0))

    def within_deadline(self, seconds: float, grace: float) -> float:
        return min(seconds, max(self._deadline - self._clock(), grace))

    def request(
        self,
        target: Target,
        params: dict[str, Any],
        patience: float | None = None,
        later_page: bool = False,
    ) -> Steps[Origin]:
        """Start a request; `patience` is given for one whose response need never end.

        The deadline stops neither a stream's first look at the server nor a listing's later pages.
        """
        retries = self.retries
        if not later_page:
            # A page leaves room for the next, which is never held back but may fail.
            if (pause := retries.throttle(self._clock(), 2 if target == "list" else 1)) > 0:
                yield self.wait(pause)
            first_look = not (patience or self.streamed or retries.failures or retries.setbacks)
            if self._clock() >= self._deadline and not first_look:
                raise Finished
        self.streamed |= bool(patience)
        timeout = self.within_deadline(patience, _HEADERS_GRACE) if patience else self._patience()
        self._asked = self._clock()
        reply = yield Open(target, params, timeout, self._unauthorized)
        self._unauthorized, self._asked = False, math.inf
        if not later_page:  # Only now, since a request may reach the server long after its start.
            retries.count_request(self._clock())
        if isinstance(reply, Origin):
            self.stats.reached = True
            if patience:
                retries.accepted(self._clock())
            return reply
        if isinstance(reply, RequestError) and reply.code:
            self.stats.reached = True
        raise reply

    def _patience(self) -> float:
        """For a response that ends by itself."""
        return self.within_deadline(max(_LIST_SECONDS, self.config.idle_timeout), LIST_GRACE)

    def read_page(self) -> Steps[bytes]:
        """Read from a response that ends by itself, for as long as it keeps arriving."""
        reply = yield Read(self._patience())
        if not isinstance(reply, bytes):
            raise reply
        return reply

    def fetch(self, target: Target) -> Steps[tuple[Origin, bytes]]:
        """Make a small request, and read all of the answer."""
        origin = yield from self.request(target, {})
        body = bytearray()
        while data := (yield from self.read_page()):
            body += data
        return origin, bytes(body)

    def fetch_json(self, target: Target) -> Steps[tuple[Origin, Any]]:
        origin, body = yield from self.fetch(target)
        try:
            return origin, loads(body)
        except ValueError as error:
            raise RequestError(error) from None

    def read_stream(self, patience: float) -> Steps[bytes]:
        """Read from a response that need never end. Raises `Finished` at the deadline."""
        left = self._deadline - self._clock()
        if left <= 0:
            return (yield from self._drain())
        reply = yield Read(patience if patience < left else left)
        if isinstance(reply, bytes):
            return reply
        if isinstance(reply, RequestError) and reply.timed_out and left <= patience:
            raise Finished
        raise reply

    def _drain(self) -> Steps[bytes]:
        """Take, once and at once, all that arrived while a slow caller let the deadline pass."""
        backlog = bytearray()
        until = self._clock() + _DRAIN_SECONDS
        while not self._drained and self._clock() < until and len(backlog) < MAX_LINE // 2:
            reply = yield Read(_DRAIN_SILENCE)
            if not isinstance(reply, bytes) or not reply:
                break
            backlog += reply
        self._drained = True
        if not backlog:
            raise Finished
        return bytes(backlog)
