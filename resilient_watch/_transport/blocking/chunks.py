"""Reads a chunked body straight from its socket.

Unlike urllib3's `read_chunked`, it takes many chunks at once. docs/benchmarks.md has the saving.
"""

import contextlib
import functools
import mmap
import re
import socket
import ssl
import time
from collections.abc import Iterator
from typing import Any

from ..._protocol.signals import from_signal_handler

_READ_SIZE = 96 << 10
_BURST, _INTERVAL = 8, 0.001  # After so many reads in a row that waited for less, a burst is on.
_HEADER = re.compile(rb"(?:\r\n)?([0-9a-fA-F]{1,15})(?:[; ][^\r\n]*)?\r\n").match
_LONGEST_HEADER = 4096


def arrivals(sock: Any) -> Iterator[bytes]:
    """Yield what the socket receives, until it closes. A lone event never waits.

    TLS gives one record for each read, and waking up for each costs more than parsing it. So a
    burst is read once in `_INTERVAL`, with all that has arrived, unless that fills the buffer.
    """
    # `recv` allocates the full size and then shrinks it, which fragments the heap. A mapping takes
    # only the pages that are used, and gives them back.
    buffer = memoryview(mmap.mmap(-1, _READ_SIZE, access=mmap.ACCESS_COPY))
    prompt_reads, asked = 0, time.monotonic()
    while size := sock.recv_into(buffer):
        read_at = time.monotonic()
        prompt_reads = prompt_reads + 1 if read_at - asked < _INTERVAL else 0
        in_burst = prompt_reads > _BURST and isinstance(sock, socket.socket)  # Not pyOpenSSL's.
        if in_burst:
            size = _add_backlog(sock, buffer, size)
        yield bytes(buffer[:size])
        if in_burst and size < _READ_SIZE and (pause := read_at + _INTERVAL - time.monotonic()) > 0:
            time.sleep(pause)
        asked = time.monotonic()


def _add_backlog(sock: Any, buffer: memoryview, size: int) -> int:
    timeout = sock.gettimeout()
    sock.settimeout(0)
    try:
        while size < _READ_SIZE and (more := sock.recv_into(buffer[size:])):
            size += more
    except (BlockingIOError, ssl.SSLWantReadError):
        pass
    except OSError as error:
        if from_signal_handler(error):
            raise
        forget_tls_error()  # The next read will find the connection closed.
    sock.settimeout(timeout)
    return size


def forget_tls_error() -> None:
    """Call this on a thread whose read has failed.

    With a recent OpenSSL, Python leaves a broken pipe in the thread's error queue. Every later read
    on that thread that has to wait then fails with it, on any connection, the caller's own too.
    Python empties the queue when it refuses a list of ciphers.
    """
    with contextlib.suppress(ssl.SSLError):
        _spare_context().set_ciphers("none")


@functools.cache
def _spare_context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def read_chunks(data: bytes, source: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the body as it arrives, to its very last byte. `data` is what has come so far."""
    parts: list[bytes] = []
    at = left = size = 0  # `left` is what the present chunk still lacks.
    ready = False
    while True:
        if left and at < len(data):
            parts.append(part := data[at : at + left])
            at, left, size = at + len(part), left - len(part), size + len(part)
            # Half a line is of no use yet, but a whole one must not wait.
            ready = ready or not left or size >= _READ_SIZE or b"\n" in part
        elif not left and (header := _HEADER(data, at)):
            at, left = header.end(), int(header[1], 16)
            if not left:
                break
        else:
            if ready:
                yield b"".join(parts)
                parts, size, ready = [], 0, False
            data, at = _more(data[at:], source), 0
    if parts:
        yield b"".join(parts)
    trailer = data[at - 2 :]
    while not trailer.endswith(b"\r\n\r\n"):
        trailer = _more(trailer, source)


def _more(unread: bytes, source: Iterator[bytes]) -> bytes:
    if len(unread) > _LONGEST_HEADER:
        raise ConnectionError("the response is not properly chunked")
    if not (data := next(source, b"")):
        raise ConnectionError("the connection closed before the response was complete")
    return unread + data
