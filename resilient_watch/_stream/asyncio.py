"""Connects an asyncio stream to its shared informer, or to its checkpoint."""

import asyncio
from collections.abc import Callable
from typing import Any

from .._protocol.steps import Wait
from .._transport.asyncio.connection import Connection
from ..informer._asyncio import Runner
from ..informer._queue import SubscriberQueue
from .disk import DiskWork, WithDisk
from .registry import Join, Registry

_registry = Registry(Runner)


class SharedConnection(Connection):
    """Also carries out `Join`, and cuts a `Wait` short when a change is queued."""

    _queue: SubscriberQueue | None = None

    async def perform(self, step: Any, again: bool = False) -> Any:
        if step.__class__ is Wait:
            # After a cancellation, the stream looks at its queue and the time again.
            return None if again else await self._waker.wait(step.seconds)
        if step.__class__ is not Join:
            return await super().perform(step, again)
        on_this_loop = Join((asyncio.get_running_loop(), step.key), step.deadline)
        informer, self._queue = _registry.join(on_this_loop, self._query, self._waker.wake)
        return informer, self._queue

    async def close(self) -> None:
        await super().close()
        if runner := _registry.leave(self._queue):
            await runner.stop()


class AsyncioDisk(WithDisk):
    """Each method may be cancelled, and then called again to go on."""

    _working: "asyncio.Future[None] | None" = None
    _closing: "asyncio.Future[None] | None" = None

    async def perform(self, step: Any, again: bool = False) -> Any:
        if step.__class__ is not DiskWork:
            return await self._connection.perform(step, again)
        self._working = self._working or _in_thread(step.run)
        await asyncio.shield(self._working)
        self._working = None

    async def close(self) -> None:
        await self._connection.close()
        if self._working is not None:
            await asyncio.shield(self._working)
        self._closing = self._closing or _in_thread(self._close_files)
        await asyncio.shield(self._closing)


def _in_thread(function: Callable[[], None]) -> "asyncio.Future[None]":
    return asyncio.get_running_loop().run_in_executor(None, function)
