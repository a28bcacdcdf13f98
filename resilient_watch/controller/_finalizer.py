"""Holding an object's deletion until it has been cleaned up. It does no I/O.

Invariants:

- Each write names the version that it was worked out from, so a stale cache can neither undo
  another's finalizer nor touch a new object of the same name. The write just conflicts.
- After a write, the informer's event brings the key back. So `reconcile` sees a managed object only
  once it has the finalizer, and `concerns` must let that event through any filter.
"""

import dataclasses
import enum
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar
from urllib.parse import quote, urlencode

from .._cache.compression import Entry
from .._json import loads
from .._protocol.errors import RequestError, dig
from .._protocol.selectors import is_label_key, with_name
from .._protocol.steps import Steps
from ..informer._store import Key
from ._callbacks import require_function
from ._source import Source
from ._steps import Invoke, Request
from ._transforms import require_kept

T_contra = TypeVar("T_contra", contravariant=True)

_REQUEST_SECONDS = 35.0  # An admission webhook may take 30.
_REQUEUE_SECONDS = 10.0  # After a write, the key comes back this soon even if no event does.
_TRIES = 5  # Conflicts in a row, after which the key fails and backs off.


@dataclasses.dataclass(frozen=True)
class Finalizer(Generic[T_contra]):
    """Keeps each object from vanishing until `cleanup(key, obj)` has returned None.

    It is added before the first `reconcile`. Once the object is being deleted, `cleanup` runs
    instead, and may return seconds until again. A crash can repeat a cleanup that had finished.
    With an asyncio controller, `cleanup` is a coroutine function. It needs `patch` on the kind.

    >>> Controller(guitars, reconcile, finalizer=Finalizer("example.com/unstring", cleanup))

    :param only: Says of an object whether it gets the finalizer. The others are still reconciled.
        When it turns false, `cleanup` runs and the finalizer comes off.
    :param api_client: Writes go through this, or else through the controller's client.
    """

    name: str
    cleanup: Callable[[Key, T_contra], Awaitable[float | None] | float | None]
    _: dataclasses.KW_ONLY
    only: Callable[[T_contra], object] | None = None
    api_client: Any = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and "/" in self.name and is_label_key(self.name)):
            raise ValueError(
                f"a finalizer's name has a domain, like 'example.com/cleanup', unlike {self.name!r}"
            )
        require_function("cleanup", self.cleanup, "key", "obj", coroutine=None)
        if self.only is not None:
            require_function("only", self.only, "obj")


class Phase(enum.Enum):
    """Where an object stands with the finalizer."""

    UNMANAGED = enum.auto()  # It neither has nor needs it.
    UNPROTECTED = enum.auto()  # It needs it.
    PROTECTED = enum.auto()
    FINALIZING = enum.auto()  # It has it, and is being deleted or no longer needs it.
    RELEASED = enum.auto()  # It is being deleted, and waits only for others.


class Finalizing:
    """A `Finalizer` at work for one controller."""

    def __init__(self, finalizer: Finalizer[Any], primary: Source) -> None:
        self.name, self._cleanup, self._only = finalizer.name, finalizer.cleanup, finalizer.only
        self._primary, self._informer = primary, primary.handle
        # From key to uid: objects that are cleaned up, but whose finalizer the cache still shows.
        self._cleaned: dict[str, str | None] = {}
        self.refuse_selector()
        require_kept(primary.handle, "a finalizer", "finalizers", "deletionTimestamp")

    def refuse_selector(self) -> None:
        """A wrapper's selector shows only once it has made a request."""
        collection = self._primary.collection
        if self._informer.selective or (collection and collection.selectors):
            raise ValueError(
                "a finalizer cannot be used on an informer with a selector, since an object that "
                "left the selector could never be deleted; use Finalizer(only=...) instead"
            )

    def concerns(self, states: list[Entry], documents: list[Any]) -> bool:
        """Whether an update from one state to the next needs a call, whatever `when` says."""
        before, after = map(self._phase_or_none, states, documents)
        return before != after

    def forget(self, key: str) -> None:
        self._cleaned.pop(key, None)

    def run(self, key: Key, entry: Entry, reconcile: Steps[float | None]) -> Steps[float | None]:
        """One call's worth of work on an object. Returns the seconds until again."""
        phase = self._phase_of(entry)
        if phase is not Phase.FINALIZING or self._cleaned.get(key) != entry.uid:
            self.forget(key)
        if phase is Phase.RELEASED:
            return None
        if phase in (Phase.UNMANAGED, Phase.PROTECTED):
            return (yield from reconcile)
        if phase is Phase.FINALIZING and key not in self._cleaned:
            obj = self._informer.decode(entry)
            again: float | None = yield Invoke("cleanup", self._cleanup, key, obj)
            if again is not None:
                return again
            self._cleaned[key] = entry.uid
        yield from self._add_or_remove(key, entry, phase)
        return _REQUEUE_SECONDS

    def _phase_of(self, entry: Entry, document: Any = None) -> Phase:
        metadata = dig(document or loads(entry.body()), "metadata") or {}
        held = self.name in (metadata.get("finalizers") or ())
        if metadata.get("deletionTimestamp"):
            return Phase.FINALIZING if held else Phase.RELEASED
        if self._only is None or self._only(self._informer.decode(entry)):
            return Phase.PROTECTED if held else Phase.UNPROTECTED
        return Phase.FINALIZING if held else Phase.UNMANAGED

    def _phase_or_none(self, entry: Entry, document: Any) -> Phase | None:
        try:
            return self._phase_of(entry, document)
        except Exception:  # The call will raise it again, and fail.
            return None

    def _add_or_remove(self, key: Key, entry: Entry, phase: Phase) -> Steps[None]:
        """Retries a conflict from a fresh read, while the same object is still in that phase."""
        for tries_left in reversed(range(_TRIES)):
            try:
                return (yield from self._patch(key, entry, present=phase is Phase.UNPROTECTED))
            except RequestError as failure:
                if failure.code == 404 and f'"{key.name}"' in failure.message:
                    return
                if failure.code != 409 or not tries_left:
                    raise
            fresh = yield from self._read(key)
            if fresh is None or fresh.uid != entry.uid or self._phase_of(fresh) is not phase:
                return
            entry = fresh

    def _patch(self, key: Key, entry: Entry, present: bool) -> Steps[None]:
        others = [name for name in _finalizers(loads(entry.body())) if name != self.name]
        wanted = [*others, self.name] if present else others
        patch = {"metadata": {"resourceVersion": entry.version, "finalizers": wanted}}
        path = f"{self._collection_path(key)}/{quote(key.name, safe='')}"
        stored = yield Request("PATCH", path, patch, _REQUEST_SECONDS)
        if present and self.name not in _finalizers(stored):
            raise RuntimeError(f"the server dropped the finalizer {self.name}; is it a webhook?")

    def _read(self, key: Key) -> Steps[Entry | None]:
        """Lists one name, since the informer's role allows a `list` but may not allow a `get`."""
        query = urlencode({"fieldSelector": with_name(None, key.name)})
        page = yield Request("GET", f"{self._collection_path(key)}?{query}", None, _REQUEST_SECONDS)
        items = dig(page, "items")
        return self._informer.entry_from(key, items[0], self._primary.kind) if items else None

    def _collection_path(self, key: Key) -> str:
        collection = self._primary.collection
        assert collection is not None
        scope = f"/namespaces/{key.namespace}" if key.namespace else ""
        return f"{collection.root}{scope}/{collection.resource[1]}"


def _finalizers(document: Any) -> list[str]:
    return dig(document, "metadata", "finalizers") or []
