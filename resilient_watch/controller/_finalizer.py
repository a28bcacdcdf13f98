"""Holding an object's deletion until it has been cleaned up.

Invariants:

- Each write names the version that it was worked out from, so a stale cache can neither undo
  another's finalizer nor touch a new object of the same name. The write just conflicts.
- After a write, the informer's event brings the key back. So `reconcile` sees only objects that
  have the finalizer, and `awaits` must let that event through any filter.
"""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from .._cache.compression import Entry
from .._json import loads
from .._protocol.errors import RequestError, dig
from .._protocol.selectors import is_label_key
from .._protocol.steps import Origin, group_url
from ..informer._handle import InformerHandle
from ..informer._store import Key
from ._callbacks import require_function
from ._rest import RestClient
from ._transforms import require_kept
from ._workers import Call

T_contra = TypeVar("T_contra", contravariant=True)

_WRITE_SECONDS = 35.0  # An admission webhook may take 30.
_EVENT_SECONDS = 10.0  # After which a key comes back even without the event of a write.


@dataclasses.dataclass(frozen=True)
class Finalizer(Generic[T_contra]):
    """Keeps each object from vanishing until `cleanup(key, obj)` has returned None.

    It is added before the first `reconcile`. Once the object is being deleted, `cleanup` runs
    instead, and may return seconds until again. A crash can repeat a cleanup that had finished.
    The controller needs `patch` on the kind.

    >>> Controller(guitars, reconcile, finalizer=Finalizer("example.com/unstring", cleanup))

    :param api_client: Writes go through this, or else through the primary informer's client.
    """

    name: str
    cleanup: Callable[[Key, T_contra], float | None]
    api_client: Any = dataclasses.field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and "/" in self.name and is_label_key(self.name)):
            raise ValueError(
                f"a finalizer's name has a domain, like 'example.com/cleanup', unlike {self.name!r}"
            )
        require_function("cleanup", self.cleanup, "key", "obj")


class Finalizing:
    """A `Finalizer` at work for one controller."""

    def __init__(self, finalizer: Finalizer[Any], primary: InformerHandle[Any]) -> None:
        self._name, self._cleanup = finalizer.name, finalizer.cleanup
        self._primary = primary
        self.refuse_selector()
        require_kept(primary, "a finalizer", "finalizers", "deletionTimestamp")
        self.caller = RestClient("Finalizer", finalizer.api_client, primary)
        self._cleaned: dict[str, str | None] = {}  # Uids whose finalizer the cache still shows.

    def refuse_selector(self) -> None:
        """A wrapper's selector shows only once it has made a request."""
        origin = self._origin()
        if self._primary.selective or (origin and origin.selectors):
            raise ValueError(
                "a finalizer cannot be used on an informer with a selector, since an object that "
                "left the selector could never be deleted; filter in reconcile instead"
            )

    def awaits(self, key: str, old: Any, new: Any) -> bool:
        """Whether an update, given as JSON, matters here whatever the user's filter says."""
        return key in self._cleaned or not all(self._name in _finalizers(obj) for obj in (old, new))

    def forget(self, key: str) -> None:
        self._cleaned.pop(key, None)

    def handle(
        self, key: Key, entry: Entry, call: Call, reconcile: Callable[[], float | None]
    ) -> float | None:
        document = loads(entry.body())
        held = self._name in _finalizers(document)
        if not held or self._cleaned.get(key) != entry.uid:
            self.forget(key)
        if not dig(document, "metadata", "deletionTimestamp"):
            return reconcile() if held else self._write(key, entry, present=True)
        if not held:
            return None
        if key not in self._cleaned:
            again = call("cleanup", self._cleanup, key, self._primary.decode(entry))
            if again is not None:
                return again
            self._cleaned[key] = entry.uid
        # Updates that came during the cleanup may have been filtered, so take the latest.
        latest = self._primary.entry(key)
        if latest is None or latest.uid != entry.uid:
            return None
        return self._write(key, latest, present=False)

    def _write(self, key: Key, entry: Entry, present: bool) -> float:
        others = [name for name in _finalizers(loads(entry.body())) if name != self._name]
        wanted = [*others, self._name] if present else others
        patch = {"metadata": {"resourceVersion": entry.version, "finalizers": wanted}}
        try:
            stored = self.caller.request("PATCH", self._path(key), patch, _WRITE_SECONDS)
        except RequestError as fault:
            if fault.code == 409 or (fault.code == 404 and f'"{key.name}"' in fault.message):
                return _EVENT_SECONDS
            raise
        if present and self._name not in _finalizers(stored):
            raise RuntimeError(f"the server dropped the finalizer {self._name}; is it a webhook?")
        return _EVENT_SECONDS

    def _origin(self) -> Origin | None:
        progress = self._primary.progress()
        return progress.origin if progress else None

    def _path(self, key: Key) -> str:
        origin = self._origin()
        assert origin is not None
        # Whatever comes before this is part of the client's host, as behind some proxies.
        group = re.sub(r".*(/api/v1|/apis/[^/]+/[^/]+)$", r"\1", group_url(origin.path))
        scope = f"/namespaces/{key.namespace}" if key.namespace else ""
        return f"{group}{scope}/{origin.plural}/{quote(key.name, safe='')}"


def _finalizers(document: Any) -> list[str]:
    return dig(document, "metadata", "finalizers") or []
