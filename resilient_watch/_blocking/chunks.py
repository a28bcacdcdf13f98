"""Reads a chunked body straight from its socket.

A watch sends a chunk for each event and a log one for each line. The layers of urllib3 and
`http.client` cost more for each of those than decrypting it does.
"""

import re
from collections.abc import Callable, Iterator

READ_SIZE = 64 << 10
_HEADER = re.compile(rb"(?:\r\n)?([0-9a-fA-F]{1,15})(?:[; ][^\r\n]*)?\r\n").match
_LONGEST_HEADER = 4096


def read_chunks(data: bytes, receive: Callable[[int], bytes]) -> Iterator[bytes]:
    """Yield the body as it arrives, to its very last byte. `data` is what has come so far."""
    parts: list[bytes] = []
    at = left = size = 0  # `left` is what the present chunk still lacks.
    ready = False
    while True:
        if left and at < len(data):
            parts.append(part := data[at : at + left])
            at, left, size = at + len(part), left - len(part), size + len(part)
            # Half a line is of no use yet, but a whole one must not wait.
            ready = ready or not left or size >= READ_SIZE or b"\n" in part
        elif not left and (header := _HEADER(data, at)):
            at, left = header.end(), int(header[1], 16)
            if not left:
                break
        else:
            if ready:
                yield b"".join(parts)
                parts, size, ready = [], 0, False
            data, at = _more(data[at:], receive), 0
    if parts:
        yield b"".join(parts)
    trailer = data[at - 2 :]
    while not trailer.endswith(b"\r\n\r\n"):
        trailer = _more(trailer, receive)


def _more(unread: bytes, receive: Callable[[int], bytes]) -> bytes:
    if len(unread) > _LONGEST_HEADER:
        raise ConnectionError("the response is not properly chunked")
    if not (data := receive(READ_SIZE)):
        raise ConnectionError("the connection closed before the response was complete")
    return unread + data
