"""The objects of a hub, and its indexes over them."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from .._cache.cache import DELETED, Change
from .._cache.compression import Entry
from .._protocol.retry_policy import logger
from .._protocol.steps import Steps, YieldPoint

IndexFunc = Callable[[Any], Iterable[Hashable] | None]
# The index names and values under which one object is filed.
IndexKeys = tuple[tuple[str, Hashable], ...]


class Indexer:
    def __init__(self, objects: dict[str, Entry]) -> None:
        self.objects = objects
        self.filed: dict[tuple[str, Hashable], dict[str, None]] = {}
        self._filings: dict[str, IndexKeys] = {}

    def apply(self, change: Change, filing: IndexKeys) -> None:
        change.apply(self.objects)
        key = change.key
        before = self._filings.get(key, ())
        if filing == before:
            return
        for place in before:
            keys = self.filed[place]
            del keys[key]
            if not keys:
                del self.filed[place]
        for place in filing:
            self.filed.setdefault(place, {})[key] = None
        if filing:
            self._filings[key] = filing
        else:
            del self._filings[key]

    def copy(self) -> Steps["Indexer"]:
        twin = Indexer(self.objects.copy())
        twin._filings = self._filings.copy()
        for count, (place, keys) in enumerate(self.filed.items(), 1):
            twin.filed[place] = keys.copy()
            if not count % 1000:
                yield YieldPoint()
        return twin


def file(change: Change, obj: Any, indexers: Mapping[str, IndexFunc]) -> IndexKeys:
    """An index function that raises leaves the object out of that index, and nothing else."""
    places: dict[tuple[str, Hashable], None] = {}
    for name, indexer in indexers.items() if change.type != DELETED else ():
        try:
            values = indexer(obj)
            values = [values] if isinstance(values, str) else values or ()
            places |= {(name, value): None for value in values}
        except Exception:
            logger.exception("the index %r failed for %r", name, change.key)
    return tuple(places)
