"""Brings the consumer in line with a listing.

A listing is either delivered at once, or held as the cache's `check` while the watch brings each
write up to the listing's version. If the two then differ, history was rewritten.
"""

from collections.abc import Collection, Iterable

from .._cache import diff
from .._cache.cache import BOOKMARK, DELETED, SYNCED, Cache, Change, Listing, Needs
from .._cache.versions import is_after
from .._json import dumps
from .config import Config
from .frames import WatchEvent
from .status import Stats
from .steps import Steps, YieldPoint

_WRITES_LAG, _DELETIONS_LAG = 60.0, 8.0  # Seconds. See `allowed_lag`.


class Syncer:
    def __init__(self, config: Config, cache: Cache, stats: Stats) -> None:
        self._config = config
        self._cache = cache
        self._stats = stats

    def difference(self, listing: Listing) -> Steps[list[Change]]:
        """Deletions come first."""
        changes = yield from _gather(diff.difference(self._cache, listing.objects))
        return sorted(changes, key=lambda change: change.type != DELETED)

    def vanished(self, present: Collection[str]) -> Steps[list[Change]]:
        return _gather(diff.vanished(self._cache, present))

    def deliver(self, listing: Listing) -> Steps[None]:
        """Yield the difference, and move the position with the last of it."""
        cache, is_first = self._cache, self._cache.replay is not None
        changes = yield from self.difference(listing)
        cache.needs, cache.complete, cache.deleting = Needs.LIST, True, None
        self._stats.relists += not is_first
        if changes:
            changes[-1].position = listing.version
        for change in changes:
            change.listed = True
            yield change
        yield from self.end(listing.version, listing.asked_at, is_first)

    def end(self, version: str | None, asked_at: float, is_first: bool) -> Steps[None]:
        self._cache.replay, self._cache.listed_at = None, asked_at
        yield Change(SYNCED, position=version)
        if is_first and version and self._config.initial_events:
            api_version, kind = self._cache.kind or ("", "")
            annotations = {"k8s.io/initial-events-end": "true"}
            metadata = {"resourceVersion": version, "annotations": annotations}
            body = dumps({"kind": kind, "apiVersion": api_version, "metadata": metadata})
            yield Change(BOOKMARK, position=version, body=body)

    def end_check(self) -> Steps[None]:
        """The watch has caught up with the check's listing, or never will."""
        cache, listing, needs = self._cache, self._cache.check, self._cache.needs
        assert listing is not None
        is_different = bool((yield from self.difference(listing)))
        cache.check, cache.complete = None, True
        if is_different:
            yield from self.deliver(listing)
            cache.require(needs)


def passes_check(check: Listing, event: WatchEvent) -> bool:
    """Whether this event shows that the watch has brought every write up to the listing."""
    version = event.head.metadata.resource_version
    return is_after(version, check.version) or (version == check.version and event.type == BOOKMARK)


def allowed_lag(cache: Cache, changes: list[Change]) -> float:
    """For how many seconds a watch that never passes the check may take to bring `changes`.

    A quiet kind sends nothing to show that it has caught up, and neither does a replica that lags.
    """
    assert cache.check is not None
    if cache.check.version == cache.position:
        return 0.0 if changes else 1.0
    if not cache.complete:
        return _WRITES_LAG  # Objects that are in neither may yet be changed or deleted.
    writes = [change.entry for change in changes if change.type != DELETED and change.entry]
    if any(is_after(entry.version, cache.position) for entry in writes):
        return _WRITES_LAG  # These are still to come.
    return _DELETIONS_LAG if changes and not writes else 1.0


def _gather(batches: Iterable[list[Change]]) -> Steps[list[Change]]:
    changes: list[Change] = []
    for batch in batches:
        changes += batch
        yield YieldPoint()
    return changes
