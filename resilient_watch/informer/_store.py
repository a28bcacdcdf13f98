"""The read-only view of an informer's objects."""

from collections.abc import Callable, Hashable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, TypeVar

from .._cache.compression import Entry
from .._json import loads
from .._protocol.selectors import parse_labels
from ._shared import NotSynced, Phase, SharedInformer

T = TypeVar("T")


class Key(str):
    """A string of the form "namespace/name", or "name" for a kind without namespaces.

    >>> Key("default/web-0").namespace, Key("default/web-0").name
    ('default', 'web-0')
    """

    __slots__ = ()

    @property
    def namespace(self) -> str | None:
        return self.rpartition("/")[0] or None

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]


class Store(Mapping[Key, T]):
    """A read-only mapping from keys to objects, safe to read and iterate from any thread.

    Each read decodes a private object, unless the informer has `compact=False`. An iteration sees
    the store as it was when the iteration began.

    >>> pods.store["default/web-0"]
    >>> pods.store.select(namespace="default", label_selector="tier in (web,db)")
    """

    def __init__(self, run: SharedInformer) -> None:
        self._run = run
        self._decode: Callable[[Entry], T] = run.indexing.decode

    def __getitem__(self, key: str) -> T:
        return self._decode(self._entries()[key])

    def get(self, key: str, default: Any = None) -> T | Any:
        entry = self._entries().get(key)
        return default if entry is None else self._decode(entry)

    def __contains__(self, key: object) -> bool:
        return key in self._entries()

    def __len__(self) -> int:
        return len(self._entries())

    def __iter__(self) -> Iterator[Key]:
        return map(Key, self._snapshot())

    def items(self) -> ItemsView[Key, T]:
        return _Items(self)

    def values(self) -> ValuesView[T]:
        return _Values(self)

    def __repr__(self) -> str:
        return f"<Store of {len(self)} objects>" if self._run.synced else "<Store, not synced>"

    def select(self, namespace: str | None = None, label_selector: str | None = None) -> list[T]:
        """The objects in `namespace` whose labels match, as the server would pick them.

        A selector that the server would refuse is a `ValueError`.
        """
        matches = parse_labels(label_selector or "").matches
        objects = self._snapshot()
        entries = list(objects.values())
        if namespace:
            prefix = namespace + "/"
            entries = [entry for key, entry in objects.items() if key.startswith(prefix)]
        if label_selector:
            distinct = {entry.labels for entry in entries}
            chosen = {labels for labels in distinct if matches(loads(labels) or {})}
            entries = [entry for entry in entries if entry.labels in chosen]
        return list(map(self._decode, entries))

    def by_index(self, index: str, value: Hashable) -> list[T]:
        """The objects for which the index function named `index` returned `value`."""
        run = self._run
        if index not in run.indexing.functions:
            names = list(run.indexing.functions)
            raise KeyError(f"no index named {index!r}; this informer has {names}")
        with run.lock:
            objects = self._entries()
            entries = [objects[key] for key in run.indexer.indexed.get((index, value), ())]
        return list(map(self._decode, entries))

    def _entries(self) -> dict[str, Entry]:
        run = self._run
        if not run.synced:
            if run.phase is Phase.INHERITED:
                raise NotSynced(str(run.error))
            raise NotSynced(
                "the informer has not synced; use it in a `with` block, or call start() and "
                "wait_for_sync() before reading its store"
            ) from run.error
        return run.indexer.objects

    def _snapshot(self) -> dict[str, Entry]:
        with self._run.lock:
            return self._entries().copy()


class _Items(ItemsView[Key, T]):
    _mapping: Store[T]

    def __iter__(self) -> Iterator[tuple[Key, T]]:
        objects = self._mapping._snapshot()
        return zip(map(Key, objects), map(self._mapping._decode, objects.values()), strict=True)


class _Values(ValuesView[T]):
    _mapping: Store[T]

    def __iter__(self) -> Iterator[T]:
        return map(self._mapping._decode, self._mapping._snapshot().values())

    def __contains__(self, value: object) -> bool:
        return any(value == other for other in self)
