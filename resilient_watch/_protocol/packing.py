"""Keeps objects small: each is compressed against earlier objects of its collection."""

import threading
import weakref
from collections import deque
from typing import Any

import zstandard
from msgspec import Struct

_BATCH_BYTES = 256 << 10
_DICTIONARY_BYTES = 128 << 10
_SAMPLE_BYTES = 16 << 10
# Long matches only, and literals left as they are: what differs between objects is mostly random.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST,
    window_log=19,
    hash_log=14,
    chain_log=6,
    search_log=1,
    min_match=7,
    target_length=1,
)
_local = threading.local()


class Dictionary:
    """Sample objects. It lives for as long as a blob that was compressed against it."""

    __slots__ = ("__weakref__", "samples")

    def __init__(self, samples: bytes) -> None:
        self.samples = _raw_dictionary(samples)


class Entry(Struct, gc=False):
    """One state of one object. It may be packed at any time, but what it holds never changes."""

    uid: str | None
    version: str | None
    blob: bytes  # JSON, or that compressed against `dictionary`, which is set first.
    dictionary: Dictionary | None = None
    labels: bytes = b"null"  # As JSON, and only for an informer.
    decoded: Any = None  # Only for an informer with compact=False.

    def body(self) -> bytes:
        """The object as JSON. Safe from any thread."""
        blob = self.blob
        if not blob.startswith(zstandard.FRAME_HEADER):
            return blob
        # A decompressor is large and not thread-safe, so each thread keeps only its latest.
        if getattr(_local, "dictionary", None) is not self.dictionary:
            assert self.dictionary is not None
            _local.decompress = zstandard.ZstdDecompressor(self.dictionary.samples).decompress
            _local.dictionary = self.dictionary
        body: bytes = _local.decompress(blob)
        return body


class Packer:
    """Compresses the entries of one stream, and learns from those that compress badly.

    It works in batches, which finds the compressor's tables in the processor's cache and spares a
    small collection the work altogether. A new dictionary is made only once misfits have cost many
    times its size, and only so many may be alive, so dictionaries stay a small part of the memory.
    """

    def __init__(self) -> None:
        self._batch: list[Entry] = []
        self._batch_bytes = 0
        self._samples: deque[bytes] = deque()
        self._waste = self._sampled_at = self._tolerance = 0
        self._alive: weakref.WeakSet[Dictionary] = weakref.WeakSet()
        self._dictionary: Dictionary | None = None

    def add(self, entry: Entry, population: int) -> None:
        """`population` is how many objects are kept."""
        self._batch.append(entry)
        self._batch_bytes += len(entry.blob)
        if self._batch_bytes >= _BATCH_BYTES:
            self._pack(population)

    def _pack(self, population: int) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if self._dictionary is None:
            self._samples.extend(entry.blob[:_SAMPLE_BYTES] for entry in batch)
        if self._waste >= self._tolerance and len(self._alive) < 6 + population // 2000:
            self._learn()
        for entry in batch:
            body = entry.blob
            blob = self._compress(body)
            entry.dictionary = self._dictionary
            # The compressor's result still owns room for the worst case; a copy does not.
            entry.blob = bytes(memoryview(blob))
            if len(blob) * 10 > len(body):
                self._note_misfit(body, len(blob))

    def _note_misfit(self, body: bytes, size: int) -> None:
        self._waste += min(size, _SAMPLE_BYTES // 8)
        # Spaced out, since a listing brings the replicas of one workload together.
        if self._waste - self._sampled_at >= self._tolerance * len(body) // (2 * _DICTIONARY_BYTES):
            self._sampled_at = self._waste
            self._samples.append(body[:_SAMPLE_BYTES])
            self._trim()

    def _trim(self) -> None:
        excess = sum(map(len, self._samples)) - _DICTIONARY_BYTES
        while excess > 0:
            excess -= len(self._samples.popleft())

    def _learn(self) -> None:
        self._waste = self._sampled_at = 0
        self._tolerance = min(max(2 * self._tolerance, _DICTIONARY_BYTES), 16 * _DICTIONARY_BYTES)
        self._trim()
        samples = b"".join(self._samples)
        prepared = _raw_dictionary(samples)
        prepared.precompute_compress(compression_params=_PARAMETERS)
        self._compress = zstandard.ZstdCompressor(dict_data=prepared).compress
        self._dictionary = Dictionary(samples)
        self._alive.add(self._dictionary)


def _raw_dictionary(samples: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(samples, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
