"""The state machine of a watch: list or watch, from where, and what has changed.

Each attempt goes through the same stages, and skips those that it does not need:

    probe      after a failure or a long absence: has the server still reached our position?
    baseline   for a version from the caller: fill the cache, quietly
    list       if the cursor is adrift: read every page, then yield the difference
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

from .cursor import ADDED, BOOKMARK, DELETED, MODIFIED, SYNCED, Change, Cursor
from .entries import PARTIAL, key_of, name_kind
from .faults import Fault, dig
from .frames import Head, Lines, dumps, loads, parse_event
from .lists import TRIES, Lister, Listing, OtherQuery
from .packing import Entry
from .plan import Plan
from .retries import logger
from .status import PROOF_SECONDS, Vitals
from .steps import Breathe, Steps

_LONGEST_WATCH = 600
_BREATH = 2000  # Objects compared between two `Breathe` steps.


class WatchMachine(Lister):
    def __init__(
        self,
        plan: Plan,
        cursor: Cursor,
        vitals: Vitals,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        """`cursor` is new, or a copy of the one that an earlier stream left."""
        super().__init__(plan, cursor, vitals, clock, rng)
        self._empty_closes: deque[str | None] = deque(maxlen=TRIES)  # The position of each.
        self._opening_seconds = 0
        self._baseline_error: Fault | None = None
        self._unannounced: set[str] = set()  # Cached by an earlier stream, and due as ADDED.
        self._replaying = plan.version is None  # Additions are expected, not inferred.
        self._baseline_wanted = False
        if plan.version is None and plan.initial_events is not False:
            self._unannounced = set(cursor.objects)
            # With no position there is no probe, so equal versions are not taken on trust.
            cursor.position, cursor.adrift, cursor.restored = None, True, bool(cursor.objects)
        elif plan.version is None or plan.version != cursor.position:
            self._start_afresh()

    def commit(self, change: Change) -> None:
        """Note that the caller is being handed `change`."""
        self.cursor.commit(change)
        self.vitals.count(change)

    def _start_afresh(self) -> None:
        plan = self.plan
        self.cursor.restart(plan.version)
        self._unannounced.clear()
        self._listing = Listing()
        if plan.version is None:
            self._baseline_wanted = plan.initial_events is False
        else:
            self._baseline_wanted = plan.options.dedup

    def _attempt(self) -> Steps[None]:
        cursor = self.cursor
        cursor.unsure |= self._was_away()
        try:
            if self._kind_wanted:
                yield from self._unless_refused(self._discover())
            if cursor.unsure and cursor.position and not self._listing.token:
                yield from self._unless_refused(self._probe(cursor.position))
            if self._baseline_wanted:
                self._baseline_error = yield from self._unless_refused(self._baseline())
            if cursor.adrift:
                yield from self._list()
                if not cursor.adrift and self._was_away():
                    return
            yield from self._watch()
        except OtherQuery:
            self._start_afresh()
        except Fault as fault:
            if fault.code != 410:
                cursor.unsure = True
                raise
            self._lose_history()
            yield self._wait(self.retries.setback(self._clock()))

    def _was_away(self) -> bool:
        """Whether the caller has kept us so long that an outage could have passed unseen."""
        return self._clock() - self.cursor.answered > self.vitals.silence

    def _lose_history(self) -> None:
        self.cursor.adrift = True
        self._baseline_wanted = False
        self._empty_closes.clear()

    # Requests that help, but that the watch can do without.

    def _unless_refused(self, steps: Steps[None]) -> Steps[Fault | None]:
        try:
            yield from steps
        except Fault as fault:
            keeps_failing = fault.code and not fault.retry_after and self.retries.failures >= TRIES
            if fault.future:
                self.cursor.restored = True
                self._lose_history()
            elif fault.code in (0, 401) or not (
                fault.refusal or fault.code == 410 or keeps_failing
            ):
                raise
            self._listing = Listing()
            return fault.with_traceback(None)
        return None

    def _baseline(self) -> Steps[None]:
        """Fill the cache with what the caller is taken to know already."""
        cursor = self.cursor
        listing = yield from self._read_listing(cursor.position)
        self._baseline_wanted = False
        if listing.version and cursor.position in (None, listing.version):
            if cursor.caching:
                cursor.objects = listing.objects
            cursor.complete, self._replaying = True, False
            yield Change(SYNCED, position=listing.version)

    # Listing.

    def _list(self) -> Steps[None]:
        try:
            listing = yield from self._read_listing(None)
        except Fault as fault:
            if fault.code != 403:
                raise
            return  # The cursor stays adrift, and the watch's opening events stand in.
        self.retries.failure = None
        self.vitals.contact = self._clock()
        self._baseline_wanted = False

        cached = self.cursor.objects
        changes: list[Change] = []
        yield from self._vanished(listing.objects, changes)
        for count, (key, entry) in enumerate(listing.objects.items(), 1):
            old = cached.get(key)
            if old is not entry or self._unannounced:
                changes += self._compare(key, entry, old)
            if not count % _BREATH:
                yield Breathe()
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
        for count, (key, old) in enumerate(self.cursor.objects.items(), 1):
            if key not in present:
                changes.append(Change(DELETED, key, old, old, inferred=True))
            if not count % _BREATH:
                yield Breathe()

    def _note_complete(self) -> None:
        if self.plan.version and self.plan.options.dedup and not self.cursor.complete:
            logger.warning(
                "%s lost its history before it had a baseline: current objects will arrive as "
                "ADDED, and deletions of objects that it never saw cannot be known",
                self.plan.name,
            )
        self.cursor.complete = True
        self.vitals.relists += not self._replaying
        self._unannounced.clear()
        self._opening_seconds = 0

    def _end_listing(self, version: str | None) -> Steps[None]:
        first, self._replaying = self._replaying, False
        yield Change(SYNCED, position=version)
        if first and version and self.plan.initial_events:
            api_version, kind = self.cursor.kind or ("", "")
            annotations = {"k8s.io/initial-events-end": "true"}
            metadata = {"resourceVersion": version, "annotations": annotations}
            body = dumps({"kind": kind, "apiVersion": api_version, "metadata": metadata})
            yield Change(BOOKMARK, position=version, body=body)

    # Watching.

    def _watch(self) -> Steps[None]:
        cursor, retries = self.cursor, self.retries
        seen: set[str] | None = set() if cursor.adrift else None
        seconds, patience = self._watch_times(opening=cursor.adrift)
        params: dict[str, Any] = {"watch": True, "allow_watch_bookmarks": True}
        params["timeout_seconds"] = seconds = math.ceil(self._within_deadline(seconds, 1))
        if not cursor.adrift:
            params["resource_version"] = cursor.position
        try:
            self._note_answer((yield from self._request("watch", params, patience)))
        except Fault as fault:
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
        elif not self.vitals.synced:
            yield Change(SYNCED, position=cursor.position)

        lines, parse = Lines(), None if self._maker.reshapes else self.plan.parse
        data = b"\n"
        while data:
            data = yield from self._read_stream(patience)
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
        cursor.unsure = True
        self._empty_closes.append(cursor.position)
        if self._empty_closes.count(cursor.position) == TRIES:
            self._lose_history()
        yield self._wait(retries.setback(now))

    def _watch_times(self, opening: bool) -> tuple[int, float]:
        """When the server is to end the watch, and after how long a silence we will.

        We stop short of the limit, so that a dead watch is not just noticed but replaced in time.
        """
        limit = self.plan.silence
        seconds = max(int(limit * self._rng.uniform(0.65, 0.8)), 1)
        if opening and self._opening_seconds:
            # The opening events of a large collection may need longer than any watch so far.
            longer = min(2 * self._opening_seconds, max(_LONGEST_WATCH, seconds))
            limit += max(longer - seconds, 0)
            seconds = longer
        self.vitals.silence = limit
        return seconds, limit - self.plan.silence / 10

    def _error_event(self, status: Any) -> Fault:
        code = dig(status, "code")
        code = code if isinstance(code, int) and code else 500
        reason = f"{dig(status, 'reason')}: {dig(status, 'message')}"
        return Fault(self.plan.api_error(code, reason), code, status)

    def _live(self, name: str, body: bytes, head: Head, document: Any) -> Change | None:
        cursor, maker = self.cursor, self._maker
        version = head.metadata.resource_version or None
        if name == BOOKMARK:
            if head.kind == PARTIAL:
                name_kind(document := loads(body), cursor.kind)
                body = dumps(document)
            return Change(BOOKMARK, position=version or cursor.position, body=body)
        key = key_of(head)
        old = cursor.objects.get(key)
        if old is not None and version and old.version == version and name != DELETED:
            return None  # A replay.
        if maker.reshapes:
            body = maker.shape(body, head, cursor.kind)
        entry = maker.entry(body, head, len(cursor.objects)) if cursor.caching else None
        return Change(name, key, entry, old, version, body, document)

    # A watch without a version opens with every object. For a role that may not list, that is
    # the listing: complete only once something other than an addition follows it.

    def _opening_event(self, body: bytes, head: Head, seen: set[str]) -> Steps[None]:
        key = key_of(head)
        entry = self._listed_entry(key, body, head, len(seen))
        seen.add(key)
        self.vitals.contact = self._clock()
        yield from self._compare(key, entry, self.cursor.objects.get(key))
        self._unannounced.discard(key)

    def _end_opening(self, seen: set[str]) -> Steps[None]:
        changes: list[Change] = []
        yield from self._vanished(seen, changes)
        self._note_complete()
        yield from changes
