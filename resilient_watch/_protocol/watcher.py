"""The state machine of a watch: list or watch, from where, and what has changed.

Each `Phase` has one method, which returns the next phase. docs/architecture.md has the diagram.

Invariants:

- The watcher never moves the position or the objects past what the consumer was told. It yields a
  `Change`, and the consumer commits it before asking for the next step.
- The position is a list's version or a live event's, never that of an object in a listing.
- Nothing is inferred from a listing until it is known to be complete.
"""

import enum
import math
import random
from collections import deque
from collections.abc import Callable

from .._cache.cache import ADDED, SYNCED, Cache, Change, Listing, Needs, OtherQuery
from .._cache.versions import is_ordered
from .baseline import Baseline
from .config import Config
from .entries import EntryMaker
from .errors import ProtocolError, RequestError
from .frames import WatchEvent, parse_event
from .lister import Lister
from .live import LiveEvents
from .opening import Opening
from .retry_loop import Finished, RetryLoop
from .retry_policy import logger
from .status import Stats
from .steps import Overdue, Steps
from .syncer import Syncer, allowed_lag, passes_check
from .watch_request import SHORT_WATCH, WatchRequest

_TRIES = 3  # Of one approach, before another is taken.
_OUTAGE_SECONDS = 2.0  # No restore of etcd is quicker.
_LEAST_WATCH = 1.0  # Seconds.


class Phase(enum.Enum):
    DISCOVER = enum.auto()  # For metadata_only: learn the name of the kind.
    BASELINE = enum.auto()  # Fill the cache, quietly, as of the caller's starting point.
    LIST = enum.auto()  # Read every page, and deliver the difference from the cache.
    WATCH = enum.auto()  # Deliver each change after the position.
    PROBE = enum.auto()  # After a broken connection: is the server still at or past the position?
    CHECK = enum.auto()  # After an outage: take a listing, to compare the cache with.
    CATCH_UP = enum.auto()  # Watch briefly, until the cache can be compared with that listing.
    OPENING = enum.auto()  # For a role that may not list: a watch's opening events stand in.
    UNVERSIONED = enum.auto()  # Watch a server that gives no version to resume from.


_WATCHING = (Phase.WATCH, Phase.CATCH_UP, Phase.OPENING)


def new_cache(config: Config) -> Cache:
    if config.version is None and config.initial_events is not False:
        return Cache(config.dedup)
    return Cache.starting_at(config.version, config.dedup)


