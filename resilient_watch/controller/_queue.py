"""The work queue: which key is called next, and when. It does no I/O and takes no lock.

    add -> READY or BACKGROUND -> RUNNING -> WAITING -+-> (forgotten)
              ^                      ^                +-> DELAYED ------> READY
              |                      +-- RETRY <------+-- BACKING_OFF
              +---------- a change -------------------+-> PARKED

Invariants:

- A key is in one phase at a time, so it never runs twice at once.
- A key that is added while it is RUNNING or WAITING is added again when that ends.
- Nothing is kept for a key whose last call succeeded and asked for no other.
"""

import dataclasses
import enum
import heapq
import math
import random
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable

from .._protocol.config import Backoff
from .._protocol.retry_policy import retry_state
from ._callbacks import log_failure

Clock = Callable[[], float]
# The writes that could have made a change. It is the key's own change if its call made one of them.
Cause = tuple[Hashable, ...]

_FIRST_BACKOFF, _MAX_BACKOFF = 0.1, 300.0
_RETRY_RATE, _RETRY_BURST = 10.0, 100.0
_MAX_OVERTAKEN = 4  # How often in a row a lane is passed over before it has its turn.
_MAX_DEFERRED = 10_000  # Causes kept for one call. Any further change counts as someone else's.


class Trigger(enum.Enum):
    """Why a key is added."""

    LISTING = enum.auto()  # The first listing, or a resync.
    STATUS = enum.auto()  # A change to nothing but its object's status.
    CHANGE = enum.auto()
    NEW_OBJECT = enum.auto()  # Its object was added or deleted, so past failures are forgotten.


class Phase(enum.IntEnum):  # A plain enum is slow to hash.
    READY = enum.auto()
    RETRY = enum.auto()  # Its backoff is over, and it waits for the rate limit.
    BACKGROUND = enum.auto()  # Ready, but only for a listing or a resync.
    RUNNING = enum.auto()
    WAITING = enum.auto()  # Its call has ended, and the informers have yet to show its writes.
    DELAYED = enum.auto()
    BACKING_OFF = enum.auto()
    PARKED = enum.auto()  # After a permanent error.


_FAILED = (Phase.BACKING_OFF, Phase.RETRY, Phase.PARKED)
_CHANGES = (Trigger.CHANGE, Trigger.NEW_OBJECT)


@dataclasses.dataclass(slots=True)
class _Call:
    """A key's latest call."""

    earlier_writes: set[Hashable]  # Those of the call before, whose changes may still be arriving.
    writes: set[Hashable] = dataclasses.field(default_factory=set)
    deferred: dict[tuple[Trigger, Cause], None] = dataclasses.field(default_factory=dict)
    outcome: Phase | None = None  # What follows WAITING. None if the key is then forgotten.

    def made(self, cause: Cause) -> bool:
        return not (self.writes.isdisjoint(cause) and self.earlier_writes.isdisjoint(cause))


@dataclasses.dataclass(slots=True)
class _Item:
    phase: Phase
    due: float = math.inf
    failures: int = 0  # In a row.
    failing_since: float = 0.0
    call: _Call | None = None


