"""Keeps objects small: each is compressed against earlier objects of its collection."""

import threading
import weakref
from collections import deque

import zstandard

_DICTIONARY_BYTES = 64 << 10
_SAMPLE_BYTES = 16 << 10
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    1, source_size=8 << 10, dict_size=_DICTIONARY_BYTES, write_dict_id=False
)
_local = threading.local()


class Dictionary:
    """Sample objects. It lives for as long as a blob that was compressed against it."""

    __slots__ = ("__weakref__", "_samples")

    def __init__(self, samples: bytes) -> None:
        self._samples = _raw_dictionary(samples)

    def unpack(self, blob: bytes) -> bytes:
        """Safe from any thread."""
        # A decompressor is large and not thread-safe, so each thread keeps only its latest.
        if getattr(_local, "dictionary", None) is not self:
            _local.decompress = zstandard.ZstdDecompressor(self._samples).decompress
            _local.dictionary = self
        body: bytes = _local.decompress(blob)
        return body


class Packer:
    """Compresses the objects of one stream, and learns from those that compress badly.

    A new dictionary is made only once misfits have cost several times its size, and only so many
    may be alive, so dictionaries stay a small part of the memory whatever the objects are.
    """

    def __init__(self) -> None:
        self._samples: deque[bytes] = deque()
        self._sampled = 0
        self._waste = 0
        self._tolerance = 0
        self._alive: weakref.WeakSet[Dictionary] = weakref.WeakSet()
        self._dictionary: Dictionary | None = None

    def pack(self, body: bytes, population: int) -> tuple[bytes, Dictionary]:
        """Return the blob and its dictionary. `population` is how many objects are kept."""
        if self._dictionary is None or self._waste > self._tolerance:
            self._dictionary = self._learn(body, population)
        blob = self._compress(body)
        if len(blob) * 8 > len(body):
            self._waste += min(len(blob), _SAMPLE_BYTES // 8)
            self._sample(body)
        # The compressor's result still owns room for the worst case; a copy does not.
        return bytes(memoryview(blob)), self._dictionary

    def _sample(self, body: bytes) -> None:
        self._samples.append(sample := body[:_SAMPLE_BYTES])
        self._sampled += len(sample)
        while self._sampled > _DICTIONARY_BYTES:
            self._sampled -= len(self._samples.popleft())

    def _learn(self, body: bytes, population: int) -> Dictionary:
        self._waste = 0
        if self._dictionary and len(self._alive) > 8 + population // 1000:
            return self._dictionary
        self._tolerance = min(max(4 * self._tolerance, _SAMPLE_BYTES), 32 * _DICTIONARY_BYTES)
        self._sample(body)
        samples = b"".join(self._samples)
        prepared = _raw_dictionary(samples)
        prepared.precompute_compress(compression_params=_PARAMETERS)
        self._compress = zstandard.ZstdCompressor(dict_data=prepared).compress
        dictionary = Dictionary(samples)
        self._alive.add(dictionary)
        return dictionary


def _raw_dictionary(samples: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(samples, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
