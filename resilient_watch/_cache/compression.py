"""Keeps objects small: each is compressed against earlier objects of its collection."""

import threading
import weakref
from typing import Any

import zstandard
from msgspec import Struct

_BATCH_BYTES = 256 << 10
_DICTIONARY_BYTES = 512 << 10
_SAMPLE_BYTES = 16 << 10
_TRIAL = 8  # Objects that are compared, to see whether a sample would help.
_LEAST_WASTE, _MOST_WASTE = 4 << 10, 512 << 10
# Long matches only, and literals left as they are: what differs between objects is mostly random.
_PARAMETERS = zstandard.ZstdCompressionParameters(
    strategy=zstandard.STRATEGY_FAST,
    window_log=20,
    hash_log=16,
    chain_log=6,
    search_log=1,
    min_match=7,
    target_length=2,
)
_local = threading.local()


class Dictionary:
    """Sample objects. It lives for as long as a blob that was compressed against it.

    A blob refers to its dictionary by distance from the end, so samples can be added at the front.
    """

    __slots__ = ("__weakref__", "samples")

    def __init__(self) -> None:
        self.samples = zstandard.ZstdCompressionDict(b"")

    def add(self, sample: bytes) -> None:
        content = sample + self.samples.as_bytes()
        samples = zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
        samples.precompute_compress(compression_params=_PARAMETERS)
        self.samples = samples


class Entry(Struct, gc=False):
    """One state of one object. It may be compressed at any time, but what it holds stays."""

    uid: str | None
    version: str | None
    blob: bytes  # JSON, or that compressed against `dictionary`, which is set first.
    dictionary: Dictionary | None = None
    labels: bytes = b"null"  # As JSON, and only for an informer.
    decoded: Any = None  # Only for an informer with compact=False.
    digest: int | None = None  # Of the object before a `transform`, if there is one.

    def body(self) -> bytes:
        """The object as JSON. Safe from any thread."""
        blob = self.blob
        if self.dictionary is None or blob[:4] != zstandard.FRAME_HEADER:
            return blob
        samples = self.dictionary.samples
        # A decompressor is large and not thread-safe, so each thread keeps only its latest.
        if getattr(_local, "samples", None) is not samples:
            _local.decompress = zstandard.ZstdDecompressor(samples).decompress
            _local.samples = samples
        body: bytes = _local.decompress(blob)
        return body


class BadEntry(Entry, gc=True):
    """Stands in for a state of an object that could not be transformed or decoded."""

    error: Exception | None = None


class Compressor:
    """Compresses the entries of one stream, and takes samples of those that compress badly.

    It works in batches. That keeps zstd's tables in the processor's cache, and skips the work for a
    small collection and for an entry that is soon replaced.

    Learning costs little time or memory: samples are taken less often as the dictionary grows, and
    not at all if they do not help, and only a few dictionaries may be alive.
    """

    def __init__(self) -> None:
        self._batch: dict[int, Entry] = {}  # By id.
        self._batch_bytes = 0
        self._dictionary = Dictionary()
        self._alive = weakref.WeakSet([self._dictionary])
        self._waste = self._fits = self._misfits = 0  # Since the last sample.
        self._tolerance = 0  # The waste at which the next is taken.

    def add(self, entry: Entry, population: int, replaces: Entry | None = None) -> None:
        """`population` is how many objects are kept. `replaces` is an entry that will soon go."""
        if replaces is not None and replaces.dictionary is None and id(replaces) in self._batch:
            self._batch_bytes -= len(self._batch.pop(id(replaces)).blob)
        self._batch[id(entry)] = entry
        self._batch_bytes += len(entry.blob)
        if self._batch_bytes >= _BATCH_BYTES:
            self._compress_batch(population)

    def _compress_batch(self, population: int) -> None:
        batch, self._batch, self._batch_bytes = list(self._batch.values()), {}, 0
        if not self._tolerance:
            self._tolerance = _LEAST_WASTE
            self._sample(batch[0].blob, population)
        latest = [entry.blob for entry in batch[-_TRIAL:]]
        for entry in batch:
            body = entry.blob
            blob = self._compress(body)
            entry.dictionary = self._dictionary
            # The compressor's result still owns room for the worst case; a copy does not.
            entry.blob = b"".join((blob, b""))
            if (size := len(blob)) * 9 <= len(body):
                self._fits += 1
                continue
            self._misfits += 1
            self._waste += size if size < _LEAST_WASTE else _LEAST_WASTE
            if self._waste >= self._tolerance:
                self._learn(body, latest, population)

    def _learn(self, body: bytes, latest: list[bytes], population: int) -> None:
        least = _LEAST_WASTE + len(self._dictionary.samples) // 8
        helped = self._fits * 4 >= self._misfits  # A few fit by chance, even among random objects.
        self._waste = self._fits = self._misfits = 0
        if helped or self._have_much_in_common(latest):
            self._tolerance = least
        elif self._tolerance < _MOST_WASTE:
            self._tolerance = min(max(2 * self._tolerance, least), _MOST_WASTE)
        else:
            return
        self._sample(body, population)

    def _have_much_in_common(self, bodies: list[bytes]) -> bool:
        """Beyond what the dictionary has, as when the objects have changed shape."""
        starts = [body[:_SAMPLE_BYTES] for body in bodies]
        apart = sum(len(self._compress(start)) for start in starts)
        return 2 * len(self._compress_joined(b"".join(starts))) < apart

    def _sample(self, body: bytes, population: int) -> None:
        if len(self._dictionary.samples) >= _DICTIONARY_BYTES:
            if len(self._alive) >= 3 + population // 8000:
                return
            self._dictionary = Dictionary()
            self._alive.add(self._dictionary)
        self._dictionary.add(body[:_SAMPLE_BYTES])
        # zstd resizes a compressor's memory to suit its input. One that got single objects and
        # joined ones by turns would do so in each batch, which fragments the heap.
        self._compress, self._compress_joined = (
            zstandard.ZstdCompressor(dict_data=self._dictionary.samples).compress for _ in range(2)
        )