class RetryLimiter:
    """A token bucket for all of a controller's retries."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._full_at = -math.inf

    @property
    def tokens(self) -> int:
        missing = max(self._full_at - self._clock(), 0) * _RETRY_RATE
        return math.floor(_RETRY_BURST - missing + 1e-6)

    @property
    def next_token_at(self) -> float:
        return self._full_at - (_RETRY_BURST - 1) / _RETRY_RATE

    def spend(self) -> None:
        self._full_at = max(self._full_at, self._clock()) + 1 / _RETRY_RATE


class WorkQueue:
    """`take` a key, end its call with `done`, `failed` or `park`, and then `release` it."""

    def __init__(
        self,
        clock: Clock,
        rng: random.Random,
        backoff: Backoff | None = None,
        limiter: RetryLimiter | None = None,
    ) -> None:
        self._clock, self._rng, self._backoff = clock, rng, backoff
        self.limiter = limiter or RetryLimiter(clock)
        self._items: dict[str, _Item] = {}
        self._lanes: dict[Phase, OrderedDict[str, None]] = {
            lane: OrderedDict() for lane in (Phase.READY, Phase.RETRY, Phase.BACKGROUND)
        }
        self._overtaken = dict.fromkeys(self._lanes, 0)
        self._timers: list[tuple[float, str]] = []  # A heap. It may hold timers that were replaced.
        self._vanished: list[str] = []
        self._busy = 0  # Keys that are RUNNING or WAITING.

    def __len__(self) -> int:
        """How many keys wait for nothing but a worker."""
        ready, retries, background = map(len, self._lanes.values())
        return ready + background + (retries and min(retries, self.limiter.tokens))

    @property
    def idle(self) -> bool:
        self._fire_timers()
        return not self._busy and not len(self)

    def add(self, key: str, trigger: Trigger = Trigger.CHANGE, cause: Cause = ()) -> None:
        lane = Phase.BACKGROUND if trigger is Trigger.LISTING else Phase.READY
        if (item := self._items.get(key)) is None:
            self._items[key] = _Item(lane)
            self._lanes[lane][key] = None
            return
        call = item.call
        if call and item.phase in (Phase.RUNNING, Phase.WAITING):
            # A change can arrive before the answer to the write that made it, so judge it later.
            call.deferred[trigger, cause if len(call.deferred) < _MAX_DEFERRED else ()] = None
            return
        if call and item.phase in _FAILED and (trigger not in _CHANGES or call.made(cause)):
            return
        if trigger is Trigger.NEW_OBJECT:
            item.failures = 0
        if item.phase not in (Phase.READY, lane):
            self._move(key, item, lane)

    def take(self) -> str | None:
        """The next key to call. If None, ask again after an `add`, a `release` or `timeout`."""
        self._fire_timers()
        if (lane := self._next_lane()) is None:
            return None
        if lane is Phase.RETRY:
            self.limiter.spend()
        self.begin(key := next(iter(self._lanes[lane])))
        return key

    def begin(self, key: str) -> None:
        """Take this very key, which must not be RUNNING or WAITING."""
        item = self._items.setdefault(key, _Item(Phase.RUNNING))
        self._move(key, item, Phase.RUNNING)
        item.call = _Call(item.call.writes if item.call else set())
        self._busy += 1

    def timeout(self) -> float | None:
        """The seconds until time alone could give `take` a key."""
        due = self._timers[0][0] if self._timers else math.inf
        if self._lanes[Phase.RETRY]:
            due = min(due, self.limiter.next_token_at)
        return None if due == math.inf else max(due - self._clock(), 0.0)

    def wrote(self, key: str, writes: Iterable[Hashable]) -> None:
        """The running call made these writes, which a `Cause` may name."""
        self._call_of(key).writes.update(writes)

    def done(self, key: str, again_in: float | None) -> None:
        self._items[key].failures = 0
        if again_in is None:
            self._end_call(key, None, math.inf)
        else:
            self._end_call(key, Phase.DELAYED, again_in)

    def failed(self, key: str, error: Exception) -> float:
        """Returns the seconds until the key is tried again."""
        item = self._items[key]
        if not item.failures:
            item.failing_since = self._clock()
        item.failures += 1
        seconds = self._backoff_of(item, error)
        self._end_call(key, Phase.BACKING_OFF, seconds)
        return seconds

    def park(self, key: str) -> None:
        self._items[key].failures = 0
        self._end_call(key, Phase.PARKED, math.inf)

    def release(self, key: str) -> None:
        """The informers show the key's writes. It does nothing unless the key is WAITING."""
        item = self._items.get(key)
        if item is None or item.phase is not Phase.WAITING:
            return
        call = self._call_of(key)
        self._busy -= 1
        if call.outcome is None:
            del self._items[key]
        else:
            item.phase = call.outcome
            self._set_timer(key, item)
        if call.outcome not in _FAILED:
            item.call = None
        deferred, call.deferred = call.deferred, {}
        for trigger, cause in deferred:
            self.add(key, trigger, cause)

    def failing_for(self, key: str) -> float:
        """The seconds since the first of the key's failures in a row."""
        item = self._items[key]
        return self._clock() - item.failing_since if item.failures else 0.0

    def sweep(self, keep: Callable[[str], bool]) -> None:
        """Forget the keys that fail `keep` at two sweeps in a row. Only before the first call."""
        for key in self._vanished:
            if not keep(key):
                del self._lanes[self._items.pop(key).phase][key]
        self._vanished = [key for key in self._items if not keep(key)]

    def _call_of(self, key: str) -> _Call:
        call = self._items[key].call
        assert call is not None
        return call

    def _end_call(self, key: str, outcome: Phase | None, seconds: float) -> None:
        item = self._items[key]
        item.phase, item.due = Phase.WAITING, self._clock() + seconds
        self._call_of(key).outcome = outcome

    def _move(self, key: str, item: _Item, phase: Phase) -> None:
        if item.phase in self._lanes:
            del self._lanes[item.phase][key]
        if phase in self._lanes:
            self._lanes[phase][key] = None
        item.phase, item.due = phase, math.inf

    def _next_lane(self) -> Phase | None:
        """The first lane that has a key, unless a later one has been passed over too often."""
        lanes = [
            lane
            for lane, keys in self._lanes.items()
            if keys and (lane is not Phase.RETRY or self.limiter.tokens > 0)
        ]
        if not lanes:
            return None
        starved = (lane for lane in lanes if self._overtaken[lane] >= _MAX_OVERTAKEN)
        chosen = next(starved, lanes[0])
        for lane in lanes:
            self._overtaken[lane] += 1
        self._overtaken[chosen] = 0
        return chosen

    def _backoff_of(self, item: _Item, error: Exception) -> float:
        if self._backoff is not None:
            try:
                state = retry_state(item.failures, item.failing_since, self._clock(), error)
                return max(0.0, float(self._backoff(state)))
            except Exception as failure:
                log_failure(failure, "backoff failed, so the default applies")
        ceiling = min(_FIRST_BACKOFF * 2.0 ** min(item.failures - 1, 20), _MAX_BACKOFF)
        return ceiling * self._rng.uniform(0.8, 1)

    def _set_timer(self, key: str, item: _Item) -> None:
        if len(self._timers) > 2 * len(self._items) + 64:
            self._timers = sorted(filter(self._is_current, set(self._timers)))
        if item.due < math.inf:
            heapq.heappush(self._timers, (item.due, key))

    def _is_current(self, timer: tuple[float, str]) -> bool:
        item = self._items.get(timer[1])
        return item is not None and item.due == timer[0] and item.phase is not Phase.WAITING

    def _fire_timers(self) -> None:
        while self._timers and self._timers[0][0] <= self._clock():
            _, key = timer = heapq.heappop(self._timers)
            if self._is_current(timer):
                item = self._items[key]
                self._move(key, item, Phase.READY if item.phase is Phase.DELAYED else Phase.RETRY)
