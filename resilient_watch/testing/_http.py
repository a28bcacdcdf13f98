"""The fake server's side of HTTP/1.1, on h11."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import responses
from urllib.parse import parse_qsl, unquote

import h11

from ._listener import Connection
from ._status import Json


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
    def parse(cls, method: str, target: str, headers: Mapping[str, str], body: bytes) -> "Request":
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


class HttpConnection:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._http = h11.Connection(h11.SERVER)

    async def read_request(self) -> Request | None:
        """Return the next request, or None if the connection is to be closed."""
        try:
            if self._http.their_state is not h11.IDLE:
                self._http.start_next_cycle()
            if not isinstance(head := await self._next_event(), h11.Request):
                return None
            body = b""
            while isinstance(part := await self._next_event(), h11.Data):
                body += part.data
        except h11.ProtocolError:  # The client sent "Connection: close", or something not HTTP.
            return None
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        return Request.parse(head.method.decode(), head.target.decode(), headers, body)

    async def respond(self, request: Request, code: int, body: Json) -> None:
        data = b"" if request.method == "HEAD" else encode(body)
        headers = [("Content-Length", str(len(data)))]
        if code >= 400 and "retryAfterSeconds" in body.get("details", {}):
            headers.append(("Retry-After", str(body["details"]["retryAfterSeconds"])))
        await self.send(response_head(code, *headers), h11.Data(data), h11.EndOfMessage())

    async def send(self, *events: h11.Event) -> None:
        await self.connection.send(b"".join(self._http.send(each) or b"" for each in events))

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.connection.receive())
        return event


def response_head(code: int, *headers: tuple[str, str]) -> h11.Response:
    all_headers = [("Content-Type", "application/json"), *headers]
    return h11.Response(status_code=code, reason=responses.get(code, ""), headers=all_headers)


def encode(body: Json) -> bytes:
    return json.dumps(body, separators=(",", ":")).encode() + b"\n"
