"""Runs hubs on threads, and connects shared streams to them."""

from typing import Any

from ..._client.query import Query
from ..._protocol.steps import Join
from ..._stream.registry import Registry, share_key
from ..._stream.sharing import BaseSharedConnection
from ...informer._shared import SharedInformer
from .connection import Connection
from .driver import drive
from .threads import Waker, join, start_thread


class Runner:
    """A hub at work on a background thread."""

    def __init__(self, hub: SharedInformer, query: Query) -> None:
        self.hub = hub
        self._line = Connection(query)
        self._thread = start_thread(list, drive(hub.run(), self._line, lambda output: None))

    def stop(self) -> None:
        self._line.stop()
        join(self._thread, 1)  # Longer only if it is in the caller's own code.
        self.hub.close()


_shared: Registry[Runner] = Registry()


class SharedConnection(BaseSharedConnection[Runner]):
    def __init__(self, query: Query) -> None:
        super().__init__(query, Waker(), _shared)

    def perform(self, step: Any) -> Any:
        if step.__class__ is not Join:
            return self._waker.wait(step.seconds)
        return self._join(share_key(self._query, self._query.auth()), Runner)

    def close(self) -> None:
        if runner := self._leave():
            runner.stop()
