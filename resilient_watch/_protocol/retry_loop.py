"""What watching a collection and following a log have in common: requests, time and retries."""

import math
import random
from collections.abc import Callable
from typing import Any

from .._cache.origin import Origin
from .config import Config
from .errors import RequestError
from .frames import MAX_LINE, too_large
from .retry_policy import RetryPolicy, release_frames
from .status import Stats
from .steps import Open, Read, Steps, Target, Wait

_LIST_SECONDS = 65.0  # The server itself gives a list 60.
LIST_GRACE = 2.0  # Past the deadline, the silence after which a listing counts as stalled.
_HEADERS_GRACE = 1.0
_DRAIN_SILENCE, _DRAIN_SECONDS = 0.05, 0.25


class Finished(Exception):
    """The stream has reached its end, or that of its time."""


class RetryLoop:
    """Makes a state machine's requests, and repeats its attempts until the time is up.

    All time comes from the driver's `clock`.
    """

    def __init__(
        self,
        config: Config,
        stats: Stats,
        clock: Callable[[], float],
        rng: random.Random,
        page_timeout: float = _LIST_SECONDS,
    ) -> None:
        """A response that ends by itself may be silent for `page_timeout`, or the idle timeout."""
        self.config = config
        self.stats = stats
        self.clock = clock
        self.policy = RetryPolicy(config, stats, rng)
        self.deadline = math.inf
        self.streamed = False  # It has got as far as asking for a watch or a log.
        self.heard = -math.inf  # When the server last sent something, or ended a response.
        self.broke_late = False  # The connection broke, which was only seen after the deadline.
        self._page_timeout = max(page_timeout, config.idle_timeout)
        self._drained = False
        self._last_code = 0  # Of the failure that the next request retries.
        self._answer_due = math.inf  # For the request that awaits its headers.
        stats.idle_timeout = config.idle_timeout

    def run(self, attempt: Callable[[], Steps[None]]) -> Steps[None]:
        """The steps of the stream. It raises only what the caller is to see."""
        if self.config.lifetime is not None:
            self.deadline = self.clock() + self.config.lifetime
        try:
            while failure := (yield from self._attempt_until_failure(attempt)):
                yield from self._recover(failure)
            if self.clock() >= self.deadline:
                self.policy.time_is_up(self.clock())
            if self.policy.failure is not None:
                raise self.policy.failure
        except Exception as error:
            self.stats.alive, self.stats.last_error = False, error
            raise
        finally:
            release_frames(self.stats.last_error)

    def failure_now(self) -> Exception | None:
        """What to raise if time ran out now. For those who share this stream, on any thread."""
        overdue = self.clock() - self._answer_due
        if self.policy.failure is None and overdue >= 0:
            return RequestError.of_timeout(overdue + _HEADERS_GRACE).error
        return self.policy.failure

    def wait(self, seconds: float) -> Wait:
        return Wait(max(min(seconds, self.deadline - self.clock()), 0.0))

    def within_deadline(self, seconds: float, grace: float) -> float:
        return min(seconds, max(self.deadline - self.clock(), grace))

    def request(
        self,
        target: Target,
        params: dict[str, Any],
        read_timeout: float | None = None,
        *,
        later_page: bool = False,
        grace: float = _HEADERS_GRACE,
        max_wait: float = math.inf,
    ) -> Steps[Origin]:
        """Start a request. One whose response need never end has a `read_timeout`, and may take
        `grace` seconds to be answered even if that passes the deadline.

        The deadline stops neither a stream's first request nor a listing's later pages.
        """
        policy = self.policy
        if not later_page:
            # Later pages are not throttled, so a list keeps room for one of them to fail.
            if (pause := policy.throttle(self.clock(), 2 if target == "list" else 1)) > 0:
                yield self.wait(pause)
            is_first = not (read_timeout or self.streamed or policy.failures or policy.restarts)
            if self.clock() >= self.deadline and not is_first:
                raise Finished
        self.streamed |= bool(read_timeout)
        if read_timeout:
            timeout = self.within_deadline(read_timeout, grace)
        else:
            timeout = self.within_deadline(self._page_timeout, LIST_GRACE)
        self._answer_due = self.clock() + grace
        reply = yield Open(target, params, timeout, self._last_code == 401, max_wait)
        self._last_code, self._answer_due = 0, math.inf
        if not later_page:  # Only now, since a request may reach the server long after its start.
            policy.count_request(self.clock())
        if isinstance(reply, Origin):
            self.stats.reached = True
            self.stats.answering_since = min(self.stats.answering_since, self.clock())
            if read_timeout:
                self.heard = self.clock()
                policy.accepted(self.heard)
            return reply
        if isinstance(reply, RequestError) and reply.code:
            self.stats.reached = True
        raise reply

    def read_page(self) -> Steps[bytes]:
        """Read from a response that ends by itself, for as long as it keeps arriving."""
        reply = yield Read(self.within_deadline(self._page_timeout, LIST_GRACE))
        if not isinstance(reply, bytes):
            raise reply
        self.heard = self.clock()
        return reply

    def fetch(self, target: Target) -> Steps[tuple[Origin, bytes]]:
        """Make a small request, and read all of the answer."""
        origin = yield from self.request(target, {})
        body = bytearray()
        while data := (yield from self.read_page()):
            body += data
            if len(body) > MAX_LINE:
                raise too_large("an answer")
        return origin, bytes(body)

    def read_stream(self, read_timeout: float) -> Steps[bytes]:
        """Read from a response that need never end. Raises `Finished` at the deadline."""
        left = self.deadline - self.clock()
        if left <= 0:
            return (yield from self._drain())
        reply = yield Read(read_timeout if read_timeout < left else left)
        if isinstance(reply, bytes):
            self.heard = self.clock()
            return reply
        if isinstance(reply, RequestError) and reply.timed_out and left <= read_timeout:
            raise Finished
        if isinstance(reply, RequestError) and reply.expected:
            return b""
        raise reply

    def _attempt_until_failure(
        self, attempt: Callable[[], Steps[None]]
    ) -> Steps[RequestError | None]:
        try:
            while True:
                yield from attempt()
        except Finished:
            return None
        except RequestError as failure:
            # Without its traceback, so that it does not keep half a listing alive.
            return failure.with_traceback(None)
        except Exception as error:
            if self.config.retry_forever and self.stats.synced:
                return RequestError(error)
            raise

    def _recover(self, failure: RequestError) -> Steps[None]:
        now, self.policy.failure = self.clock(), failure.error
        self.stats.answering_since = math.inf
        if now >= self.deadline or (pause := self.policy.failed(failure, now)) is None:
            raise failure.error
        self._last_code = failure.code
        if self.config.on_error is not None:
            self.config.on_error(failure.error)
        yield self.wait(pause)

    def _drain(self) -> Steps[bytes]:
        """The deadline passed while the caller was busy. Take what has arrived, only once."""
        backlog = bytearray()
        until = self.clock() + _DRAIN_SECONDS
        while not self._drained and self.clock() < until and len(backlog) < MAX_LINE // 2:
            reply = yield Read(_DRAIN_SILENCE)
            if isinstance(reply, RequestError):
                self.broke_late = not reply.timed_out
                break
            if not isinstance(reply, bytes):
                raise reply
            self.heard = self.clock()
            if not reply:
                break
            backlog += reply
        self._drained = True
        if not backlog:
            raise Finished
        return bytes(backlog)
