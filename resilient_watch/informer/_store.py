"""The read-only view of an informer's objects."""

from collections.abc import Callable, Hashable, ItemsView, Iterator, Mapping, ValuesView
from typing import Any, TypeVar

from .._cache.compression import Entry
from .._json import loads
from .._protocol.selectors import parse_labels
from ._indexer import namespace_of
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
        return namespace_of(self)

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
        if (entry := self._synced().entry(key)) is None:
            raise KeyError(key)
        return self._decode(entry)

    def get(self, key: str, default: Any = None) -> T | Any:
        entry = self._synced().entry(key)
        return default if entry is None else self._decode(entry)

    def __contains__(self, key: object) -> bool:
        return self._synced().entry(key) is not None

    def __len__(self) -> int:
        return sum(len(r.indexer.objects) for r in self._synced().reflectors.copy().values())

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

        With `namespace`, the cost depends on that namespace alone. A selector that the server
        would refuse is a `ValueError`.
        """
        return list(map(self._decode, self._selected(namespace, label_selector).values()))

    def select_keys(
        self, namespace: str | None = None, label_selector: str | None = None
    ) -> list[Key]:
        """The keys of the objects that `select` would return. It decodes nothing."""
        return list(map(Key, self._selected(namespace, label_selector)))

    def by_index(self, index: str, value: Hashable) -> list[T]:
        """The objects for which the index function named `index` returned `value`."""
        return list(map(self._decode, self._indexed(index, value).values()))

    def keys_by_index(self, index: str, value: Hashable) -> list[Key]:
        """The keys of the objects that `by_index` would return. It decodes nothing."""
        return list(map(Key, self._indexed(index, value)))

    def _selected(self, namespace: str | None, label_selector: str | None) -> dict[str, Entry]:
        matches = parse_labels(label_selector or "").matches
        run = self._synced()
        with run.lock:
            if not namespace:
                objects = run.snapshot()
            elif reflector := run.reflector_of(namespace):
                objects = reflector.indexer.in_namespace(namespace)
            else:
                return {}
        if not label_selector:
            return objects
        distinct = {entry.labels for entry in objects.values()}
        chosen = {labels for labels in distinct if matches(loads(labels) or {})}
        return {key: entry for key, entry in objects.items() if entry.labels in chosen}

    def _indexed(self, index: str, value: Hashable) -> dict[str, Entry]:
        if index not in (names := self._run.indexing.functions):
            raise KeyError(f"no index named {index!r}; this informer has {list(names)}")
        run = self._synced()
        with run.lock:
            indexers = (reflector.indexer for reflector in run.reflectors.values())
            return {
                key: indexer.objects[key]
                for indexer in indexers
                for key in indexer.indexed.get((index, value), ())
            }

    def _synced(self) -> SharedInformer:
        run = self._run
        if run.synced:
            return run
        if run.phase is Phase.INHERITED:
            raise NotSynced(str(run.error))
        raise NotSynced(
            "the informer has not synced; use it in a `with` block, or call start() and "
            "wait_for_sync() before reading its store"
        ) from run.error

    def _snapshot(self) -> dict[str, Entry]:
        return self._synced().snapshot()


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
