"""From bytes to lines, events and list items.

Objects stay bytes here. Only their identity is parsed, which costs a sixth of a full parse.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from .errors import EventTooLarge, ProtocolError, RequestError

Parser = Callable[[bytes], Any]

MAX_LINE = 64 << 20
_BATCH = 256 << 10


class Metadata(Struct, gc=False, rename="camel"):
    name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    labels: Any = None


class Head(Struct, gc=False, rename="camel"):
    """As much of an object as it takes to identify it."""

    metadata: Metadata
    kind: str | None = None
    api_version: str | None = None


class _ListMetadata(Struct, rename="camel"):
    resource_version: str | None = None
    token: str | None = msgspec.field(default=None, name="continue")


class Page(Struct, rename="camel"):
    items: list[Raw] | None = None
    kind: str = ""
    api_version: str = ""
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)


parse_json = msgspec.json.Decoder().decode
_decode_head = msgspec.json.Decoder(Head).decode
_decode_page = msgspec.json.Decoder(Page).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)
_TYPES = ("ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR")
_OPENINGS = {
    opening[:12]: (name, opening)
    for name in _TYPES
    for opening in [b'{"type":"%s","object":' % name.encode()]
}


def loads(data: bytes) -> Any:
    """Parse JSON. The server serves invalid UTF-8 and lone surrogates, which msgspec refuses."""
    try:
        return parse_json(data)
    except _UNREADABLE:
        return json.loads(data.decode("utf-8", "replace"))


def dumps(document: Any) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return json.dumps(document).encode()


def identify(body: bytes, labels: bool) -> Head:
    """The head of an object that is known to be well-formed. It has `labels` if asked."""
    # Built-in kinds say all that we need before their managed fields, so the rest can go unread.
    if (cut := body.find(b',"managedFields":', 0, 4096)) > 0:
        try:
            head = _decode_head(body[:cut] + b"}}")
            meta = head.metadata
            named = meta.name and meta.namespace and meta.uid and meta.resource_version
            if named and (meta.labels or not labels):
                return head
        except _UNREADABLE:
            pass
    try:
        return _decode_head(body)
    except _UNREADABLE:
        return msgspec.convert(loads(body), Head)


def parse_event(line: bytes, parse: Parser | None) -> tuple[str, bytes, Head | None, Any]:
    """Return the type, the object's bytes, its head, and what `parse` made of it, if anything.

    `parse` is what the caller will want anyway, and spares a scan to check that the line is JSON.
    An `ERROR` has no head, and always its parsed object.
    """
    name, opening = _OPENINGS.get(line[:12], ("ERROR", b""))
    if name != "ERROR" and line.startswith(opening) and line[-1] == 125:
        body = line[len(opening) : -1]
        try:
            if parse is None:
                return name, body, _decode_head(body), None
            document = parse(body)
            if type(document) is dict:
                return name, body, msgspec.convert(document, Head), document
            return name, body, identify(body, labels=False), document
        except _UNREADABLE:
            pass
    try:
        event = loads(line)
        name, document = event["type"], event["object"]
        if name == "ERROR":
            return name, b"", None, document
        if name in _TYPES:
            return name, dumps(document), msgspec.convert(document, Head), None
    except (ValueError, LookupError, TypeError, msgspec.DecodeError):
        pass
    raise not_an_event(line)


def not_an_event(line: bytes) -> RequestError:
    # The line may hold Secrets, so the error tells only its size.
    return RequestError(
        ProtocolError(
            f"the answer was no watch event but {len(line)} other bytes; "
            "does a proxy or a wrapper drop watch=true?"
        )
    )


class Lines:
    """Cuts a stream at newlines, in time linear in its length."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes, without their newlines."""
        lines = []
        start = 0
        # `find` uses memchr, which `split` does not; lines here are long.
        while (end := data.find(b"\n", start)) >= 0:
            line = data[start:end]
            if self._parts:
                self._hold(line)
                line = self.take_rest()
            lines.append(line)
            start = end + 1
        if start < len(data):
            self._hold(data[start:])
        return lines

    def feed_block(self, data: bytes) -> bytes:
        """Return the same lines as one block, with their newlines."""
        block, newline, rest = data.rpartition(b"\n")
        if newline:
            self._hold(block + newline)
            block = self.take_rest()
        if rest:
            self._hold(rest)
        return block

    def take_rest(self) -> bytes:
        """Return and forget what follows the last newline."""
        rest = b"".join(self._parts)
        self._parts = []
        self._size = 0
        return rest

    def _hold(self, part: bytes) -> None:
        self._size += len(part)
        if self._size > MAX_LINE:
            raise EventTooLarge(f"one event or line is over the limit of {MAX_LINE >> 20} MiB")
        self._parts.append(part)


class PageReader:
    """Parses a list as it arrives, so that neither memory nor any one pause grows with its size.

    A batch is cut where an item seems to start. A cut inside an item leaves brackets open and
    fails to parse, so a batch that parses was cut rightly.
    """

    # Up to the first key of the first item, which all the items of a list share.
    _START = re.compile(rb'(\{.{0,8192}?"items": ?\[)(\{"\w+":)')

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._threshold = _BATCH

    def feed(self, data: bytes) -> Page | None:
        """Return a page with the next few items, if enough has arrived."""
        buffer = self._buffer
        buffer += data
        if len(buffer) < self._threshold:
            return None
        self._threshold = 2 * len(buffer)
        if not (start := self._START.match(buffer)):
            return None
        first, key = start.end(1), start[2]
        cut = buffer.rfind(b"}," + key) + 1 or buffer.rfind(b"}, " + key) + 1
        if cut < first:
            return None
        try:
            page = _parse_page(b"".join((memoryview(buffer)[:cut], b"]}")))
        except RequestError:
            return None
        if not page.kind and key != b'{"apiVersion":':
            return None  # The items need the list's kind, which is yet to come.
        del buffer[first : buffer.index(b"{", cut)]
        self._threshold = _BATCH
        return page

    def finish(self) -> Page:
        """Return the last items, with the version and the continue token of the page."""
        page = _parse_page(bytes(self._buffer))
        if page.items is None and not page.kind.endswith("List"):
            if page.kind in ("", "Status"):
                raise _not_a_list()
            raise TypeError(
                "this function returns one object, which cannot be watched; use the list "
                "function with field_selector='metadata.name=...'"
            )
        return page


def _parse_page(data: bytes) -> Page:
    try:
        return _decode_page(data)
    except _UNREADABLE:
        pass
    try:
        document = loads(data)
        items = [Raw(dumps(item)) for item in document.pop("items") or ()]
        return msgspec.structs.replace(msgspec.convert(document, Page), items=items)
    except (ValueError, LookupError, TypeError, AttributeError, msgspec.DecodeError):
        raise _not_a_list() from None


def _not_a_list() -> RequestError:
    return RequestError(ProtocolError("the answer to a list request was no complete list"))
