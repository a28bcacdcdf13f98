"""From a change to the event that the caller sees."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import msgspec

from .._cache.cache import BOOKMARK, Change
from .._cache.compression import Entry
from .._json import loads, parse_json
from .models import Builder, models_of
from .return_types import builds_itself, own_type

T = TypeVar("T")
Event = dict[str, Any]
_PARSED_BYTES = 512 << 10  # Of JSON. Parsed, it takes about five times as much.


class Decoder:
    """Makes objects and events of one type. Whatever it returns belongs to the caller alone."""

    def __init__(
        self,
        package: str,
        return_type: Any,
        *,
        bookmarks: bool = False,
        unmarshal: Callable[[str, Any], Event | None] | None = None,
    ) -> None:
        """`unmarshal` is a subclass's override of `unmarshal_event`."""
        self._package, self._return_type = package, return_type
        self._bookmarks = bookmarks
        self._unmarshal = unmarshal
        # An override may build whatever class it is given.
        own = None if unmarshal else own_type(return_type)
        self._own = own.decode if own else None
        self._build: Builder | None = None
        if return_type and not (unmarshal or self._own):
            models = models_of(package)
            models.check(return_type)
            self._build = models.builder(return_type)
        self._keeps_raw = self._own is None or builds_itself(return_type)
        self.parser = None if unmarshal else own.parse if own else parse_json
        # The client's models take any JSON, but those of a CRD nest without limit.
        self.can_fail = bool(self._own) or "CustomResourceDefinition" in str(return_type)

    def event(self, change: Change) -> Event | None:
        """None if the caller is not to see this change."""
        name = change.type
        if not change.key and not (name == BOOKMARK and self._bookmarks):
            return None
        body, entry = change.body, change.entry
        if body is None:
            assert entry is not None
            body = entry.body()
        event: Event | None
        if self._unmarshal is not None:
            line = b'{"type":"%s","object":%s}' % (name.encode(), body)
            event = self._unmarshal(line.decode("utf-8", "replace"), self._return_type)
            if not isinstance(event, dict):
                return event
        elif entry is None or entry.decoded is None:
            event = self.assemble(name, body, change.document)
        elif self._build is not None:
            event = {"type": name, "object": entry.decoded, "raw_object": loads(body)}
        else:
            event = self.assemble(name, body, entry.decoded)
        if change.inferred:
            event["inferred"] = True
        elif change.resync:
            event["resync"] = True
        return event

    def assemble(self, name: str, body: bytes, document: Any = None) -> Event:
        is_object = name != BOOKMARK and name != "ERROR"
        if self._own is not None:
            try:
                if document is None or not is_object:
                    document = self._own(body) if is_object else loads(body)
                event = {"type": name, "object": document}
            except msgspec.ValidationError as error:
                event = {"type": name, "object": loads(body), "error": str(error)}
            return event | {"raw_object": loads(body)} if self._keeps_raw else event
        raw = loads(body) if document is None else document
        built = self._build(raw) if self._build is not None and is_object else raw
        return {"type": name, "object": built, "raw_object": raw}

    def object(self, entry: Entry) -> Any:
        """Raises for an object that does not fit."""
        decoded = entry.decoded
        return at_any_depth(self._object, entry.body()) if decoded is None else decoded

    def for_many(self) -> Callable[[Entry], Any]:
        """As `object`, for many callers who want the same few entries at about the same time."""
        if self._own is not None:
            return self.object
        build: Builder = msgspec.to_builtins
        if self._build is not None:
            build = models_of(self._package, copy_all=True).builder(self._return_type)
        return _ParsedOnce(build).object

    def _object(self, body: bytes) -> Any:
        if self._own is not None:
            return self._own(body)
        return loads(body) if self._build is None else self._build(loads(body))


class _ParsedOnce:
    """Keeps the latest entries parsed. `build` makes a private object of such a document."""

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._parsed: dict[int, tuple[Entry, Any]] = {}  # By id, which holding the entry reserves.
        self._bytes = 0

    def object(self, entry: Entry) -> Any:
        return at_any_depth(self._object, entry) if entry.decoded is None else entry.decoded

    def _object(self, entry: Entry) -> Any:
        if (parsed := self._parsed.get(id(entry))) is None:
            if self._bytes > _PARSED_BYTES:
                self._parsed, self._bytes = {}, 0
            body = entry.body()
            self._parsed[id(entry)] = parsed = entry, loads(body)
            self._bytes += len(body)
        return self._build(parsed[1])


def at_any_depth(decode: Callable[[Any], T], source: Any) -> T:
    """Decode a deeply nested object, however much of its stack the caller has used.

    A watcher has scanned every object that is cached, with less stack than a new thread has. So
    no object needs a trial decoding just to see how deep it is.
    """
    try:
        return decode(source)
    except RecursionError:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(decode, source).result()
