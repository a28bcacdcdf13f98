"""From bytes to lines, events and list items.

Objects stay bytes here. Only their identity is parsed, which costs a sixth of a full parse.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from .._json import UNREADABLE, dumps, loads
from .errors import EventTooLarge, ProtocolError, RequestError

Parser = Callable[[bytes], Any]

MAX_LINE = 64 << 20
_BATCH = 64 << 10
_MOST_CUTS = 16  # That are tried, before an item is taken to be over the limit.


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


class DeepHead(Head):
    """The head of an object that nests too deeply to be parsed."""


class WatchEvent(Struct, gc=False):
    type: str
    body: bytes
    head: Head
    document: Any = None  # The object, if it has been parsed. That of an `ERROR` always has.


class _ListMetadata(Struct, rename="camel"):
    resource_version: str | None = None
    token: str | None = msgspec.field(default=None, name="continue")


class Page(Struct, rename="camel"):
    items: list[Raw] | None = None
    kind: str = ""
    api_version: str = ""
    metadata: _ListMetadata = msgspec.field(default_factory=_ListMetadata)
    has_deep_item: bool = False


_decode_head = msgspec.json.Decoder(Head).decode
_decode_page = msgspec.json.Decoder(Page).decode
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_BRACKETS = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"|([\[{])|([\]}])')
_CLOSING_BRACE = ord("}")
_TYPES = ("ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR")
_OPENINGS = {
    opening[:12]: (name, opening)
    for name in _TYPES
    for opening in [b'{"type":"%s","object":' % name.encode()]
}


def identify(body: bytes, labels: bool, thorough: bool = False) -> Head:
    """The head of an object that is known to be well-formed. It has `labels` if asked."""
    # Built-in kinds say all that we need before their managed fields, so the rest can go unread.
    if not thorough and (cut := body.find(b',"managedFields":', 0, 4096)) > 0:
        try:
            head = _decode_head(body[:cut] + b"}}")
            meta = head.metadata
            named = meta.name and meta.namespace and meta.uid and meta.resource_version
            if named and (meta.labels or not labels):
                return head
        except (*UNREADABLE, RecursionError):
            pass
    try:
        try:
            return _decode_head(body)
        except UNREADABLE:
            return msgspec.convert(loads(body), Head)
    except RecursionError:
        return msgspec.convert(loads(_cut_out(body, 4)[0]), DeepHead)


def parse_event(line: bytes, parse: Parser | None) -> WatchEvent:
    """`parse` is what the consumer will want anyway, and spares a scan to check for JSON."""
    name, opening = _OPENINGS.get(line[:12], ("ERROR", b""))
    if name != "ERROR" and line.startswith(opening) and line[-1] == _CLOSING_BRACE:
        body = line[len(opening) : -1]
        try:
            if parse is None:
                return WatchEvent(name, body, _decode_head(body))
            document = parse(body)
            if type(document) is dict:
                return WatchEvent(name, body, msgspec.convert(document, Head), document)
            return WatchEvent(name, body, identify(body, labels=False), document)
        except (*UNREADABLE, RecursionError):
            pass
    try:
        return _parse_any_event(line)
    except (json.JSONDecodeError, LookupError, TypeError, msgspec.DecodeError):
        raise not_an_event(line) from None


def _parse_any_event(line: bytes) -> WatchEvent:
    try:
        event = loads(line)
        body = dumps(event["object"])
    except RecursionError:
        outline, (body, *_) = _cut_out(line, 2)
        event = loads(outline)
    if event["type"] == "ERROR":
        return WatchEvent("ERROR", b"", Head(Metadata()), event["object"])
    if event["type"] not in _TYPES:
        raise not_an_event(line)
    return WatchEvent(event["type"], body, identify(body, labels=True, thorough=True))


def _cut_out(data: bytes, depth: int) -> tuple[bytes, list[bytes]]:
    """Put null in place of each object or array at `depth`, and return those too.

    It needs no stack, so it serves for JSON that nests too deeply for a parser.
    """
    outline, pieces = [], []
    level = start = 0
    for token in _BRACKETS.finditer(data):
        if token[1]:
            level += 1
            if level == depth:
                outline.append(data[start : token.start()])
                start = token.start()
        elif token[2]:
            if level == depth:
                pieces.append(data[start : token.end()])
                start = token.end()
            level -= 1
    return b"null".join([*outline, data[start:]]), pieces or [b""]


def too_large(what: str) -> EventTooLarge:
    return EventTooLarge(f"{what} is over the limit of {MAX_LINE >> 20} MiB")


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

    @property
    def in_line(self) -> bool:
        return bool(self._parts)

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

    def take_rest(self) -> bytes:
        """Return and forget what follows the last newline."""
        rest = b"".join(self._parts)
        self._parts = []
        self._size = 0
        return rest

    def _hold(self, part: bytes) -> None:
        self._size += len(part)
        if self._size > MAX_LINE:
            raise too_large("one event or line")
        self._parts.append(part)


class PageReader:
    """Parses a list as it arrives, so that neither memory nor any one pause grows with its size.

    A batch is cut where an item seems to start. A cut inside an item leaves brackets open and
    fails to parse, so a batch that parses was cut rightly.
    """

    # Up to the first key of the first item, which all the items of a list share.
    _START = re.compile(rb'(\{.{0,8192}?"items": ?\[)(\s*\{\s*"\w+":)', re.DOTALL)

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._threshold = _BATCH
        self._whole = 0  # So much of the buffer is known to be whole items.

    def feed(self, data: bytes) -> Page | None:
        """Return a page with the next few items, if enough has arrived."""
        buffer = self._buffer
        buffer += data
        if len(buffer) < self._threshold:
            return None
        at_limit = len(buffer) - self._whole > MAX_LINE
        page = self._take_items(_MOST_CUTS if at_limit else 1)
        if len(buffer) - self._whole > MAX_LINE:
            raise too_large("one item of a list")
        self._threshold = _BATCH if page else min(2 * len(buffer), self._whole + MAX_LINE + 1)
        return page

    def _take_items(self, tries: int) -> Page | None:
        buffer = self._buffer
        if not (start := self._START.match(buffer)):
            return None
        first, key, cut = start.end(1), start[2], len(buffer)
        for _ in range(tries):
            cut = buffer.rfind(b"}," + key, 0, cut) + 1 or buffer.rfind(b"}, " + key, 0, cut) + 1
            if cut < first:
                return None
            try:
                page = _parse_page(b"".join((memoryview(buffer)[:cut], b"]}")))
            except RequestError:
                continue
            if not page.kind and not key.endswith(b'"apiVersion":'):
                self._whole = cut  # The items need the list's kind, which is yet to come.
                return None
            del buffer[first : buffer.index(key, cut)]
            return page
        return None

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
    except msgspec.DecodeError:
        if not _SURROGATE.search(data):  # The only valid JSON that it refuses in this way.
            raise _not_a_list() from None
    except (UnicodeDecodeError, RecursionError):
        pass
    try:
        return _parse_any_page(data)
    except (json.JSONDecodeError, LookupError, TypeError, AttributeError, msgspec.DecodeError):
        raise _not_a_list() from None


def _parse_any_page(data: bytes) -> Page:
    try:
        document = loads(data)
        items, deep = [dumps(item) for item in document.pop("items") or ()], False
    except RecursionError:
        outline, items = _cut_out(data, 3)
        document, deep = loads(outline) | {"items": None}, True
    page = msgspec.convert(document, Page)
    return msgspec.structs.replace(page, items=list(map(Raw, items)), has_deep_item=deep)


def _not_a_list() -> RequestError:
    return RequestError(ProtocolError("the answer to a list request was no complete list"))
