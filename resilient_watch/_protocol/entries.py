"""Turns the objects that a server sends into cache entries, as the caller's options shape them."""

import functools
from typing import Any

from .._cache.compression import Compressor, Entry
from .config import Config
from .frames import Head, dumps, loads

PARTIAL = "PartialObjectMetadata"


def key_of(head: Head) -> str:
    meta = head.metadata
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name or ""


class EntryMaker:
    def __init__(self, config: Config) -> None:
        self._options = config
        self._labels = config.keep_labels
        self._packer = Compressor()
        # Replicas have equal labels. The copy drops the encoder's spare room.
        self._intern = functools.lru_cache(1024)(lambda labels: bytes(memoryview(labels)))
        self.reshapes = config.metadata_only or config.transform is not None

    def shape(self, body: bytes, head: Head, kind: tuple[str, str] | None) -> bytes:
        """The object as the caller is to see it. `kind` is the collection's, if known."""
        if not head.kind and kind:  # List items of built-in kinds come without.
            body = body.replace(b"{", _opening(kind), 1)
        if not self.reshapes:
            return body
        document = loads(body)
        if self._options.metadata_only:
            document = {name: document.get(name) for name in ("kind", "apiVersion", "metadata")}
            name_kind(document, kind)
        if self._options.transform is not None:
            document = self._options.transform(document)
            if not isinstance(document, dict):
                raise TypeError(f"transform must return a dict, not {type(document).__name__}")
        return dumps(document)

    def entry(self, body: bytes, head: Head, population: int) -> Entry:
        meta = head.metadata
        entry = Entry(meta.uid, meta.resource_version, body)
        self._packer.add(entry, population)
        if self._labels and meta.labels:
            entry.labels = self._intern(dumps(meta.labels))
        return entry


@functools.lru_cache(64)
def _opening(kind: tuple[str, str]) -> bytes:
    return dumps({"kind": kind[1], "apiVersion": kind[0]})[:-1] + b","


def name_kind(document: dict[str, Any], kind: tuple[str, str] | None) -> None:
    """Put the true kind in place of the one that metadata-only answers carry."""
    if kind and document.get("kind") == PARTIAL:
        document["apiVersion"], document["kind"] = kind


def same_contents(entry: Entry, body: bytes) -> bool:
    known = entry.body()
    return known == body or bool(loads(known) == loads(body))
