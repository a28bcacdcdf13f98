"""The list requests of a watch: whole listings, the server's version, and the kind's name."""

import dataclasses
import math
from typing import Any

import msgspec

from .._cache.cache import Cache, Listing
from .._cache.compression import Entry
from .._json import loads
from .entries import PARTIAL, EntryMaker, key_of
from .errors import ProtocolError, RequestError, dig
from .frames import Page, PageReader, identify
from .retry_loop import LIST_GRACE, RetryLoop
from .steps import Steps, YieldPoint

_EXPIRIES_BEFORE_ONE_PIECE = 3
_MOST_CUTS = 6  # In a row, after which smaller pages are known not to help.
_PAGES_BEFORE_GROWING = 4
_TOO_BIG = (500, 502, 504)  # What servers and gateways answer when a page takes them too long.


@dataclasses.dataclass(slots=True)
class _Progress:
    """A listing under way. It outlasts a failure for as long as its token does."""

    exact: str | None  # The version that was asked for.
    listing: Listing
    raw: list[Entry] = dataclasses.field(default_factory=list)  # Items that are yet to be decoded.
    token: str | None = None
    tokens: set[int] = dataclasses.field(default_factory=set)  # The hashes of all so far.
    received: int | None = None  # Items of the present page. None until it is answered.

    def __len__(self) -> int:
        return len(self.listing.objects) + len(self.raw)


