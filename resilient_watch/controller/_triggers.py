"""From an informer's changes to the keys that they queue.

An object is decoded only for a function of the user's. All else is read from its JSON, which has
the same shape whether the informer gives models, dicts or Structs.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from .._cache.cache import MODIFIED, Change
from .._cache.compression import Entry
from .._json import loads
from .._protocol.errors import dig
from ..informer._handle import InformerHandle
from ..informer._store import Key
from ._callbacks import log_failure, require_function

When = Callable[[Any, Any], object]
Mapper = Callable[[str, Entry], Iterable[str]]
Dispatch = Callable[[Change], None]


class Add(Protocol):
    def __call__(self, key: str, *, urgent: bool = True, afresh: bool = False) -> None: ...


def generation_changed(old: Any, new: Any) -> bool:
    """A `when` that skips updates to just the status, labels or annotations.

    For an object with no generation, such as a ConfigMap, every update counts.

    >>> Controller(guitars, reconcile, when=generation_changed)
    """
    before, after = (_field(_field(obj, "metadata"), "generation") for obj in (old, new))
    return after is None or before != after


def _field(obj: Any, name: str) -> Any:
    return obj.get(name) if isinstance(obj, dict) else getattr(obj, name, None)


class Filter:
    """The user's `when`, and what it cannot refuse."""

    def __init__(self, informer: InformerHandle[Any], when: When | None) -> None:
        if when is not None:
            require_function("when", when, "old", "new")
        self.active = when is not None
        self._when = when
        self._decode = informer.decode

    def passes(self, change: Change, old: Any, new: Any) -> bool:
        """`old` and `new` are the JSON of an update."""
        if self._when is None or (_deleting(new) and not _deleting(old)):
            return True
        if self._when is generation_changed:
            return generation_changed(old, new)
        try:
            return bool(self._when(*map(self._decode, _states(change))))
        except Exception as error:
            log_failure(error, "when failed for %r, so the update counts", change.key)
            return True


def for_primary(wanted: Filter, awaited: Callable[[str, Any, Any], bool], add: Add) -> Dispatch:
    def dispatch(change: Change) -> None:
        if change.resync:
            add(change.key, urgent=False)
        elif not _is_update(change):
            add(change.key, afresh=True)
        else:
            old, new = _documents(change)
            if awaited(change.key, old, new) or wanted.passes(change, old, new):
                add(change.key, urgent=_beyond_status(old, new))

    return dispatch


def for_secondary(wanted: Filter, mapper: Mapper, add: Add) -> Dispatch:
    def dispatch(change: Change) -> None:
        if wanted.active and _is_update(change) and not wanted.passes(change, *_documents(change)):
            return
        keys: dict[str, None] = {}
        for entry in _states(change):  # Whom it concerned before must hear of it too.
            try:
                keys |= dict.fromkeys(mapper(change.key, entry))
            except Exception as error:
                log_failure(error, "mapping %r to keys failed", change.key)
        for key in keys:
            add(key, urgent=not change.resync)

    return dispatch


def owners_in(primary: InformerHandle[Any]) -> Mapper:
    """Only cached owners: any other is outside the informer, or will be queued when it arrives.

    The uid is ignored, since a new owner must hear when its namesake's child is collected.
    """

    def owners(child: str, entry: Entry) -> Iterator[str]:
        namespace = Key(child).namespace
        progress = primary.progress(namespace)
        ours = progress and progress.kind and _group_kind(*progress.kind)
        for owner in dig(loads(entry.body()), "metadata", "ownerReferences") or ():
            if ours in (None, _group_kind(owner["apiVersion"], owner["kind"])):
                # A reference does not say whether its kind has namespaces.
                candidates = f"{namespace}/{owner['name']}", owner["name"]
                yield from filter(primary.entry, candidates)

    return owners


def mapped_by(
    informer: InformerHandle[Any], mapping: Callable[[Any], Iterable[str] | None]
) -> Mapper:
    require_function("the mapping", mapping, "obj")

    def keys(_: str, entry: Entry) -> Iterable[str]:
        found = mapping(informer.decode(entry))
        return map(checked_key, [found] if isinstance(found, str) else found or ())

    return keys


def checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f'a key is a string, "namespace/name" or "name", not {type(key).__name__}')
    if key.count("/") > 1 or not all(key.split("/")):
        raise ValueError(f'a key is "namespace/name" or "name", not {key[:300]!r}')
    return key


def _is_update(change: Change) -> bool:
    return change.type == MODIFIED and change.old is not None and not change.resync


def _states(change: Change) -> list[Entry]:
    entries = (change.old, change.entry) if _is_update(change) else (change.entry,)
    return [entry for entry in entries if entry is not None]


def _documents(change: Change) -> list[Any]:
    return [loads(entry.body()) for entry in _states(change)]


def _deleting(document: Any) -> bool:
    return bool(dig(document, "metadata", "deletionTimestamp"))


def _group_kind(api_version: str, kind: str) -> tuple[str, str]:
    return api_version.rpartition("/")[0], kind


def _beyond_status(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether more changed than the status, and what the server notes of a write to it."""
    noted = {"resourceVersion": None, "managedFields": None}
    if old.get("status") != new.get("status"):
        noted["generation"] = None  # It moves with the status of a kind without the subresource.
    before, after = (
        {**obj, "status": None, "metadata": (obj.get("metadata") or {}) | noted}
        for obj in (old, new)
    )
    return before != after
