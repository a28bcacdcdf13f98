"""The objects of one watch, and the indexes over them."""

import dataclasses
from collections import Counter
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
        # A list takes a quarter of a dict's memory, but keeps deleted keys until it is swept.
        self._namespaces: dict[str | None, list[str]] = {}
        self._deletions: Counter[str | None] = Counter()  # Since each namespace was last swept.
        self.indexed: dict[IndexKey, dict[str, None]] = {}  # Ordered sets of objects' keys.
        self._index_keys: dict[str, IndexKeys] = {}

    def apply(self, change: Change, index_keys: IndexKeys) -> None:
        if not (key := change.key) or is_rejected(change):
            return  # A bad object keeps its last good state, or stays out.
        was_there = key in self.objects
        change.apply(self.objects)
        if was_there and change.type == DELETED:
            self._note_deletion(namespace_of(key))
        elif not was_there and change.type != DELETED:
            self._namespaces.setdefault(namespace_of(key), []).append(key)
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

    def in_namespace(self, namespace: str | None) -> dict[str, Entry]:
        objects = self.objects
        return {key: objects[key] for key in self._namespaces.get(namespace, ()) if key in objects}

    def _note_deletion(self, namespace: str | None) -> None:
        self._deletions[namespace] += 1
        if 2 * self._deletions[namespace] >= len(self._namespaces[namespace]):
            keys = list(self.in_namespace(namespace))
            del self._deletions[namespace], self._namespaces[namespace]
            if keys:
                self._namespaces[namespace] = keys

    def copy(self) -> Steps["Indexer"]:
        twin = Indexer(self.objects.copy())
        twin._index_keys = self._index_keys.copy()
        twin._namespaces = {name: keys.copy() for name, keys in self._namespaces.items()}
        twin._deletions = self._deletions.copy()
        yield YieldPoint()
        for count, (index_key, keys) in enumerate(self.indexed.items(), 1):
            twin.indexed[index_key] = keys.copy()
            if not count % 1000:
                yield YieldPoint()
        return twin
