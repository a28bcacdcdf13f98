"""The part of `ResilientWatch` that does no I/O."""

import json
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from .._client import packages
from .._client.arguments import read_query
from .._client.decoding import Decoder, Event
from .._protocol.config import Backoff, Config, GiveUp, OnError, Transform
from .._protocol.frames import dumps
from .._protocol.merge import merge
from .._protocol.status import Status, combine
from .._protocol.steps import Steps
from .stream import Stream

_ONLY = object()  # The name of the source of a plain `stream()`.


class BaseWatch:
    _asynchronous = False

    def __init__(
        self,
        return_type: Any = None,
        *,
        dedup: bool = True,
        shared: bool = False,
        metadata_only: bool = False,
        transform: Transform | None = None,
        backoff: Backoff | None = None,
        give_up: GiveUp | None = None,
        on_error: OnError | None = None,
    ) -> None:
        if shared and not dedup:
            raise ValueError("shared=True needs the cache that dedup=False turns off")
        self._options = Config(dedup, metadata_only, transform, backoff, give_up, on_error)
        self._raw_return_type = return_type
        self._shared = shared
        self._stop = False
        self._package = packages.BLOCKING
        self._streams: dict[Hashable, Stream] = {}
        self._lines: list[weakref.ref[Any]] = []

    @property
    def resource_version(self) -> str | None:
        """A version that is safe to resume from, or None if there is none yet.

        >>> watch.stream(v1.list_node, resource_version=watch.resource_version)
        """
        stream = self._streams.get(_ONLY)
        return stream.cache.position if stream else None

    @resource_version.setter
    def resource_version(self, value: str | None) -> None:
        """Ignored. `Watch` and its subclasses set an object's version here, which is not safe."""

    @property
    def status(self) -> Status:
        """How the latest stream is doing. Safe to read from any thread."""
        return combine([stream.status() for stream in self._streams.values()])

    def stop(self) -> None:
        """End the loop within a second, and without an exception.

        Safe from any thread, a signal handler or the loop's body.
        """
        self._stop = True
        for reference in self._lines:
            if (line := reference()) is not None:
                line.stop()

    def get_return_type(self, func: Callable[..., Any]) -> Any:
        """The type of each event's `object`. A subclass may override it."""
        return self._raw_return_type or packages.item_type(self._package, func)

    def unmarshal_event(self, data: str, return_type: Any) -> Event | None:
        """Make an event of one line of JSON. A subclass may override it, at some cost in speed."""
        if not data or data.isspace():
            return None
        line = json.loads(data)
        return Decoder(self._package, return_type).assemble(line["type"], dumps(line["object"]))

    def _begin(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Stream, Steps[None]]:
        stream = self._stream(_ONLY, func, args, kwargs)
        self._streams = {_ONLY: stream}
        return stream, stream.machine.run()

    def _begin_all(
        self, sources: Mapping[Any, Any], kwargs: dict[str, Any]
    ) -> tuple[list[Stream], Steps[None], Callable[[Any], Any]]:
        if not isinstance(sources, Mapping) or not sources:
            raise ValueError("stream_all takes a non-empty dict from names to list functions")
        named = {name: self._stream(name, func, (), kwargs) for name, func in sources.items()}
        names, streams = list(named), list(named.values())
        if any(stream.query.is_log for stream in streams):
            raise TypeError("stream_all takes list functions; follow a pod log with stream()")
        self._streams = named

        def present(output: tuple[int, Any]) -> Any:
            index, change = output
            if (event := streams[index].present(change)) is not None:
                event["source"] = names[index]
            return event

        return streams, merge([stream.machine.run() for stream in streams]), present

    def _stream(
        self, name: Hashable, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Stream:
        query = read_query(func, args, kwargs, self._options, self._asynchronous)
        self._package = query.package
        return_type = unmarshal = None
        if query.config.deserialize and not query.is_log:
            return_type = self.get_return_type(func)
            if getattr(self.unmarshal_event, "__func__", None) is not BaseWatch.unmarshal_event:
                unmarshal = self.unmarshal_event
        bookmarks = query.config.bookmarks
        decoder = Decoder(query.package, return_type, bookmarks=bookmarks, unmarshal=unmarshal)
        return Stream(query, decoder, self._streams.get(name), self._shared)

    def _track(self, line: Any) -> None:
        """Let `stop()` reach `line`. The list is replaced, so that `stop()` needs no lock."""
        self._stop = False
        self._lines = [*(ref for ref in self._lines if ref() is not None), weakref.ref(line)]
