"""`ResilientWatch`, the drop-in for `kubernetes.watch.Watch`."""

import functools
from collections.abc import Callable, Generator, Mapping
from typing import Any, overload

from kubernetes import client
from kubernetes.watch import Watch

from ._client.decoding import Event
from ._protocol.steps import Steps
from ._stream.blocking import BlockingDisk, SharedConnection
from ._stream.stream import Stream
from ._stream.watch import BaseWatch
from ._transport.blocking.connection import Connection
from ._transport.blocking.driver import Performer, drive
from ._transport.blocking.multiplexer import Multiplexer


class ResilientWatch(BaseWatch, Watch):
    """A `Watch` that survives any fault of the connection or the server.

    Fold its events into a dict, and that converges on the server's state. No change is reported
    twice, and no deletion is missed.

    >>> for event in ResilientWatch().stream(v1.list_namespaced_pod, "default"):
    ...     print(event["type"], event["object"].metadata.name)

    :param return_type: A model or its name, as for `Watch`, or a class with just the fields
        wanted: a `msgspec.Struct`, which is the fastest, a dataclass or a pydantic model.
    :param dedup: Keep a compressed cache. Without it, lost history repeats every object and hides
        deletions.
    :param shared: Use one connection and cache for all equal streams in this process.
    :param metadata_only: Get only `kind`, `apiVersion` and `metadata`.
    :param transform: Changes each object, as a dict, before it is cached or decoded.
    :param backoff: A tenacity wait strategy. By default at once, then exponential up to 10 s.
    :param give_up: A tenacity stop strategy. By default never, if the server was once reached.
    :param on_error: Sees each failure that will be retried.
    :param checkpoint: A file in which to record what was delivered. The next process then goes on
        where this one ended, and gets only what it missed.
    """

    @functools.cached_property
    def _api_client(self) -> Any:  # type: ignore[override]
        """Subclasses of `Watch` deserialize with this. Nothing here uses it."""
        return client.ApiClient()

    @overload
    def stream(
        self, func: Callable[..., str], *args: Any, **kwargs: Any
    ) -> Generator[str, None, None]: ...
    @overload
    def stream(
        self, func: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Generator[Event, None, None]: ...
    def stream(
        self, func: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Generator[Any, None, None]:
        """Yield the events of a list function, or the lines of a pod log.

        `timeout_seconds` is the life of the whole loop, and `_request_timeout` the longest silence
        before a connection is replaced. Other arguments mean what they do for `Watch`.
        """
        stream, steps, present = self._begin(func, args, kwargs)
        return self._drive([stream], steps, _connect(stream), present)

    def stream_all(
        self, sources: Mapping[Any, Callable[..., Any]], **kwargs: Any
    ) -> Generator[Event, None, None]:
        """One loop over several list functions. `event["source"]` is the name of each event's.

        Each source has its own position and retries, and gets all of `kwargs`.

        >>> watch.stream_all({"web": partial(v1.list_namespaced_pod, "web"), "nodes": v1.list_node})
        """
        streams, steps, present = self._begin_all(sources, kwargs)
        connection = Multiplexer([_connect(stream) for stream in streams])
        return self._drive(streams, steps, connection, present)

    def _drive(
        self,
        streams: list[Stream],
        steps: Steps[None],
        connection: Performer,
        present: Callable[[Any], Any],
    ) -> Generator[Any, None, None]:
        if self._options.checkpoint is None:
            self._track(connection)
            return drive(steps, connection, present)
        self._track(disk := BlockingDisk(connection, streams))
        return drive(steps, disk, present, disk.confirm)


def _connect(stream: Stream) -> Performer:
    return SharedConnection(stream.query) if stream.shared else Connection(stream.query)
