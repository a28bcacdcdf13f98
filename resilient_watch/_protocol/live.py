"""Turns the events of a watch into changes that fit the cache.

On a healthy server each event is one change. After a restore, or a watch from before the position,
an event may contradict the cache, and a consumer that folds the changes must still come out right.
"""

from .._cache import diff
from .._cache.cache import ADDED, BOOKMARK, DELETED, MODIFIED, Cache, Change
from .._cache.compression import BadEntry, Entry
from .._cache.versions import is_after
from .entries import EntryMaker, key_of
from .frames import WatchEvent


class LiveEvents:
    def __init__(self, cache: Cache, entries: EntryMaker) -> None:
        self._cache = cache
        self._entries = entries

    def changes(self, event: WatchEvent) -> list[Change]:
        """Empty for an event that the consumer has already had."""
        cache, name = self._cache, event.type
        version = event.head.metadata.resource_version or None
        if name == BOOKMARK:
            stale = version is None or is_after(cache.deleting, version)
            position = cache.safe_position if stale else version
            bookmark = self._entries.bookmark(event.body, event.head)
            return [Change(BOOKMARK, position=position, body=bookmark)]
        key = key_of(event.head)
        old = cache.objects.get(key)
        if name == DELETED:
            return self._deleted(event, key, old, version)
        if not (cache.keeps_objects or self._entries.reshapes):
            return [Change(name, key, None, None, version, event.body, event.document, version)]
        entry = self._entries.make(event.body, event.head, old, len(cache.objects))
        if entry is old:
            return []
        body = None if self._entries.reshapes else event.body
        change = Change(MODIFIED, key, entry, old, version, body, event.document, version)
        if type(entry) is BadEntry:
            change.error = entry.error
        if old is None:
            change.type = ADDED if cache.complete and cache.keeps_objects else name
        elif old.uid != entry.uid:
            change.type, change.old = ADDED, None
            return [self._vanished(key, old, version), change]
        return [change]

    def without_position(self, event: WatchEvent) -> list[Change]:
        """For a watch that cannot be resumed."""
        changes = self.changes(event)
        for change in changes:
            change.position = None
        return changes

    def _deleted(
        self, event: WatchEvent, key: str, old: Entry | None, version: str | None
    ) -> list[Change]:
        cache = self._cache
        position = self._before(version)
        if old is None and version == cache.deleting and key in cache.deleted:
            return []
        if old is None and cache.complete and cache.keeps_objects:
            stayed_out = Change(DELETED, key, position=position, version=version)
            return [stayed_out] if key in cache.rejected else []
        if old is not None and old.uid != event.head.metadata.uid:
            return [self._vanished(key, old, version)]
        entry = self._entries.make(event.body, event.head, None, len(cache.objects))
        if type(entry) is BadEntry:
            return [Change(DELETED, key, old, old, position, version=version, error=entry.error)]
        body = None if self._entries.reshapes else event.body
        return [Change(DELETED, key, entry, old, position, body, event.document, version)]

    def _vanished(self, key: str, old: Entry, version: str | None) -> Change:
        change = diff.deletion(key, old)
        change.position = self._before(version)
        return change

    def _before(self, version: str | None) -> str | None:
        """The latest position from which a watch brings every event that has this version."""
        cache = self._cache
        return cache.safe_position if cache.deleting in (None, version) else cache.deleting
