"""Runs hubs as tasks, and connects shared streams to them."""

import asyncio
from typing import Any

from ..._client.query import Query
from ..._protocol.steps import Join, Step
from ..._stream.registry import Registry, share_key
from ..._stream.sharing import BaseSharedConnection
from ...informer._shared import SharedInformer
from .connection import Connection, resolved
from .driver import Outputs, Waker, drive


class Runner:
    """A hub at work in a background task."""

    def __init__(self, hub: SharedInformer, query: Query) -> None:
        self.hub = hub
        self._line = Connection(query)
        self._task = asyncio.create_task(self._run(), name="resilient-watch")

    async def _run(self) -> None:
        await anext(Outputs(drive(self.hub.run(), self._line, lambda output: None)), None)

    async def stop(self) -> None:
        self._line.stop()
        self.hub.close()
        await asyncio.wait([self._task])


_shared: Registry[Runner] = Registry()


class SharedConnection(BaseSharedConnection[Runner]):
    def __init__(self, query: Query) -> None:
        super().__init__(query, Waker(), _shared)
        self._step: Step | None = None

    async def perform(self, step: Any) -> Any:
        if step.__class__ is not Join:
            # After a cancellation, the machine looks at its mail and the time again.
            again, self._step = step is self._step, step
            return None if again else await self._waker.wait(step.seconds)
        key = share_key(self._query, await resolved(self._query.auth()))
        return self._join((asyncio.get_running_loop(), key), Runner)

    async def close(self) -> None:
        if runner := self._leave():
            await runner.stop()
