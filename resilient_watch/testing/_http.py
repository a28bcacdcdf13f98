"""Just enough HTTP/1.1: requests with a length, kept alive, and answers whole or in chunks."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import responses
from urllib.parse import parse_qsl, unquote

from ._listener import Connection
from ._status import Json

LAST_CHUNK = b"0\r\n\r\n"


@dataclass(frozen=True)
class Request:
    """A request that reached a `FakeCluster`. Header names are in lower case.

    watches = [request for request in cluster.requests if request.is_watch]
    assert watches[0].query["labelSelector"] == "app=web"
    """

    method: str
    path: str
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    @classmethod
    def parse(cls, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Request:
        """Build a request from its target, which is a path with an optional query string."""
        path, _, query = target.partition("?")
        return cls(method, unquote(path), dict(parse_qsl(query)), headers, body)

    @property
    def is_watch(self) -> bool:
        """Whether this asks for a stream of events."""
        return self.method == "GET" and self.flag("watch")

    def flag(self, option: str) -> bool:
        """Read a boolean query option as the server does: all but "0" and "false" is true."""
        return self.query.get(option, "0").lower() not in ("0", "false")


async def read_request(connection: Connection, buffer: bytearray) -> Request | None:
    """Return the next request, or None if the client closes or sends something else."""
    while (end := buffer.find(b"\r\n\r\n")) < 0:
        if not await _receive_more(connection, buffer):
            return None
    first, *lines = buffer[:end].decode("latin-1").split("\r\n")
    headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
    try:
        method, target, _ = first.split(" ")
        stop = end + 4 + int(headers.get("content-length", 0))
    except ValueError:
        return None
    while len(buffer) < stop:
        if not await _receive_more(connection, buffer):
            return None
    body = bytes(buffer[end + 4 : stop])
    del buffer[:stop]
    return Request.parse(method, target, headers, body)


async def _receive_more(connection: Connection, buffer: bytearray) -> bool:
    data = await connection.receive()
    buffer += data
    return bool(data)


def response(code: int, body: Json) -> bytes:
    data = encode(body)
    headers = [f"Content-Length: {len(data)}"]
    if code >= 400 and (seconds := body.get("details", {}).get("retryAfterSeconds")) is not None:
        headers.append(f"Retry-After: {seconds}")
    return _head(code, *headers) + data


def stream_head() -> bytes:
    return _head(200, "Transfer-Encoding: chunked")


def chunk(event: Json) -> bytes:
    data = encode(event)
    return b"%x\r\n%b\r\n" % (len(data), data)


def encode(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode() + b"\n"


def _head(code: int, *headers: str) -> bytes:
    status = f"HTTP/1.1 {code} {responses.get(code, 'Unknown')}"
    return "\r\n".join([status, "Content-Type: application/json", *headers, "", ""]).encode()
