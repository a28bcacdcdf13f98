"""`ResilientWatch`, the drop-in for the `Watch` of either asyncio client."""

import weakref
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar

from .._protocol.steps import Steps
from .._stream.asyncio import AsyncioDisk, SharedConnection
from .._stream.stream import Stream
from .._stream.watch import BaseWatch
from .._transport.asyncio.connection import Connection
from .._transport.asyncio.driver import Outputs, Performer, Run, drive
from .._transport.asyncio.multiplexer import Multiplexer

_Self = TypeVar("_Self", bound="ResilientWatch")


class ResilientWatch(BaseWatch):
    """The options and promises of `resilient_watch.ResilientWatch`, without threads.

    >>> async with ResilientWatch() as watch:
    ...     async for event in watch.stream(v1.list_namespaced_pod, "default"):
    ...         print(event["type"], event["object"].metadata.name)
    """

    _asynchronous = True
    _entered = False
    _held: Run | None = None
    _latest: "weakref.ref[Run] | None" = None

    def stream(self: _Self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> _Self:
        """Begin a stream of events or log lines. As with `Watch`, the result is the watch."""
        stream, steps, present = self._begin(func, args, kwargs)
        return self._drive([stream], steps, _connect(stream), present)

    def stream_all(self: _Self, sources: Mapping[Any, Callable[..., Any]], **kwargs: Any) -> _Self:
        """One loop over several list functions. `event["source"]` is the name of each event's."""
        streams, steps, present = self._begin_all(sources, kwargs)
        connection = Multiplexer([_connect(stream) for stream in streams])
        return self._drive(streams, steps, connection, present)

    def _drive(
        self: _Self,
        streams: list[Stream],
        steps: Steps[None],
        connection: Performer,
        present: Callable[[Any], Any],
    ) -> _Self:
        if self._options.checkpoint is None:
            self._track(connection)
            events = drive(steps, connection, present)
        else:
            self._track(disk := AsyncioDisk(connection, streams))
            events = drive(steps, disk, present, disk.confirm)
            weakref.finalize(events, disk.abandon)  # After a `break`, asyncio closes it only later.
        self._held, self._latest = events, weakref.ref(events)
        return self

    def _events(self) -> Run:
        if (events := self._latest() if self._latest else None) is None:
            raise RuntimeError("this watch has no open stream; call stream() to begin one")
        return events

    def __aiter__(self) -> AsyncIterator[Any]:
        events = self._events()
        if not self._entered:
            self._held = None  # The loop now owns it, so that a `break` closes the connection.
        return Outputs(events, held=self._entered)

    async def __anext__(self) -> Any:
        """The next event. If the wait is cancelled, as by a timeout, the stream goes on."""
        return await anext(Outputs(self._events(), held=True))

    next = __anext__

    async def close(self) -> None:
        """End the stream, and close its connection."""
        self.stop()
        events, self._held = self._latest() if self._latest else None, None
        # A stream that another task is reading ends there, now that it is stopped.
        if events is not None and not events.ag_running:  # type: ignore[attr-defined]
            await events.aclose()

    async def __aenter__(self: _Self) -> _Self:
        self._entered = True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._entered = False
        await self.close()


def _connect(stream: Stream) -> Performer:
    return SharedConnection(stream.query) if stream.shared else Connection(stream.query)
