"""When to try again, when to give up, and what to log meanwhile."""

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
_REFUSAL_GRACE = 30.0  # A starting server refuses even those who are allowed.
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
        self.setbacks = 0  # Likewise, for what is no error but must not spin.
        self._first_failure = self._slept = 0.0
        self._outage: float | None = None
        self._logged = 0.0
        self._accepted: float | None = None  # When, if the open watch has yet to prove itself.
        self._flapping = False  # Watches are being accepted, only to fail at once.
        self._doubt_refusals = False
        self._refused_since: float | None = None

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
        self._doubt_refusals = True
        if self._flapping:
            self._stats.on_trial_since = now
        else:
            self._recovered(now)

    def proved(self, now: float) -> None:
        """The watch brought an event, or lasted."""
        if self._accepted is None:
            self._stats.contact = now
            return
        self._accepted = self._refused_since = self._stats.on_trial_since = None
        self.failures = self.setbacks = 0
        self._flapping = False
        self._recovered(now)

    def setback(self, now: float, error: Exception) -> float:
        """History was lost, or a watch closed at once. Returns the seconds to wait."""
        self._close(now)
        self.setbacks += 1
        if self.setbacks == 1:
            return 0.0
        return self._backoff(retry_state(self.setbacks, now, now, error))

    def failed(self, fault: RequestError, now: float) -> float | None:
        """Returns the seconds to wait, or None if the error is to be raised."""
        # One broken connection is bad luck. Anything else from a new watch may well happen again.
        suspect = self.failures or fault.code or isinstance(fault.error, ProtocolError)
        self._flapping |= self._close(now) and bool(suspect)
        options, stats = self._config, self._stats
        if stats.last_error is not fault.error:
            _release_frames(stats.last_error)
        self.failure = stats.last_error = fault.error
        self.failures += 1
        if self.failures == 1:
            self._first_failure, self._slept = now, 0.0
        left = self._time_left(fault, now)
        state = retry_state(self.failures, self._first_failure, now, fault.error)
        state.idle_for = self._slept
        pause = self._backoff(state) if fault.retry_after is None else fault.retry_after
        state.upcoming_sleep = pause = min(pause, left)
        if left <= 0 or (options.give_up is not None and options.give_up(state)):
            return None
        self._slept += pause
        stats.retries += 1
        self._report(fault, now)
        return pause

    def _close(self, now: float) -> bool:
        """Note that the watch has ended. Returns whether it did so without proving itself."""
        accepted = self._accepted
        if accepted is not None and now - accepted >= PROOF_SECONDS:
            self.proved(accepted)
            return False
        self._accepted = self._stats.on_trial_since = None
        return accepted is not None

    def _time_left(self, fault: RequestError, now: float) -> float:
        """For how much longer a failure of this kind is retried."""
        if self._config.retry_forever and self._stats.synced:
            return math.inf
        if not fault.permanent:
            self._doubt_refusals, self._refused_since = True, None
            if self._stats.reached or self._config.give_up is not None:
                return math.inf
            return self._first_failure + _NEVER_REACHED_GRACE - now
        if not self._doubt_refusals:
            return math.inf if fault.code == 401 and self.failures == 1 else 0.0
        if self._refused_since is None:
            self._refused_since = now
        return self._refused_since + _REFUSAL_GRACE - now

    def _backoff(self, state: RetryCallState) -> float:
        if self._config.backoff is not None:
            return self._config.backoff(state)
        if state.attempt_number == 1:
            return 0.0
        ceiling = min(0.1 * 2.0 ** min(state.attempt_number, 10), _MAX_BACKOFF)
        return self._rng.uniform(ceiling / 2, ceiling)

    def _report(self, fault: RequestError, now: float) -> None:
        name = self._config.name
        if self._outage is None:
            self._outage = self._logged = now
            logger.warning("%s failed and will be retried: %s", name, fault.describe())
            self._config.on_outage(fault.error)
        elif now - self._logged >= _REMINDER:
            self._logged, lasted = now, now - self._outage
            logger.warning("%s is still failing after %.0f s: %s", name, lasted, fault.describe())
            self._config.on_outage(fault.error)

    def _recovered(self, now: float) -> None:
        self._stats.contact = now
        if self._outage is not None:
            logger.info("%s recovered after %.1f s", self._config.name, now - self._outage)
            self._outage = None
            self._config.on_outage(None)


def _release_frames(error: Exception | None) -> None:
    """They refer back to the error, and would hold a dead connection until a full collection."""
    for cause in causes_of(error):
        if cause is sys.exc_info()[1]:
            return  # The caller's own, in whose handler the loop runs.
        cause.__traceback__ = None


def retry_state(attempt: int, start: float, now: float, error: Exception) -> RetryCallState:
    """What a tenacity strategy expects to be shown, on our clock."""
    state = RetryCallState(None, None, (), {})  # type: ignore[arg-type]
    state.set_exception((type(error), error, error.__traceback__))
    state.attempt_number, state.start_time, state.outcome_timestamp = attempt, start, now
    return state
