"""The list requests of a watch: whole listings, the probe for a restore, and the kind's name."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any

import msgspec

from .conversation import Conversation
from .cursor import Cursor
from .entries import PARTIAL, EntryMaker, key_of, same_contents
from .faults import Fault, ProtocolError, dig
from .frames import Head, Page, PageReader, identify
from .packing import Entry
from .plan import Plan
from .status import Vitals
from .steps import Breathe, Origin, Steps

TRIES = 3  # Of one approach, before another is taken.


class OtherQuery(Exception):
    """The cursor was left by a stream that asked about something else."""


@dataclasses.dataclass(slots=True)
class Listing:
    objects: dict[str, Entry] = dataclasses.field(default_factory=dict)
    version: str | None = None
    token: str | None = None
    failures: int = 0


class Lister(Conversation):
    """It reads, and leaves to `WatchMachine` when to read and what to tell the caller."""

    def __init__(
        self,
        plan: Plan,
        cursor: Cursor,
        vitals: Vitals,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        super().__init__(plan, vitals, clock, rng)
        self.cursor = cursor
        cursor.caching = plan.options.dedup
        self._maker = EntryMaker(plan)
        self._listing = Listing()
        self._origin_checked = False
        self._kind_wanted = plan.options.metadata_only and plan.private
        self._expiries = 0

    def _note_answer(self, origin: Origin) -> None:
        if not self._origin_checked:
            self._origin_checked = True
            if self.cursor.origin not in (None, origin):
                raise OtherQuery
        self.cursor.origin, self.cursor.answered = origin, self._clock()

    def _discover(self) -> Steps[None]:
        """Learn the kind, which metadata-only answers do not name."""
        origin, group = yield from self._fetch_json("kinds")
        self._note_answer(origin)
        self._kind_wanted = False
        for resource in dig(group, "resources") or ():
            if dig(resource, "name") == origin.plural:
                self.cursor.kind = (group["groupVersion"], resource["kind"])

    def _probe(self, version: str) -> Steps[None]:
        """Fails with a `future` fault if the server is behind `version`.

        Only an exact list is conclusive: the watch cache of a quiet kind, or of a slow replica,
        is behind too. But with a selector it may scan etcd, so then the cache is asked first.
        """
        cursor = self.cursor
        for match in ("NotOlderThan", "Exact") if self.plan.selective else ("Exact",):
            params = {"limit": 1, "resource_version": version, "resource_version_match": match}
            try:
                origin = yield from self._request("list", params)
                while (yield from self._read_page()):  # A server may ignore the limit.
                    pass
                self._note_answer(origin)
            except Fault as fault:
                if fault.future and match != "Exact":
                    continue
                if fault.code != 410:  # Which means that the server is far past it.
                    # A role that has listed is refused only while the server starts.
                    cursor.unsure = cursor.has_listed or fault.code != 403
                    raise
            cursor.unsure = False
            return

    def _read_listing(self, version: str | None) -> Steps[Listing]:
        """Read every page. After a failure, the next call goes on at the page that failed."""
        listing = self._listing
        try:
            while True:
                yield from self._read_list_page(listing, version)
                if not listing.token:
                    self._listing, self._expiries = Listing(), 0
                    return listing
        except Fault as fault:
            if listing.token and not listing.failures:
                self.retries.count_request(self._clock())
            listing.failures += 1
            if fault.code == 410 and listing.token:
                self._expiries += 1
            if not listing.token or fault.code in (403, 410) or listing.failures > TRIES:
                self._listing = Listing()
            raise

    def _read_list_page(self, listing: Listing, version: str | None) -> Steps[None]:
        params: dict[str, Any] = {}
        # A collection that outlasts its continue tokens can only be read in one piece.
        if self.plan.page_size and self._expiries < TRIES:
            params["limit"] = self.plan.page_size
        if listing.token:
            params["_continue"] = listing.token
        elif version:
            params.update(resource_version=version, resource_version_match="Exact")
        later_page = bool(listing.token) and not listing.failures
        self._note_answer((yield from self._request("list", params, later_page=later_page)))
        reader = PageReader()
        if not listing.token:
            listing.objects.clear()  # Of an attempt that the caller's own code cut short.
        while data := (yield from self._read_page()):
            if self.retries.failure is None:
                self.vitals.contact = self._clock()
            if batch := reader.feed(data):
                yield from self._take_items(batch, listing.objects)
        page = reader.finish()
        yield from self._take_items(page, listing.objects)
        if not listing.token:
            listing.version = page.metadata.resource_version or None
            self.cursor.unsure, self.cursor.has_listed = False, True
        listing.token, listing.failures = page.metadata.token, 0

    def _take_items(self, page: Page, objects: dict[str, Entry]) -> Steps[None]:
        cursor = self.cursor
        if cursor.kind is None and page.kind.endswith("List") and not page.kind.startswith(PARTIAL):
            cursor.kind = (page.api_version, page.kind.removesuffix("List"))
        for count, item in enumerate(page.items or (), 1):
            body = bytes(item)
            try:
                head = identify(body, self.plan.informer)
            except msgspec.ValidationError:
                raise Fault(ProtocolError("a list held an item that is no API object")) from None
            key = key_of(head)
            objects[key] = self._listed_entry(key, body, head, len(objects))
            if not count % 200:
                yield Breathe()

    def _listed_entry(self, key: str, body: bytes, head: Head, population: int) -> Entry:
        """The cached entry itself, if the object has not changed."""
        cursor, maker = self.cursor, self._maker
        if head.kind and head.api_version and head.kind != PARTIAL:
            cursor.kind = (head.api_version, head.kind)  # A CRD may call its lists anything.
        entry = cursor.objects.get(key)
        if entry is not None and self._unchanged(entry, body, head):
            return entry
        return maker.entry(maker.shape(body, head, cursor.kind), head, population)

    def _unchanged(self, entry: Entry, body: bytes, head: Head) -> bool:
        meta = head.metadata
        if entry.version != meta.resource_version or entry.uid != meta.uid:
            return False
        if entry.version and not self.cursor.restored:
            return True
        return same_contents(entry, self._maker.shape(body, head, self.cursor.kind))
