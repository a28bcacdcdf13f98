"""An informer, as a controller sees it."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from .._cache.cache import DELETED, Change
from .._cache.compression import Entry
from ..informer._handle import InformerHandle, Progress
from ._writes import Collection, Server


class Source:
    """One of a controller's informers, and what is known of what it watches."""

    def __init__(self, handle: InformerHandle[Any], api_client: Any) -> None:
        """`api_client` is the informer's, or None if a wrapper hides it."""
        self.handle = handle
        self.deleted: deque[str | None] = deque(maxlen=1000)  # The uids deleted most recently.
        self._ca = Server.of(api_client).ca if api_client else None
        self._collection: Collection | None = None
        self._kind: tuple[str, str] | None = None

    def note(self, change: Change) -> None:
        if change.type == DELETED and change.entry is not None:
            self.deleted.append(change.entry.uid)

    @property
    def healthy(self) -> bool:
        return self.handle.informer.status.healthy

    @property
    def collection(self) -> Collection | None:
        """Known once a request has been answered. With `namespaces=`, any watch stands for all."""
        if self._collection is None:
            for namespace, progress in self._watches():
                if progress.origin and (found := Collection.of(progress.origin, self._ca)):
                    self._collection = found._replace(namespace=None) if namespace else found
                    break
        return self._collection

    @property
    def kind(self) -> tuple[str, str] | None:
        """The objects' apiVersion and kind, once known."""
        if self._kind is None:
            self._kind = next((each.kind for _, each in self._watches() if each.kind), None)
        return self._kind

    def _watches(self) -> Iterator[tuple[str | None, Progress]]:
        for namespace in self.handle.namespaces:
            if progress := self.handle.progress(namespace):
                yield namespace, progress

    def latest(self, key: str) -> Entry | None:
        """The object's latest state, even if it is a bad object."""
        rejection = self.handle.rejection(key)
        return (rejection and rejection.entry) or self.handle.entry(key)
