"""The objects of one watch, and the indexes over them."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from .._cache.cache import DELETED, Change
from .._cache.compression import Entry
from .._protocol.retry_policy import logger
from .._protocol.steps import Steps, YieldPoint

IndexFunc = Callable[[Any], Iterable[Hashable] | None]
IndexKey = tuple[str, Hashable]  # The name of an index, and one of its values.
IndexKeys = tuple[IndexKey, ...]


def namespace_of(key: str) -> str | None:
    return key.rpartition("/")[0] or None


def is_rejected(change: Change) -> bool:
    """Whether it is to a state that could not be transformed or decoded. Deletions always apply."""
    return change.error is not None and change.type != DELETED


@dataclasses.dataclass(frozen=True)
class Indexing:
    """What is done to an object on its way into the store."""

    decode: Callable[[Entry], Any]
    functions: Mapping[str, IndexFunc]
    compact: bool = True

    @property
    def decodes(self) -> bool:
        return bool(self.functions) or not self.compact

    def validate(self, entry: Entry) -> None:
        """Raises for an object that cannot be decoded."""
        obj = self.decode(entry)
        if not self.compact:
            entry.decoded = obj

    def prepare(self, change: Change) -> IndexKeys:
        """An index function that raises leaves the object out of that index, and nothing else."""
        if change.entry is None:
            return ()
        change.body = None  # Queues are to hold only the compressed entry.
        if not self.decodes or change.type == DELETED or change.error is not None:
            return ()
        obj = self.decode(change.entry)
        if not self.compact:
            change.entry.decoded = obj
        index_keys: dict[IndexKey, None] = {}
        for name, function in self.functions.items():
            try:
                values = function(obj)
                values = [values] if isinstance(values, str) else values or ()
                index_keys |= {(name, value): None for value in values}
            except Exception:
                logger.exception("the index %r failed for %r", name, change.key)
        return tuple(index_keys)


NO_INDEXING = Indexing(Entry.body, {})


class Indexer:
    def __init__(self, objects: dict[str, Entry]) -> None:
        self.objects = objects
        # The same objects, divided. The first namespace uses `objects` itself until a second comes.
        self.namespaces: dict[str | None, dict[str, Entry]] = {}
        self.indexed: dict[IndexKey, dict[str, None]] = {}  # Ordered sets of objects' keys.
        self._index_keys: dict[str, IndexKeys] = {}

    def apply(self, change: Change, index_keys: IndexKeys) -> None:
        if not (key := change.key) or is_rejected(change):
            return  # A bad object keeps its last good state, or stays out.
        namespace = namespace_of(key)
        if (neighbours := self.namespaces.get(namespace)) is None:
            neighbours = self._add_namespace(namespace)
        change.apply(self.objects)
        change.apply(neighbours)
        if not neighbours:
            del self.namespaces[namespace]
        if index_keys == self._index_keys.get(key, ()):
            return
        for index_key in self._index_keys.pop(key, ()):
            keys = self.indexed[index_key]
            del keys[key]
            if not keys:
                del self.indexed[index_key]
        for index_key in index_keys:
            self.indexed.setdefault(index_key, {})[key] = None
        if index_keys:
            self._index_keys[key] = index_keys

    def _add_namespace(self, namespace: str | None) -> dict[str, Entry]:
        if len(self.namespaces) == 1:
            self.namespaces = {name: objects.copy() for name, objects in self.namespaces.items()}
        return self.namespaces.setdefault(namespace, {} if self.namespaces else self.objects)

    def copy(self) -> Steps["Indexer"]:
        twin = Indexer(self.objects.copy())
        twin._index_keys = self._index_keys.copy()
        for name, objects in self.namespaces.items():
            twin.namespaces[name] = twin.objects if objects is self.objects else objects.copy()
        yield YieldPoint()
        for count, (index_key, keys) in enumerate(self.indexed.items(), 1):
            twin.indexed[index_key] = keys.copy()
            if not count % 1000:
                yield YieldPoint()
        return twin
