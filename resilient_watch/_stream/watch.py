"""The part of `ResilientWatch` that does no I/O."""

import json
import os
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from .._client import packages
from .._client.arguments import read_query
from .._client.decoding import Decoder, Event
from .._json import dumps
from .._protocol.config import Backoff, Config, GiveUp, OnError, Transform
from .._protocol.status import Status, combine
from .._protocol.steps import Steps
from .laps import Ending, Lap, Latest, latest_of_task
from .stream import ONLY, Stream, run_loop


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
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        if shared and not dedup:
            raise ValueError("shared=True needs the cache that dedup=False turns off")
        path = None if checkpoint is None else _checkpoint_path(checkpoint, dedup, shared)
        self._options = Config(dedup, metadata_only, transform, backoff, give_up, on_error, path)
        self._raw_return_type = return_type
        self._shared = shared
        self._stopped = False
        self._package = packages.BLOCKING
        self._streams: dict[Hashable, Stream] = {}
        self._connections: list[weakref.ref[Any]] = []
        self._assigned: str | None = None  # To `resource_version`.
        self._overridden: Lap | None = None  # Whose position that hides.

    @property
    def resource_version(self) -> str | None:
        """A version that is safe to resume from, or None if there is none yet.

        One that you assign between two streams reads back until the next has a position.

        >>> watch.stream(v1.list_node, resource_version=watch.resource_version)
        """
        stream = self._streams.get(ONLY)
        if stream is None or stream.lap is self._overridden:
            return self._assigned
        return stream.lap.cache.position or self._assigned

    @resource_version.setter
    def resource_version(self, value: str | None) -> None:
        # While a stream runs, `Watch.unmarshal_event` sets an object's version, which is not safe.
        stream = self._streams.get(ONLY)
        if stream is None or not stream.is_running:
            self._assigned = value
            has_ended = stream is not None and stream.lap.ending is not Ending.OPEN
            self._overridden = stream.lap if stream and has_ended else None

    @property
    def _stop(self) -> bool:
        """Programs and subclasses read and set this flag of `Watch`."""
        return self._stopped

    @_stop.setter
    def _stop(self, value: bool) -> None:
        self._stopped = value
        for reference in self._connections if value else ():
            if (connection := reference()) is not None:
                connection.stop()

    @property
    def status(self) -> Status:
        """How the latest stream is doing. Safe to read from any thread."""
        return combine([stream.status() for stream in self._streams.values()])

    def stop(self) -> None:
        """End the loop within a second, and without an exception.

        Safe from any thread, a signal handler or the loop's body.
        """
        self._stop = True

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
    ) -> tuple[Stream, Steps[None], Callable[[Any], Any]]:
        stream = self._stream(ONLY, func, args, kwargs)
        self._hold_streams({ONLY: stream})
        if stream.query.is_log:
            return stream, stream.follow_log(), str
        return stream, self._run(), stream.present

    def _begin_all(
        self, sources: Mapping[Any, Any], kwargs: dict[str, Any]
    ) -> tuple[list[Stream], Steps[None], Callable[[Any], Any]]:
        if not isinstance(sources, Mapping) or not sources:
            raise ValueError("stream_all takes a non-empty dict from names to list functions")
        named = {name: self._stream(name, func, (), kwargs) for name, func in sources.items()}
        names, streams = list(named), list(named.values())
        if any(stream.query.is_log for stream in streams):
            raise TypeError("stream_all takes list functions; follow a pod log with stream()")
        self._hold_streams(named)

        def present(output: tuple[int, Any]) -> Any:
            index, change = output
            if (event := streams[index].present(change)) is not None:
                event["source"] = names[index]
            return event

        return streams, self._run(), present

    def _stream(
        self, name: Hashable, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Stream:
        query = read_query(func, args, kwargs, self._options, self._asynchronous)
        if query.is_log and self._options.checkpoint is not None:
            raise ValueError("a pod log cannot have a checkpoint; follow it with another watch")
        self._package = query.package
        return_type = unmarshal = None
        if query.config.deserialize and not query.is_log:
            return_type = self.get_return_type(func)
            if getattr(self.unmarshal_event, "__func__", None) is not BaseWatch.unmarshal_event:
                unmarshal = self.unmarshal_event
        bookmarks = query.config.bookmarks
        decoder = Decoder(query.package, return_type, bookmarks=bookmarks, unmarshal=unmarshal)
        return Stream(query, decoder, self._streams.get(name), self._shared)

    def _hold_streams(self, streams: dict[Hashable, Stream]) -> None:
        if self._overridden is None and ONLY in self._streams:
            self._assigned = None  # It was for the stream before.
        self._streams, self._overridden = streams, None

    def _run(self) -> Steps[None]:
        if self._options.checkpoint is not None:
            return run_loop(self._streams, Latest())  # It neither inherits a cache nor leaves one.
        return run_loop(self._streams, latest_of_task() if self._asynchronous else None)

    def _track(self, connection: Any) -> None:
        """Let `stop()` reach `connection`. The list is replaced, so that it needs no lock."""
        self._stopped = False
        alive = (reference for reference in self._connections if reference() is not None)
        self._connections = [*alive, weakref.ref(connection)]


def _checkpoint_path(checkpoint: object, dedup: bool, shared: bool) -> str:
    if not dedup:
        raise ValueError("checkpoint needs the cache that dedup=False turns off")
    if shared:
        raise ValueError("checkpoint needs a watch of its own, so it cannot go with shared=True")
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(f"checkpoint must be the path of a file, not {checkpoint!r}")
    if not os.fspath(checkpoint):
        raise ValueError("checkpoint must be the path of a file, not an empty string")
    return os.path.abspath(os.fsdecode(checkpoint))
