"""Keeps the body of a response from taking more memory than it should."""

from collections.abc import Iterator, Mapping

from zlib_ng import zlib_ng as zlib  # It inflates a list in half the time of the standard one.

from .._protocol.errors import EventTooLarge
from .._protocol.frames import MAX_LINE

READ_SIZE = 64 << 10  # Larger pieces save little time, and fragment the heap.
_GZIP = 16 + zlib.MAX_WBITS


def is_gzip(headers: Mapping[str, str]) -> bool:
    return headers.get("Content-Encoding", "").lower() == "gzip"


class Inflater:
    """Inflates gzip in pieces of `READ_SIZE`. Older urllib3 and aiohttp set no such limit."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP)

    def inflate(self, data: bytes) -> Iterator[bytes]:
        piece = b""
        while data or len(piece) == READ_SIZE:
            try:
                piece = self._member.decompress(data, READ_SIZE)
            except zlib.error as error:  # type: ignore[misc]
                raise ConnectionError(f"the response is not valid gzip: {error}") from None
            data = self._member.unconsumed_tail
            if self._member.eof:  # A compressed watch has one member for each flush.
                data, self._member = self._member.unused_data, zlib.decompressobj(_GZIP)
            if piece:
                yield piece


def check_error_size(body: bytearray, status: int) -> None:
    if len(body) > MAX_LINE:
        raise EventTooLarge(f"the body of a {status} error is over {MAX_LINE >> 20} MiB")