class PageSize:
    """Shrinks while pages fail to arrive, and grows back slowly while they do."""

    def __init__(self, wanted: int | None) -> None:
        self.limit = self._wanted = wanted
        self._failures = self._successes = 0

    def failed(self, received: int | None) -> None:
        self._failures, self._successes = self._failures + 1, 0
        if self._failures > 1 or self.limit != self._wanted:
            self.limit = max(received // 2 if received else (self.limit or 2000) // 4, 1)

    def arrived(self) -> None:
        self._failures, self._successes = 0, self._successes + 1
        if self._successes >= _PAGES_BEFORE_GROWING and self.limit and self.limit != self._wanted:
            self.limit, self._successes = min(2 * self.limit, self._wanted or 500), 0


class Lister:
    """It only reads. The watcher decides when, and what to tell the consumer."""

    def __init__(self, loop: RetryLoop, cache: Cache, entries: EntryMaker) -> None:
        self.failures = 0  # Since the last page that arrived.
        self._loop = loop
        self._cache = cache
        self._entries = entries
        self._progress: _Progress | None = None
        self._page_size = PageSize(loop.config.page_size)
        self._expiries = 0  # Of continue tokens, since the last whole listing.
        self._cuts = self._unanswered = 0  # Tries of the present page that failed in each way.

    @property
    def is_hopeless(self) -> bool:
        """Something cuts every list, and the server ignores `limit`."""
        return self._cuts >= _MOST_CUTS

    def discover_kind(self) -> Steps[None]:
        """Metadata-only answers do not name the kind, but the API group's own document does."""
        origin, body = yield from self._loop.fetch("kinds")
        self._cache.note_answer(origin, self._loop.clock())
        try:
            group = loads(body)
        except ValueError as error:
            raise RequestError(error) from None
        for resource in dig(group, "resources") or ():
            if dig(resource, "name") == origin.plural:
                self._cache.kind = (group["groupVersion"], resource["kind"])

    def read_version(self, max_wait: float = math.inf) -> Steps[str | None]:
        """The server's present version. A list with no version is never behind, on any replica."""
        origin = yield from self._loop.request("list", {"limit": 1}, max_wait=max_wait)
        self._cache.note_answer(origin, self._loop.clock())
        reader = PageReader()
        while data := (yield from self._loop.read_page()):
            reader.feed(data)  # A server may ignore the limit.
        return reader.finish().metadata.resource_version

    def read(self, exact: str | None = None) -> Steps[Listing]:
        """Read every page. After a failure, the next call goes on at the page that failed."""
        progress, self._progress = self._progress, None
        if progress is None or progress.exact != exact:
            progress = _Progress(exact, Listing(asked_at=self._loop.clock()))
        try:
            yield from self._read_pages(progress)
        except RequestError as failure:
            self._note_failed_page(progress, failure)
            raise
        for count, entry in enumerate(progress.raw, 1):
            self._take(entry.body(), progress.listing, thorough=True)
            if not count % 200:
                yield YieldPoint()
        self._expiries = 0
        return progress.listing

    def forget(self) -> None:
        """Drop a listing under way, since the watch is about to move past it."""
        self._progress = None

    def _read_pages(self, progress: _Progress) -> Steps[None]:
        clock = self._loop.clock
        size, grew = len(progress), clock()
        while True:
            yield from self._read_page(progress)
            if not progress.token:
                return
            if hash(progress.token) in progress.tokens:
                raise ProtocolError("a list repeated its continue token, so it would never end")
            progress.tokens.add(hash(progress.token))
            if len(progress) > size:
                size, grew = len(progress), clock()
            elif clock() >= max(self._loop.deadline, grew + LIST_GRACE):
                raise RequestError(TimeoutError("a list kept sending pages with no objects"))

    def _read_page(self, progress: _Progress) -> Steps[None]:
        loop, reader = self._loop, PageReader()
        params: dict[str, Any] = {}
        # A collection that outlasts its continue tokens can only be read in one piece.
        if self._page_size.limit and self._expiries < _EXPIRIES_BEFORE_ONE_PIECE:
            params["limit"] = self._page_size.limit
        if progress.token:
            params["_continue"] = progress.token
        elif progress.exact:
            params.update(resource_version=progress.exact, resource_version_match="Exact")
        progress.received = None
        later_page = bool(progress.token) and not self.failures
        origin = yield from loop.request("list", params, later_page=later_page)
        self._cache.note_answer(origin, self._loop.clock())
        progress.received = 0
        while data := (yield from loop.read_page()):
            if loop.policy.failure is None:
                loop.stats.contact = loop.clock()
            if batch := reader.feed(data):
                yield from self._take_page(batch, progress)
        page = reader.finish()
        yield from self._take_page(page, progress)
        if not progress.token:
            progress.listing.version = page.metadata.resource_version or None
        progress.token = page.metadata.token
        self._page_size.arrived()
        self.failures = self._cuts = self._unanswered = 0
        self._cache.has_listed, self._cache.attended = True, loop.clock()

    def _note_failed_page(self, progress: _Progress, failure: RequestError) -> None:
        if progress.token and not self.failures:
            self._loop.policy.count_request(self._loop.clock())
        self.failures += 1
        was_cut = progress.received is not None
        self._cuts = self._cuts + 1 if was_cut else 0
        if self._expiries >= _EXPIRIES_BEFORE_ONE_PIECE:
            self._expiries = 1  # One piece does not work either, so go back to pages.
        elif was_cut or failure.timed_out or (failure.code in _TOO_BIG and not failure.future):
            self._page_size.failed(progress.received)
        if not progress.token:
            return
        if failure.code == 410:
            self._expiries += 1
            failure.token_expired = True
        elif not (failure.future or (failure.permanent and failure.code != 401)):
            self._unanswered += not was_cut and not 400 <= failure.code < 500
            progress.listing.spans_outage |= self._unanswered > 1
            self._progress = progress

    def _take_page(self, page: Page, progress: _Progress) -> Steps[None]:
        cache, items = self._cache, page.items or ()
        if cache.kind is None and page.kind.endswith("List") and not page.kind.startswith(PARTIAL):
            cache.kind = (page.api_version, page.kind.removesuffix("List"))
        for count, item in enumerate(items, 1):
            if self._expiries:  # Decoding may be what outlasts the token, so it waits.
                progress.raw.append(self._entries.raw(bytes(item), len(progress)))
            else:
                self._take(bytes(item), progress.listing, page.has_deep_item)
            if not count % 200:
                yield YieldPoint()
        progress.received = (progress.received or 0) + len(items)

    def _take(self, body: bytes, listing: Listing, thorough: bool) -> None:
        try:
            head = identify(body, self._loop.config.keep_labels, thorough)
        except msgspec.ValidationError:
            error = ProtocolError("a list held an item that is no API object")
            raise RequestError(error) from None
        key = key_of(head)
        listing.objects[key] = self._entries.listed(key, body, head, len(listing.objects))
