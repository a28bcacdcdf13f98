"""Runs hubs on threads, and connects shared streams to them."""

import threading
from typing import Any

from .._client.arguments import Query
from .._protocol.steps import Join
from .._sharing.hub import Hub
from .._sharing.registry import Registry, share_key
from .driver import drive
from .line import Line
from .threads import Bell, start_thread


class Runner:
    """A hub at work on a background thread."""

    def __init__(self, hub: Hub, query: Query) -> None:
        self.hub = hub
        self._line = Line(query)
        self._thread = start_thread(list, drive(hub.run(), self._line, lambda output: None))

    def stop(self) -> None:
        self._line.stop()
        if self._thread is not threading.current_thread():
            self._thread.join(1)  # Longer only if it is in the caller's own code.
        self.hub.close()


_shared: Registry[Runner] = Registry()


class SharedLine:
    """Carries out `Join`, and a `Wait` that mail cuts short."""

    def __init__(self, query: Query) -> None:
        self.stopped = False
        self._query = query
        self._bell = Bell()
        self._runner: Runner | None = None

    def stop(self) -> None:
        self.stopped = True
        self._bell.ring()

    def perform(self, step: Any) -> Any:
        if step.__class__ is not Join:
            return self._bell.wait(step.seconds)
        key = share_key(self._query, self._query.source.auth())
        self._runner = _shared.enter(key, self._query, Runner)
        self._mailbox = self._runner.hub.subscribe(self._bell.ring)
        return self._runner.hub, self._mailbox

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None and _shared.leave(runner, self._mailbox):
            runner.stop()
