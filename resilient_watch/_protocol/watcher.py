"""The state machine of a watch: list or watch, from where, and what has changed.

Each attempt goes through the same stages, and skips those that it does not need:

    probe      after a failure or a long absence: has the server still reached our position?
    baseline   for a version from the caller: fill the cache, quietly
    list       if the cache is adrift: read every page, then yield the difference
    watch      from the position; or from nothing, for a role that may not list

Invariants:

- The machine never moves the position or the cache past what the caller was told. It yields a
  `Change`, and the driver commits it before asking for the next step.
- The position is a list's version or a live event's, never that of an object in a listing.
- Nothing is inferred from a listing until it is known to be complete.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Collection
from typing import Any

from .._cache.cache import ADDED, BOOKMARK, DELETED, MODIFIED, SYNCED, Cache, Change
from .._cache.compression import Entry
from .config import Config
from .entries import PARTIAL, key_of, name_kind
from .errors import RequestError, dig
from .frames import Head, Lines, dumps, loads, parse_event
from .lister import TRIES, Lister, Listing, OtherQuery
from .retry_policy import logger
from .status import PROOF_SECONDS, Stats
from .steps import Steps, YieldPoint

_LONGEST_WATCH = 600
_BREATH = 2000  # Objects compared between two `YieldPoint` steps.


class Watcher(Lister):
    def __init__(
        self,
        config: Config,
        cache: Cache,
        stats: Stats,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        """`cache` is new, or a copy of the one that an earlier stream left."""
        super().__init__(config, cache, stats, clock, rng)
        self._empty_closes: deque[str | None] = deque(maxlen=TRIES)  # The position of each.
        self._opening_seconds = 0
        self._baseline_error: RequestError | None = None
        self._unannounced: set[str] = set()  # Cached by an earlier stream, and due as ADDED.
        self._replaying = config.version is None  # Additions are expected, not inferred.
        self._baseline_wanted = False
        if config.version is None and config.initial_events is not False:
            self._unannounced = set(cache.objects)
            # With no position there is no probe, so equal versions are not taken on trust.
            cache.position, cache.adrift, cache.restored = None, True, bool(cache.objects)
        elif config.version is None or config.version != cache.position:
            self._start_afresh()

    def commit(self, change: Change) -> None:
        """Note that the caller is being handed `change`."""
        self.cache.commit(change)
        self.stats.count(change)

    def _start_afresh(self) -> None:
        config = self.config
        self.cache.restart(config.version)
        self._unannounced.clear()
        self._listing = Listing()
        if config.version is None:
            self._baseline_wanted = config.initial_events is False
        else:
            self._baseline_wanted = config.dedup

    def _attempt(self) -> Steps[None]:
        cache = self.cache
        cache.unsure |= self._was_away()
        try:
            if self._kind_wanted:
                yield from self._unless_refused(self._discover())
            if cache.unsure and cache.position and not self._listing.token:
                yield from self._unless_refused(self._probe(cache.position))
            if self._baseline_wanted:
                self._baseline_error = yield from self._unless_refused(self._baseline())
            if cache.adrift:
                yield from self._list()
                if not cache.adrift and self._was_away():
                    return
            yield from self._watch()
        except OtherQuery:
            self._start_afresh()
        except RequestError as fault:
            if fault.code != 410:
                cache.unsure = True
                raise
            self._lose_history()
            yield self.wait(self.retries.setback(self._clock()))

    def _was_away(self) -> bool:
        """Whether the caller has kept us so long that an outage could have passed unseen."""
        return self._clock() - self.cache.answered > self.stats.idle_timeout

    def _lose_history(self) -> None:
        self.cache.adrift = True
        self._baseline_wanted = False
        self._empty_closes.clear()

    # Requests that help, but that the watch can do without.

    def _unless_refused(self, steps: Steps[None]) -> Steps[RequestError | None]:
        try:
            yield from steps
        except RequestError as fault:
            keeps_failing = fault.code and not fault.retry_after and self.retries.failures >= TRIES
            if fault.future:
                self.cache.restored = True
                self._lose_history()
            elif fault.code in (0, 401) or not (
                fault.permanent or fault.code == 410 or keeps_failing
            ):
                raise
            self._listing = Listing()
            return fault.with_traceback(None)
        return None

    def _baseline(self) -> Steps[None]:
        """Fill the cache with what the caller is taken to know already."""
        cache = self.cache
        listing = yield from self._read_listing(cache.position)
        self._baseline_wanted = False
        if listing.version and cache.position in (None, listing.version):
            if cache.caching:
                cache.objects = listing.objects
            cache.complete, self._replaying = True, False
            yield Change(SYNCED, position=listing.version)

    # Listing.

    def _list(self) -> Steps[None]:
        try:
            listing = yield from self._read_listing(None)
        except RequestError as fault:
            if fault.code != 403:
                raise
            return  # The cache stays adrift, and the watch's opening events stand in.
        self.retries.failure = None
        self.stats.contact = self._clock()
        self._baseline_wanted = False

        cached = self.cache.objects
        changes: list[Change] = []
        yield from self._vanished(listing.objects, changes)
        for count, (key, entry) in enumerate(listing.objects.items(), 1):
            old = cached.get(key)
            if old is not entry or self._unannounced:
                changes += self._compare(key, entry, old)
            if not count % _BREATH:
                yield YieldPoint()
        version = listing.version
        del listing
        deletions = [change for change in changes if change.type == DELETED]
        changes = deletions + [change for change in changes if change.type != DELETED]
        if changes:
            changes[-1].position = version
        self._note_complete()
        for change in changes:
            change.listed = True
            yield change
        yield from self._end_listing(version)

    def _compare(self, key: str, entry: Entry, old: Entry | None) -> list[Change]:
        """The changes that bring the caller from `old` to a listed `entry`."""
        added = Change(ADDED, key, entry, inferred=not self._replaying)
        if old is None:
            return [added]
        if old.uid != entry.uid:
            return [Change(DELETED, key, old, old, inferred=True), added]
        if key in self._unannounced:
            return [added]
        return [] if old is entry else [Change(MODIFIED, key, entry, old, inferred=True)]

    def _vanished(self, present: Collection[str], changes: list[Change]) -> Steps[None]:
        for count, (key, old) in enumerate(self.cache.objects.items(), 1):
            if key not in present:
                changes.append(Change(DELETED, key, old, old, inferred=True))
            if not count % _BREATH:
                yield YieldPoint()

    def _note_complete(self) -> None:
        if self.config.version and self.config.dedup and not self.cache.complete:
            logger.warning(
                "%s lost its history before it had a baseline: current objects will arrive as "
                "ADDED, and deletions of objects that it never saw cannot be known",
                self.config.name,
            )
        self.cache.complete = True
        self.stats.relists += not self._replaying
        self._unannounced.clear()
        self._opening_seconds = 0

    def _end_listing(self, version: str | None) -> Steps[None]:
        first, self._replaying = self._replaying, False
        yield Change(SYNCED, position=version)
        if first and version and self.config.initial_events:
            api_version, kind = self.cache.kind or ("", "")
            annotations = {"k8s.io/initial-events-end": "true"}
            metadata = {"resourceVersion": version, "annotations": annotations}
            body = dumps({"kind": kind, "apiVersion": api_version, "metadata": metadata})
            yield Change(BOOKMARK, position=version, body=body)

    # Watching.

    def _watch(self) -> Steps[None]:
        cache, retries = self.cache, self.retries
        seen: set[str] | None = set() if cache.adrift else None
        seconds, patience = self._watch_times(opening=cache.adrift)
        params: dict[str, Any] = {"watch": True, "allow_watch_bookmarks": True}
        params["timeout_seconds"] = seconds = math.ceil(self.within_deadline(seconds, 1))
        if not cache.adrift:
            params["resource_version"] = cache.position
        try:
            self._note_answer((yield from self.request("watch", params, patience)))
        except RequestError as fault:
            # A malformed version is a 500 to a watch, and only the list said what is wrong.
            refused = self._baseline_error
            if refused and refused.code == 400 and fault.code == 500:
                raise refused from None
            raise
        accepted, empty = self._clock(), True
        self._baseline_wanted = self._kind_wanted = False
        self._baseline_error = None
        if seen is not None:
            self._opening_seconds = seconds
        elif not self.stats.synced:
            yield Change(SYNCED, position=cache.position)

        lines, parse = Lines(), None if self._maker.reshapes else self.config.parse
        data = b"\n"
        while data:
            data = yield from self.read_stream(patience)
            for line in lines.feed(data) if data else [lines.take_rest()]:
                if not line or line.isspace():
                    continue
                name, body, head, document = parse_event(line, parse)
                if head is None:
                    raise self._error_event(document)
                if seen is not None:
                    if name == ADDED:
                        yield from self._opening_event(body, head, seen)
                        empty = False
                        continue
                    yield from self._end_opening(seen)
                change = self._live(name, body, head, document)
                if change is None:
                    continue
                retries.proved(self._clock())
                empty = False
                old = change.old
                if old is not None and old.uid != head.metadata.uid:
                    yield Change(DELETED, change.key, old, old, inferred=True)
                    change.old = None
                yield change
                if seen is not None:
                    seen = None
                    yield from self._end_listing(change.position)

        now = self._clock()
        if now - accepted >= min(PROOF_SECONDS, seconds / 2) or (not empty and seen is None):
            retries.proved(now)
            self._empty_closes.clear()
            return
        # Some proxies answer an expired version in this way, for ever.
        cache.unsure = True
        self._empty_closes.append(cache.position)
        if self._empty_closes.count(cache.position) == TRIES:
            self._lose_history()
        yield self.wait(retries.setback(now))

    def _watch_times(self, opening: bool) -> tuple[int, float]:
        """When the server is to end the watch, and after how long a silence we will.

        We stop short of the limit, so that a dead watch is not just noticed but replaced in time.
        """
        limit = self.config.idle_timeout
        seconds = max(int(limit * self._rng.uniform(0.65, 0.8)), 1)
        if opening and self._opening_seconds:
            # The opening events of a large collection may need longer than any watch so far.
            longer = min(2 * self._opening_seconds, max(_LONGEST_WATCH, seconds))
            limit += max(longer - seconds, 0)
            seconds = longer
        self.stats.idle_timeout = limit
        return seconds, limit - self.config.idle_timeout / 10

    def _error_event(self, status: Any) -> RequestError:
        code = dig(status, "code")
        code = code if isinstance(code, int) and code else 500
        reason = f"{dig(status, 'reason')}: {dig(status, 'message')}"
        return RequestError(self.config.api_error(code, reason), code, status)

    def _live(self, name: str, body: bytes, head: Head, document: Any) -> Change | None:
        cache, maker = self.cache, self._maker
        version = head.metadata.resource_version or None
        if name == BOOKMARK:
            if head.kind == PARTIAL:
                name_kind(document := loads(body), cache.kind)
                body = dumps(document)
            return Change(BOOKMARK, position=version or cache.position, body=body)
        key = key_of(head)
        old = cache.objects.get(key)
        if old is not None and version and old.version == version and name != DELETED:
            return None  # A replay.
        if maker.reshapes:
            body = maker.shape(body, head, cache.kind)
        entry = maker.entry(body, head, len(cache.objects)) if cache.caching else None
        return Change(name, key, entry, old, version, body, document)

    # A watch without a version opens with every object. For a role that may not list, that is
    # the listing: complete only once something other than an addition follows it.

    def _opening_event(self, body: bytes, head: Head, seen: set[str]) -> Steps[None]:
        key = key_of(head)
        entry = self._listed_entry(key, body, head, len(seen))
        seen.add(key)
        self.stats.contact = self._clock()
        yield from self._compare(key, entry, self.cache.objects.get(key))
        self._unannounced.discard(key)

    def _end_opening(self, seen: set[str]) -> Steps[None]:
        changes: list[Change] = []
        yield from self._vanished(seen, changes)
        self._note_complete()
        yield from changes
