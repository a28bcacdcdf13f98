"""An informer, as a controller sees it."""

from collections import deque
from typing import Any

from .._cache.cache import DELETED, Change
from .._cache.compression import Entry
from ..informer._handle import InformerHandle
from ._writes import Collection, Server


class Source:
    """One of a controller's informers, and what is known of what it watches."""

    def __init__(self, handle: InformerHandle[Any], api_client: Any) -> None:
        """`api_client` is the informer's, or None if a wrapper hides it."""
        self.handle = handle
        self.deleted: deque[str | None] = deque(maxlen=1000)  # The uids that it lost last.
        self._ca = Server.of(api_client).ca if api_client else None
        self._watched: tuple[Server, Collection] | None = None
        self._kind: tuple[str, str] | None = None

    def note(self, change: Change) -> None:
        if change.type == DELETED and change.entry is not None:
            self.deleted.append(change.entry.uid)

    @property
    def healthy(self) -> bool:
        return self.handle.informer.status.healthy

    @property
    def watched(self) -> tuple[Server, Collection] | None:
        """Known once a request has been answered. With `namespaces=`, any watch stands for all."""
        for namespace in self.handle.namespaces if self._watched is None else ():
            progress = self.handle.progress(namespace)
            if progress and progress.origin and (collection := Collection.of(progress.origin)):
                if namespace is not None:
                    collection = collection._replace(namespace=None)
                server = Server(progress.origin.server, collection.prefix, self._ca)
                self._watched = server, collection
                break
        return self._watched

    @property
    def kind(self) -> tuple[str, str] | None:
        """The objects' apiVersion and kind, once known."""
        for namespace in self.handle.namespaces if self._kind is None else ():
            if (progress := self.handle.progress(namespace)) and progress.kind:
                self._kind = progress.kind
                break
        return self._kind

    def latest(self, key: str) -> Entry | None:
        """The object's latest state, even if it is a bad object."""
        rejection = self.handle.rejection(key)
        return (rejection and rejection.entry) or self.handle.entry(key)
