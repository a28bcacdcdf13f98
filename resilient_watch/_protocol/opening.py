"""A watch without a version opens with every object. For a role that may not list, that is the
listing. Nothing marks its end, so only an event other than ADDED proves it complete."""

from .._cache import diff
from .._cache.cache import BOOKMARK, Cache, Change
from .entries import EntryMaker, key_of
from .frames import WatchEvent


class Opening:
    def __init__(self, cache: Cache, entries: EntryMaker) -> None:
        self.seen: set[str] = set()
        self.seconds = 0  # How long the last watch had, if it ended without that proof.
        self._cache = cache
        self._entries = entries
        self._evidence = 0  # Events which show that this server sends opening events at all.

    def begin(self, seconds: int) -> None:
        self.seen, self.seconds = set(), seconds

    def end(self) -> None:
        self.begin(0)

    def changes(self, event: WatchEvent, is_prompt: bool) -> list[Change]:
        """For an ADDED event. `is_prompt` if it came straight after the headers."""
        key = key_of(event.head)
        self._evidence += is_prompt or key in self._cache.objects
        entry = self._entries.listed(key, event.body, event.head, len(self.seen))
        self.seen.add(key)
        return diff.compare(self._cache, key, entry)

    def proves_absence(self, next_event: WatchEvent) -> bool:
        """Some aggregated servers send no opening events, and none of those sends bookmarks."""
        return self._evidence > 0 or next_event.type == BOOKMARK
