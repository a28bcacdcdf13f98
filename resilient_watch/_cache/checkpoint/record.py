"""What a checkpoint holds for one query: its state, and a row for each object.

The bytes written here are the file's format. They depend on nothing that the cache does in memory.
"""

import zlib
from collections.abc import Callable, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import msgspec
import zstandard

from ..origin import Origin
from . import failures
from .file import Damaged, File
from .server import Server

_DICTIONARY_BYTES = 32 << 10
# Speed before size. Each event finds the tables gone from the processor's cache, so they are small.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(
    -2, hash_log=12, min_match=7, write_checksum=True, write_content_size=True
)
_PAGE_ROWS, _PAGE_BYTES = 500, 4 << 20


class State(msgspec.Struct, gc=False):
    """All but the objects. The fields are those of a `Cache`, unless they say otherwise."""

    next: str = "first_list"  # What a start must do: "baseline", "first_list", "list" or "check".
    position: str | None = None
    complete: bool = False
    kind: tuple[str, str] | None = None
    deleting: str | None = None
    deleted: frozenset[str] = frozenset()
    # By key, the type of each event that the caller was given but may not have handled.
    unconfirmed: dict[str, str] = {}


class Row(NamedTuple):
    key: str
    uid: str | None
    version: str | None
    digest: int | None
    body: bytes


_encode = msgspec.json.Encoder().encode
_decode_state = msgspec.json.Decoder(State).decode
_decode_head = msgspec.json.Decoder(tuple[str | None, str | None, int | None]).decode


def query_name(origin: Origin, metadata_only: bool) -> bytes:
    selectors = dict(origin.selectors)
    return _encode({"path": origin.path, "selectors": selectors, "metadata_only": metadata_only})


class Record:
    """One stream's claim on one query. Unless they say so, its methods may wait for the disk."""

    def __init__(self, file: File, name: bytes, is_in_use: Callable[[], bool]) -> None:
        """`is_in_use` says whether the stream can still run. If not, another may take its place."""
        self._file = file
        self._name = name
        self._is_in_use = is_in_use
        self._id = 0
        self._dictionary: zstandard.ZstdCompressionDict | None = None
        self._compressor: zstandard.ZstdCompressor | None = None

    def claim(self, server: Server) -> State | None:
        """Returns the recorded state, or None for a query that the file does not know."""
        return self._file.transact(lambda database: self._claim(database, server))

    def release(self) -> None:
        """For `File.close`, which holds the lock."""
        if self._is_ours:
            del self._file.claims[self._name]

    def read(self, after: str | None) -> list[Row]:
        """The next few objects, in the order of their keys. Empty at the end."""
        return self._file.transact(lambda database: self._read(database, after))

    def clear(self) -> None:
        statement = "DELETE FROM objects WHERE query = ?"
        self._file.transact(lambda database: database.execute(statement, (self._id,)))

    def write(
        self, state: State, rows: Sequence[Row], gone: str | None, *, only_if_quick: bool = False
    ) -> bool:
        """Remove the key `gone`, and store `rows` and `state`, at once. Returns whether it did."""

        def work(database: Connection) -> None:
            if self._is_ours:
                self._write(database, state, rows, gone)

        size = sum([len(row.body) for row in rows])
        if only_if_quick:
            return self._file.transact_if_quick(work, size)
        self._file.transact(work, size)
        return True

    @property
    def _is_ours(self) -> bool:
        return self._file.claims.get(self._name) is self._is_in_use

    def _claim(self, database: Connection, server: Server) -> State | None:
        file, earlier = self._file, Server.load(database)
        if earlier is not None and not server.is_same(earlier):
            raise file.failure(failures.OTHER_SERVER.format(address=earlier.address))
        if (is_in_use := file.claims.get(self._name)) is not None and is_in_use():
            raise file.failure(failures.OTHER_STREAM)
        file.claims[self._name] = self._is_in_use
        server.save(database, earlier)
        database.execute("INSERT OR IGNORE INTO queries (name) VALUES (?)", (self._name,))
        self._id, dictionary, state, checksum = database.execute(
            "SELECT id, dictionary, state, checksum FROM queries LEFT JOIN states ON id = query "
            "WHERE name = ?",
            (self._name,),
        ).fetchone()
        if dictionary is not None:
            self._use(dictionary)
        if state is None:
            return None
        if not isinstance(state, bytes) or checksum != zlib.crc32(state):
            raise Damaged
        return _decode_state(state)

    def _use(self, dictionary: bytes) -> zstandard.ZstdCompressor:
        self._dictionary = zstandard.ZstdCompressionDict(dictionary, zstandard.DICT_TYPE_RAWCONTENT)
        self._dictionary.precompute_compress(compression_params=_PARAMETERS)
        self._compressor = zstandard.ZstdCompressor(
            dict_data=self._dictionary, compression_params=_PARAMETERS
        )
        return self._compressor

    def _read(self, database: Connection, after: str | None) -> list[Row]:
        decompress = zstandard.ZstdDecompressor(self._dictionary).decompress
        rows, size = [], 0
        for key, data in database.execute(
            "SELECT key, data FROM objects WHERE query = ? AND key > ? ORDER BY key LIMIT ?",
            (self._id, after or "", _PAGE_ROWS),
        ):
            if not isinstance(data, bytes):
                raise Damaged
            head, _, body = decompress(data).partition(b"\n")
            rows.append(Row(key, *_decode_head(head), body))
            if (size := size + len(body)) >= _PAGE_BYTES:
                break
        return rows

    def _write(
        self, database: Connection, state: State, rows: Sequence[Row], gone: str | None
    ) -> None:
        if gone is not None:
            database.execute("DELETE FROM objects WHERE query = ? AND key = ?", (self._id, gone))
        for key, uid, version, digest, body in rows:
            if (compressor := self._compressor) is None:
                sample = body[:_DICTIONARY_BYTES]  # Objects of one kind have much in common.
                database.execute(
                    "UPDATE queries SET dictionary = ? WHERE id = ?", (sample, self._id)
                )
                compressor = self._use(sample)
            data = compressor.compress(b"%b\n%b" % (_encode((uid, version, digest)), body))
            database.execute(
                "INSERT OR FAIL INTO objects VALUES (?, ?, ?) "
                "ON CONFLICT (query, key) DO UPDATE SET data = excluded.data",
                (self._id, key, data),
            )
        text = _encode(state)
        database.execute("REPLACE INTO states VALUES (?, ?, ?)", (self._id, text, zlib.crc32(text)))
