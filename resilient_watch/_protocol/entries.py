"""Turns the objects that a server sends into cache entries, as the caller's options shape them."""

import functools
import zlib
from typing import Any

from .._cache.cache import Cache
from .._cache.compression import BadEntry, Compressor, Entry
from .._cache.diff import same_state
from .._json import dumps, loads
from .config import Config
from .frames import DeepHead, Head

PARTIAL = "PartialObjectMetadata"


def key_of(head: Head) -> str:
    meta = head.metadata
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name or ""


class EntryMaker:
    def __init__(self, config: Config, cache: Cache) -> None:
        self._config = config
        self._cache = cache
        self._compressor = config.compressor or Compressor()
        # Replicas have equal labels. The copy drops the encoder's spare room.
        self._intern = functools.lru_cache(1024)(lambda labels: bytes(memoryview(labels)))
        self.reshapes = config.metadata_only or config.transform is not None

    def listed(self, key: str, body: bytes, head: Head, population: int) -> Entry:
        """The entry for an item of a listing, which also tells the cache the collection's kind."""
        cache = self._cache
        if head.kind and head.api_version and head.kind != PARTIAL:
            cache.kind = (head.api_version, head.kind)  # A CRD may call its lists anything.
        elif not head.kind and cache.kind:  # List items of built-in kinds come without.
            body = body.replace(b"{", _opening(cache.kind), 1)
        return self.make(body, head, cache.objects.get(key), population)

    def make(self, body: bytes, head: Head, old: Entry | None, population: int) -> Entry:
        """Returns `old` itself if the object is unchanged. `population` is how many are kept."""
        config, meta = self._config, head.metadata
        entry = Entry(meta.uid, meta.resource_version, body)
        try:
            if head.__class__ is DeepHead:
                raise RecursionError(f"the object {key_of(head)!r} nests too deeply to be read")
            if config.transform is not None:
                # A transform may give another result each time, so its input is what we compare.
                entry.digest = zlib.crc32(body)
                if old is not None and old.digest == entry.digest and same_state(old, entry):
                    return old
            if self.reshapes:
                entry.blob = self._reshape(body)
            if old is not None and old.version == entry.version and same_state(old, entry):
                return old
            if config.validate is not None:
                config.validate(entry)
        except Exception as error:
            if not config.skip_bad_objects:
                raise
            return BadEntry(meta.uid, meta.resource_version, b"{}", error=error)
        if config.keep_labels and meta.labels:
            entry.labels = self._intern(dumps(meta.labels))
        self._compressor.add(entry, population, old)
        return entry

    def raw(self, body: bytes, population: int) -> Entry:
        """An entry that only keeps `body` small, until there is time to make a real one."""
        entry = Entry(None, None, body)
        self._compressor.add(entry, population)
        return entry

    def bookmark(self, body: bytes, head: Head) -> bytes:
        return dumps(self._with_true_kind(loads(body))) if head.kind == PARTIAL else body

    def _reshape(self, body: bytes) -> bytes:
        document = loads(body)
        if self._config.metadata_only:
            kept = {name: document.get(name) for name in ("kind", "apiVersion", "metadata")}
            document = self._with_true_kind(kept)
        if self._config.transform is not None:
            document = self._config.transform(document)
            if not isinstance(document, dict):
                raise TypeError(f"transform must return a dict, not {type(document).__name__}")
        return dumps(document)

    def _with_true_kind(self, document: dict[str, Any]) -> dict[str, Any]:
        """Metadata-only answers carry a kind of their own."""
        if self._cache.kind and document.get("kind") == PARTIAL:
            document["apiVersion"], document["kind"] = self._cache.kind
        return document


@functools.lru_cache(64)
def _opening(kind: tuple[str, str]) -> bytes:
    return dumps({"kind": kind[1], "apiVersion": kind[0]})[:-1] + b","
