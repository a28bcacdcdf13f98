"""The list requests of a watch: whole listings, the probe for a restore, and the kind's name."""

import dataclasses
import random
from collections.abc import Callable
from typing import Any

import msgspec

from .._cache.cache import Cache
from .._cache.compression import Entry
from .config import Config
from .entries import PARTIAL, EntryMaker, key_of, same_contents
from .errors import ProtocolError, RequestError, dig
from .frames import Head, Page, PageReader, identify
from .retry_loop import RetryLoop
from .status import Stats
from .steps import Origin, Steps, YieldPoint

TRIES = 3  # Of one approach, before another is taken.


class OtherQuery(Exception):
    """The cache was left by a stream that asked about something else."""


@dataclasses.dataclass(slots=True)
class Listing:
    objects: dict[str, Entry] = dataclasses.field(default_factory=dict)
    version: str | None = None
    token: str | None = None
    failures: int = 0


class Lister(RetryLoop):
    """It reads, and leaves to `Watcher` when to read and what to tell the caller."""

    def __init__(
        self,
        config: Config,
        cache: Cache,
        stats: Stats,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        super().__init__(config, stats, clock, rng)
        self.cache = cache
        cache.caching = config.dedup
        self._maker = EntryMaker(config)
        self._listing = Listing()
        self._origin_checked = False
        self._kind_wanted = config.metadata_only and config.private
        self._expiries = 0

    def _note_answer(self, origin: Origin) -> None:
        if not self._origin_checked:
            self._origin_checked = True
            if self.cache.origin not in (None, origin):
                raise OtherQuery
        self.cache.origin, self.cache.answered = origin, self._clock()

    def _discover(self) -> Steps[None]:
        """Learn the kind, which metadata-only answers do not name."""
        origin, group = yield from self.fetch_json("kinds")
        self._note_answer(origin)
        self._kind_wanted = False
        for resource in dig(group, "resources") or ():
            if dig(resource, "name") == origin.plural:
                self.cache.kind = (group["groupVersion"], resource["kind"])

    def _probe(self, version: str) -> Steps[None]:
        """Fails with a `future` fault if the server is behind `version`.

        Only an exact list is conclusive: the watch cache of a quiet kind, or of a slow replica,
        is behind too. But with a selector it may scan etcd, so then the cache is asked first.
        """
        cache = self.cache
        for match in ("NotOlderThan", "Exact") if self.config.selective else ("Exact",):
            params = {"limit": 1, "resource_version": version, "resource_version_match": match}
            try:
                origin = yield from self.request("list", params)
                while (yield from self.read_page()):  # A server may ignore the limit.
                    pass
                self._note_answer(origin)
            except RequestError as fault:
                if fault.future and match != "Exact":
                    continue
                if fault.code != 410:  # Which means that the server is far past it.
                    # A role that has listed is refused only while the server starts.
                    cache.unsure = cache.has_listed or fault.code != 403
                    raise
            cache.unsure = False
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
        except RequestError as fault:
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
        if self.config.page_size and self._expiries < TRIES:
            params["limit"] = self.config.page_size
        if listing.token:
            params["_continue"] = listing.token
        elif version:
            params.update(resource_version=version, resource_version_match="Exact")
        later_page = bool(listing.token) and not listing.failures
        self._note_answer((yield from self.request("list", params, later_page=later_page)))
        reader = PageReader()
        if not listing.token:
            listing.objects.clear()  # Of an attempt that the caller's own code cut short.
        while data := (yield from self.read_page()):
            if self.retries.failure is None:
                self.stats.contact = self._clock()
            if batch := reader.feed(data):
                yield from self._take_items(batch, listing.objects)
        page = reader.finish()
        yield from self._take_items(page, listing.objects)
        if not listing.token:
            listing.version = page.metadata.resource_version or None
            self.cache.unsure, self.cache.has_listed = False, True
        listing.token, listing.failures = page.metadata.token, 0

    def _take_items(self, page: Page, objects: dict[str, Entry]) -> Steps[None]:
        cache = self.cache
        if cache.kind is None and page.kind.endswith("List") and not page.kind.startswith(PARTIAL):
            cache.kind = (page.api_version, page.kind.removesuffix("List"))
        for count, item in enumerate(page.items or (), 1):
            body = bytes(item)
            try:
                head = identify(body, self.config.keep_labels)
            except msgspec.ValidationError:
                raise RequestError(
                    ProtocolError("a list held an item that is no API object")
                ) from None
            key = key_of(head)
            objects[key] = self._listed_entry(key, body, head, len(objects))
            if not count % 200:
                yield YieldPoint()

    def _listed_entry(self, key: str, body: bytes, head: Head, population: int) -> Entry:
        """The cached entry itself, if the object has not changed."""
        cache, maker = self.cache, self._maker
        if head.kind and head.api_version and head.kind != PARTIAL:
            cache.kind = (head.api_version, head.kind)  # A CRD may call its lists anything.
        entry = cache.objects.get(key)
        if entry is not None and self._unchanged(entry, body, head):
            return entry
        return maker.entry(maker.shape(body, head, cache.kind), head, population)

    def _unchanged(self, entry: Entry, body: bytes, head: Head) -> bool:
        meta = head.metadata
        if entry.version != meta.resource_version or entry.uid != meta.uid:
            return False
        if entry.version and not self.cache.restored:
            return True
        return same_contents(entry, self._maker.shape(body, head, self.cache.kind))
