"""Reads the body of a urllib3 response."""

import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

import urllib3

from ..bodies import READ_SIZE, Inflater, check_error_size, is_gzip
from .chunks import arrivals, read_chunks


def body_of(response: Any, sock: Any = None) -> Iterator[bytes]:
    """The decoded body, in pieces that are never empty, each as soon as it has arrived."""
    if is_gzip(response.headers):
        pieces = _pieces(response, sock, decode=False)
        return itertools.chain.from_iterable(map(Inflater().inflate, pieces))
    return _pieces(response, sock, decode="Content-Encoding" in response.headers)


def _pieces(response: Any, sock: Any, decode: bool) -> Iterator[bytes]:
    if sock and response.chunked and not decode:
        yield from read_chunks(response._fp.fp.read1(), arrivals(sock))
        response._fp.close()  # Which tells the connection that it may be used again.
    else:
        yield from iter(functools.partial(response.read1, READ_SIZE, decode), b"")


def read_error(response: Any) -> urllib3.HTTPResponse:
    """A copy of a failed response with its body in memory. The client would read without limit."""
    body = bytearray()
    try:
        for piece in body_of(response):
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
