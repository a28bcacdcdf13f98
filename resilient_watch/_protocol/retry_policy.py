"""When to try again, when to give up, and what to log meanwhile.

`RequestError` says whether an error is permanent or transient. `_time_left` says for how long each
sort is retried, and `_backoff` how long to wait. A new retry rule goes in one of those.
"""

import logging
import math
import random
import sys
from collections import deque

from tenacity import RetryCallState

from .config import Config
from .errors import ProtocolError, RequestError, causes_of
from .status import PROOF_SECONDS, Stats

logger = logging.getLogger("resilient_watch")

_MAX_BACKOFF = 10.0
_PERMANENT_GRACE = 30.0  # A starting server gives 403 or 404 for a moment, even wrongly.
_NEVER_REACHED_GRACE = 60.0
_REMINDER = 60.0
_BURST, _BURST_SECONDS = 5, 1.1


class RetryPolicy:
    def __init__(self, config: Config, stats: Stats, rng: random.Random) -> None:
        self._config = config
        self._stats = stats
        self._rng = rng
        self._requests: deque[float] = deque(maxlen=_BURST)
        self.failure: Exception | None = None  # Since the last accepted watch.
        self.failures = 0  # Since the last watch that proved to work.
        self.restarts = 0  # 410s and empty watches since then: no errors, but they back off.
        self._first_failure = self._slept = 0.0
        self._outage: float | None = None  # When the outage that is being logged began.
        self._logged = 0.0
        self._accepted: float | None = None  # When the open watch began, until it proves to work.
        self._flapping = False  # Watches are being accepted, only to fail at once.
        self._may_be_starting = False  # A permanent error may now come from a restarted server.
        self._permanent_since: float | None = None

    def throttle(self, now: float, requests: int) -> float:
        """How long until there is room for so many requests. No backoff setting can lift this."""
        index = len(self._requests) + requests - 1 - _BURST
        return self._requests[index] + _BURST_SECONDS - now if index >= 0 else 0.0

    def count_request(self, now: float) -> None:
        self._requests.append(now)

    def accepted(self, now: float) -> None:
        """The server answered a watch with 200."""
        self.failure = None
        self._accepted = now
        self._may_be_starting = True
        if self._flapping:
            self._stats.on_trial_since = now
        else:
            self._recovered(now)

    def proved(self, now: float) -> None:
        """The watch brought an event, or lasted."""
        if self._accepted is None:
            self._stats.contact = now
            return
        self._accepted = self._permanent_since = self._stats.on_trial_since = None
        self.failures = self.restarts = 0
        self._flapping = False
        self._recovered(now)

    def time_is_up(self, now: float) -> None:
        """If watches keep failing right after they open, the latest has not shown otherwise."""
        if self._flapping and self._close(now):
            self.failure = self._stats.last_error

    def pause_before_restart(self, now: float, error: Exception) -> float:
        """History was lost, or a watch closed at once. Returns the seconds to wait."""
        self._close(now)
        self.restarts += 1
        if self.restarts == 1:
            return 0.0
        return self._backoff(retry_state(self.restarts, now, now, error))

    def failed(self, failure: RequestError, now: float) -> float | None:
        """Returns the seconds to wait, or None if the error is to be raised."""
        # One broken connection is bad luck. Anything else from a new watch may well happen again.
        suspect = self.failures or failure.code or isinstance(failure.error, ProtocolError)
        self._flapping |= self._close(now) and bool(suspect)
        give_up, stats = self._config.give_up, self._stats
        if stats.last_error is not failure.error:
            release_frames(stats.last_error)
        self.failure = stats.last_error = failure.error
        self.failures += 1
        if self.failures == 1:
            self._first_failure, self._slept = now, 0.0
        left = self._time_left(failure, now)
        state = retry_state(self.failures, self._first_failure, now, failure.error)
        state.idle_for = self._slept
        pause = self._backoff(state) if failure.retry_after is None else failure.retry_after
        state.upcoming_sleep = pause = min(pause, left)
        if left <= 0 or (give_up is not None and give_up(state)):
            return None
        self._slept += pause
        stats.retries += 1
        self._report(failure, now)
        return pause

    def _close(self, now: float) -> bool:
        """Note that the watch has ended. Returns whether it did so without proving itself."""
        accepted = self._accepted
        if accepted is not None and now - accepted >= PROOF_SECONDS:
            self.proved(accepted)
            return False
        self._accepted = self._stats.on_trial_since = None
        return accepted is not None

    def _time_left(self, failure: RequestError, now: float) -> float:
        """For how much longer a failure of this kind is retried."""
        if self._config.retry_forever and self._stats.synced:
            return math.inf
        if not failure.permanent:
            self._may_be_starting, self._permanent_since = True, None
            if self._stats.reached or self._config.give_up is not None:
                return math.inf
            return self._first_failure + _NEVER_REACHED_GRACE - now
        if not self._may_be_starting:
            return math.inf if failure.code == 401 and self.failures == 1 else 0.0
        if self._permanent_since is None:
            self._permanent_since = now
        return self._permanent_since + _PERMANENT_GRACE - now

    def _backoff(self, state: RetryCallState) -> float:
        if self._config.backoff is not None:
            return self._config.backoff(state)
        if state.attempt_number == 1:
            return 0.0
        ceiling = min(0.1 * 2.0 ** min(state.attempt_number, 10), _MAX_BACKOFF)
        return self._rng.uniform(ceiling / 2, ceiling)

    def _report(self, failure: RequestError, now: float) -> None:
        name = self._config.name
        if self._outage is None:
            self._outage = self._logged = now
            logger.warning("%s failed and will be retried: %s", name, failure.describe())
            self._config.on_outage(failure.error)
        elif now - self._logged >= _REMINDER:
            self._logged, lasted = now, now - self._outage
            logger.warning("%s is still failing after %.0f s: %s", name, lasted, failure.describe())
            self._config.on_outage(failure.error)

    def _recovered(self, now: float) -> None:
        self._stats.contact = now
        if self._outage is not None:
            logger.info("%s recovered after %.1f s", self._config.name, now - self._outage)
            self._outage = None
            self._config.on_outage(None)


def release_frames(error: Exception | None) -> None:
    """A traceback is part of a cycle, so it would hold a whole stream until a full collection."""
    for cause in causes_of(error):
        if cause is sys.exc_info()[1]:
            return  # It is the caller's own: the loop runs inside an `except` block.
        cause.__traceback__ = None


def retry_state(attempt: int, start: float, now: float, error: Exception) -> RetryCallState:
    """What a tenacity strategy expects to be shown, on our clock."""
    state = RetryCallState(None, None, (), {})  # type: ignore[arg-type]
    state.set_exception((type(error), error, error.__traceback__))
    state.attempt_number, state.start_time, state.outcome_timestamp = attempt, start, now
    return state