class Watcher:
    def __init__(
        self,
        config: Config,
        cache: Cache,
        stats: Stats,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        """`cache` is from `new_cache`, or is one that an earlier stream left."""
        self.config, self.cache, self.stats = config, cache, stats
        self.loop = RetryLoop(config, stats, clock, rng)
        self._clock = clock
        self.request = WatchRequest(self.loop, cache, rng)
        self._entries = EntryMaker(config, cache)
        self._lister = Lister(self.loop, cache, self._entries)
        self._live = LiveEvents(cache, self._entries)
        self._syncer = Syncer(config, cache, stats)
        self._baseline = Baseline(cache, self._lister)
        self._opening = Opening(cache, self._entries)
        self._parse = None if self._entries.reshapes else config.parse
        self._failed_positions: deque[str | None] = deque(maxlen=_TRIES)
        self.phase = self.first_phase()

    @property
    def failure(self) -> Exception | None:
        """Of the server or the connection, unless it has been overcome."""
        return self.loop.policy.failure

    @property
    def in_good_health(self) -> bool:
        """Whether the consumer was up to date a moment ago."""
        is_current = self.phase in (Phase.WATCH, Phase.OPENING, Phase.UNVERSIONED)
        return is_current and self.request.in_good_health

    def run(self) -> Steps[None]:
        return self.loop.run(self.attempt)

    def commit(self, change: Change) -> None:
        """Note that the consumer is being handed `change`."""
        self.cache.commit(change)
        self.stats.count(change)

    # Transitions.

    def attempt(self) -> Steps[None]:
        """Run the present phase."""
        delivers_nothing = self.phase in (Phase.BASELINE, Phase.CHECK)
        try:
            self.phase = yield from _METHODS[self.phase](self)
            if delivers_nothing and not self.loop.streamed:
                # A slow list must not use up all of `timeout_seconds` before the first watch.
                seconds = min(self.config.lifetime or 0.0, _LEAST_WATCH)
                self.loop.deadline = max(self.loop.deadline, self._clock() + seconds)
        except OtherQuery:
            self.cache.become(new_cache(self.config))
            self.phase = self.first_phase()
        except RequestError as failure:
            if not (failure.token_expired or (failure.code == 410 and self.phase in _WATCHING)):
                self._note_failure(failure)
                raise
            yield from self._expired(failure)
        except (Finished, GeneratorExit):
            if self.loop.broke_late:  # For the stream that goes on from this one.
                self.cache.require(Needs.PROBE)
            if self.request.is_open:
                self._baseline.confirm()
            raise
        except Exception as error:  # It is retried only with `retry_forever`.
            self._note_failure(RequestError(error))
            raise

    def first_phase(self) -> Phase:
        self.request.close()
        if self.config.metadata_only and self.config.private and self.cache.kind is None:
            return Phase.DISCOVER
        return self._next_phase()

    def _next_phase(self) -> Phase:
        """The phase that gives the cache what it needs. It has the same name as that need."""
        if self._absence() > self.config.idle_timeout:  # As after a slow loop body.
            self.cache.require(Needs.CHECK)
        if self.cache.needs is Needs.NOTHING:
            return self._watching()
        return Phase[self.cache.needs.name]

    def _watching(self) -> Phase:
        return Phase.WATCH if self.cache.check is None else Phase.CATCH_UP

    def _absence(self) -> float:
        """For how long the server could have been down without our knowing."""
        return self._clock() - self.cache.attended

    def _note_failure(self, failure: RequestError) -> None:
        cache = self.cache
        if self.request.is_open:
            self._baseline.confirm()
        self.request.close()
        if self.phase is Phase.PROBE:
            cache.require(Needs.CHECK)  # The first retry has failed too.
        elif 400 <= failure.code < 500 and self._absence() < _OUTAGE_SECONDS:
            cache.attended = self._clock()  # A server that refuses or throttles is up.
        else:
            cache.require(Needs.PROBE)
        if self.phase is not Phase.DISCOVER:
            self.phase = self._next_phase()

    def _expired(self, failure: RequestError) -> Steps[None]:
        """A 410: of a watch's position, or of a list's continue token."""
        if self.phase in _WATCHING:
            self._lose_history(failure)
        self.phase = self._next_phase()
        yield from self.request.finish()
        yield self.loop.wait(self.loop.policy.pause_before_restart(self._clock(), failure.error))

    def _lose_history(self, failure: RequestError | None = None) -> None:
        """No watch can bring what the cache lacks, so the next phase is LIST."""
        cache, config = self.cache, self.config
        has_baseline = self._baseline.withdraw_if_unconfirmed()
        if cache.needs is not Needs.NOTHING:
            cache.check = None  # The server may have been restored since that listing.
        cache.needs = Needs.LIST
        self._failed_positions.clear()
        if has_baseline or not config.version:
            return
        if failure is not None and config.on_error is not None:
            self.loop.policy.failure = failure.error
            config.on_error(failure.error)
            self.loop.policy.failure = None
        if config.dedup:
            logger.warning(
                "%s lost its history before it had a baseline: current objects will arrive as "
                "ADDED, and deletions of objects that it never saw cannot be known",
                config.name,
            )

    def _count_failed_position(self) -> None:
        """After three errors or empty answers at one position, only a listing gets past it."""
        self._failed_positions.append(self.cache.position)
        if self._failed_positions.count(self.cache.position) == _TRIES:
            self._lose_history()

    def _can_do_without(self, failure: RequestError) -> bool:
        """A list that the watch does not depend on has failed. Whether to go on without it."""
        if failure.code in (0, 401, 502, 503):  # A watch would fare no better.
            return self._lister.is_hopeless
        tries = self.loop.policy.failures + self.loop.policy.restarts
        return failure.permanent or (tries >= _TRIES and not failure.retry_after)

    # The phases that list.

    def _discover(self) -> Steps[Phase]:
        try:
            yield from self._lister.discover_kind()
        except RequestError as failure:
            if not self._can_do_without(failure):
                raise
        return self._next_phase()

    def _read_baseline(self) -> Steps[Phase]:
        try:
            listing = yield from self._baseline.read()
        except RequestError as failure:
            if not self._can_do_without(failure):
                raise
            self._baseline.skip(failure)
            return self._next_phase()
        self._baseline.adopt(listing)
        if self.cache.complete:
            yield Change(SYNCED, position=listing.version)
        elif self.cache.is_ahead_of(listing.version):
            self._lose_history()
        return self._phase_after(listing)

    def _list(self) -> Steps[Phase]:
        cache = self.cache
        listing, cache.check = cache.check, None
        try:
            if listing is None:
                listing = yield from self._lister.read()
        except RequestError as failure:
            if failure.code != 403 and not self._lister.is_hopeless:
                raise
            if not self.loop.streamed:  # So that a deadline before the first watch is no clean end.
                self.loop.policy.failure = failure.error
            return Phase.OPENING
        self.loop.policy.failure, self.stats.contact = None, self._clock()
        self._opening.end()
        yield from self._syncer.deliver(listing)
        return self._phase_after(listing)

    def _phase_after(self, listing: Listing) -> Phase:
        if self.cache.safe_position is None and listing.version is None:
            return Phase.UNVERSIONED
        phase = self._next_phase()
        if listing.spans_outage:
            self.cache.require(Needs.CHECK)  # At the next renewal.
        return phase

    def _probe(self) -> Steps[Phase]:
        cache, attended = self.cache, self.cache.attended
        # One outage costs one listing, even if watches keep failing after it.
        already_checked = cache.check is not None and self.loop.policy.failures > 1
        check_at = math.inf if already_checked else attended + _OUTAGE_SECONDS
        version = None
        try:
            version = yield from self._lister.read_version(max_wait=check_at - self._clock())
        except Overdue:
            pass  # The check will tell as much.
        except RequestError as failure:
            if failure.code != 403 or cache.has_listed:
                raise
        if cache.is_ahead_of(version):
            self._lose_history()
        else:
            cache.needs = Needs.CHECK if self._clock() >= check_at else Needs.NOTHING
        return self._next_phase()

    def _check(self) -> Steps[Phase]:
        cache = self.cache
        has_objects = cache.keeps_objects and (cache.complete or cache.check is not None)
        if not (has_objects and is_ordered(cache.position)):
            return (yield from self._check_version())
        try:
            listing = yield from self._lister.read()
        except RequestError as failure:
            if not self._can_do_without(failure):
                raise
            if failure.code == 403 and not cache.has_listed:
                return Phase.CATCH_UP
            return self._watching()  # The check is tried again at the next renewal.
        cache.needs, cache.check, cache.check_seconds = Needs.NOTHING, listing, 0.0
        if not is_ordered(listing.version) or cache.is_ahead_of(listing.version):
            self._lose_history()
        return self._phase_after(listing)

    def _check_version(self) -> Steps[Phase]:
        """With no objects to compare, the server's version is all that can be checked."""
        version = None
        try:
            version = yield from self._lister.read_version()
        except RequestError as failure:
            if not self._can_do_without(failure):
                raise
        self.cache.needs = Needs.NOTHING
        if self.cache.is_ahead_of(version):
            self._lose_history()
        return self._next_phase()

    # The phases that watch.

    def _watch(self) -> Steps[Phase]:
        if not self.request.is_open:
            yield from self._open(self.cache.position, self.request.usual_seconds())
        yield from self._follow()
        return self._next_phase()

    def _catch_up(self) -> Steps[Phase]:
        cache, request = self.cache, self.request
        if cache.check is None:  # The role may not list, so it catches up and then opens anew.
            yield from self._open(cache.position, SHORT_WATCH)
            if (yield from self._follow()):
                cache.require(Needs.LIST)
            return self._next_phase()
        changes = yield from self._syncer.difference(cache.check)
        if cache.check_seconds >= allowed_lag(cache, changes):
            yield from self._syncer.end_check()
            return self._next_phase()
        yield from self._open(cache.position, SHORT_WATCH if changes else request.usual_seconds())
        try:
            yield from self._follow()
        except Finished:  # The next `stream()` goes on waiting.
            cache.check_seconds += request.seconds_open
            raise
        cache.check_seconds += request.seconds_open
        return self._next_phase()

    def _read_opening(self) -> Steps[Phase]:
        request, opening = self.request, self._opening
        yield from self._open(None, request.longer_than(opening.seconds))
        opening.begin(request.seconds)
        while (yield from request.read()):
            event = self._next_event()
            if event.type != ADDED:
                return (yield from self._end_opening(event))
            self.stats.contact = self._clock()
            yield from opening.changes(event, request.is_prompt)
        yield from self._closed(brought_news=False)
        return self._next_phase()

    def _end_opening(self, event: WatchEvent) -> Steps[Phase]:
        cache, is_first = self.cache, self.cache.replay is not None
        self.loop.policy.proved(self._clock())
        deletions = yield from self._syncer.vanished(self._opening.seen)
        self._opening.end()
        if deletions and not self._opening.proves_absence(event):
            yield from self._live.without_position(event)
            return Phase.UNVERSIONED
        yield from deletions
        cache.complete = True
        self.stats.relists += not is_first
        yield from self._live.changes(event)
        yield from self._syncer.end(cache.safe_position, self.request.sent, is_first)
        yield from self._follow(brought_news=True)
        return self._next_phase()

    def _watch_unversioned(self) -> Steps[Phase]:
        """Its events give no position, so each such watch is followed by a new listing."""
        if not self.request.is_open:
            yield from self._open(None, self.request.usual_seconds())
        brought_news = False
        while (yield from self.request.read()):
            for change in self._live.without_position(self._next_event()):
                brought_news = True
                self.loop.policy.proved(self._clock())
                yield change
        yield from self._closed(brought_news)
        return self._next_phase()

    # What the phases that watch have in common.

    def _open(self, version: str | None, seconds: int) -> Steps[None]:
        self._lister.forget()
        if version is None:
            self.cache.deleting = None
        try:
            yield from self.request.open(version, seconds)
        except RequestError as failure:
            raise self._baseline.explain(failure) from None
        if version is not None and not self.stats.synced:
            yield Change(SYNCED, position=version)

    def _follow(self, brought_news: bool = False) -> Steps[bool]:
        """Deliver the open watch's events until it ends. Returns whether it worked."""
        cache, request, policy = self.cache, self.request, self.loop.policy
        while request.lines or (yield from request.read()):
            event = self._next_event()
            if cache.check is not None and passes_check(cache.check, event):
                yield from self._syncer.end_check()
            for change in self._live.changes(event):
                if not brought_news:
                    brought_news = True
                    self._baseline.confirm()
                policy.proved(self._clock())
                yield change
        return (yield from self._closed(brought_news))

    def _next_event(self) -> WatchEvent:
        event = parse_event(self.request.lines.popleft(), self._parse)
        if event.type != "ERROR":
            return event
        failure = self.request.error(event.document)
        if failure.code != 410:
            self._count_failed_position()
        raise failure

    def _closed(self, brought_news: bool) -> Steps[bool]:
        """The server has ended the watch. Returns whether it worked."""
        policy, now = self.loop.policy, self._clock()
        if brought_news or self.request.lasted:
            policy.proved(now)
            self._failed_positions.clear()
            self._baseline.confirm()
            return True
        # Some proxies answer an expired version in this way, for ever.
        self._count_failed_position()
        self.cache.require(Needs.PROBE)
        yield self.loop.wait(
            policy.pause_before_restart(now, ProtocolError("the watch ended at once"))
        )
        return False


_METHODS: dict[Phase, Callable[[Watcher], Steps[Phase]]] = {
    Phase.DISCOVER: Watcher._discover,
    Phase.BASELINE: Watcher._read_baseline,
    Phase.LIST: Watcher._list,
    Phase.WATCH: Watcher._watch,
    Phase.PROBE: Watcher._probe,
    Phase.CHECK: Watcher._check,
    Phase.CATCH_UP: Watcher._catch_up,
    Phase.OPENING: Watcher._read_opening,
    Phase.UNVERSIONED: Watcher._watch_unversioned,
}
