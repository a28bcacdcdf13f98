"""Reads the body of a urllib3 response."""

import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

import urllib3

from ..._client import compat
from ..bodies import READ_SIZE, Inflater, check_error_size, is_gzip
from .chunks import arrivals, read_chunks


class Silence(urllib3.exceptions.ReadTimeoutError, TimeoutError):
    """A timeout. Loops that were written for `Watch` catch the first of these types."""

    def __init__(self, message: str) -> None:
        TimeoutError.__init__(self, message)

    def __reduce__(self) -> Any:
        return type(self), self.args


class Response:
    def __init__(self, response: Any) -> None:
        self.url = compat.full_url(response)
        self.socket = compat.socket_of(response)
        self._response = response
        self._timeout = 0.0
        self._body = _body(response, self.socket)

    def read(self, timeout: float) -> bytes:
        """The next decoded piece, as soon as it has arrived. Empty at the end."""
        if timeout != self._timeout and self.socket is not None and not self._response.closed:
            self.socket.settimeout(timeout)
            self._timeout = timeout
        if not (data := next(self._body, b"")):
            self._response.release_conn()
        return data

    def close(self) -> None:
        discard(self._response)


def _body(response: Any, sock: Any) -> Iterator[bytes]:
    if is_gzip(response.headers):
        pieces = _pieces(response, sock, decode=False)
        return itertools.chain.from_iterable(map(Inflater().inflate, pieces))
    return _pieces(response, sock, decode="Content-Encoding" in response.headers)


def _pieces(response: Any, sock: Any, decode: bool) -> Iterator[bytes]:
    if sock and response.chunked and not decode and (taken := compat.take_body(response)):
        buffered, finish = taken
        yield from read_chunks(buffered, arrivals(sock))
        finish()
    else:
        yield from iter(functools.partial(response.read1, READ_SIZE, decode), b"")


def read_error(response: Any) -> urllib3.HTTPResponse:
    """A copy of a failed response with its body in memory. The client would read without limit."""
    body = bytearray()
    try:
        for piece in _body(response, None):
            body += piece
            check_error_size(body, response.status)
    finally:
        discard(response)
    return urllib3.HTTPResponse(
        io.BytesIO(body),
        response.headers,
        response.status,
        reason=response.reason,
        preload_content=False,
        decode_content=False,
        enforce_content_length=False,
    )


def discard(response: Any) -> None:
    if isinstance(response, urllib3.HTTPResponse):
        response.close()
        response.release_conn()
