"""Connects an asyncio shared stream to its shared informer."""

import asyncio
from typing import Any

from .._client.query import Query
from .._protocol.steps import Join, Step
from .._transport.asyncio.connection import resolved
from .._transport.asyncio.driver import Waker
from ..informer._asyncio import Runner
from .registry import Registry, share_key
from .sharing import BaseSharedConnection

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
