"""Runs hubs as tasks, and connects shared streams to them."""

import asyncio
from typing import Any

from .._client.arguments import Query
from .._protocol.steps import Join
from .._sharing.hub import Hub
from .._sharing.registry import Registry, share_key
from ._driver import Bell, drive
from ._line import Line, resolved


class Runner:
    """A hub at work in a background task."""

    def __init__(self, hub: Hub, query: Query) -> None:
        self.hub = hub
        self._line = Line(query)
        self._task = asyncio.create_task(self._run(), name="resilient-watch")

    async def _run(self) -> None:
        await anext(drive(self.hub.run(), self._line, lambda output: None), None)

    async def stop(self) -> None:
        self._line.stop()
        self.hub.close()
        await asyncio.wait([self._task])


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

    async def perform(self, step: Any) -> Any:
        if step.__class__ is not Join:
            return await self._bell.wait(step.seconds)
        key = (
            asyncio.get_running_loop(),
            share_key(self._query, await resolved(self._query.source.auth())),
        )
        self._runner = _shared.enter(key, self._query, Runner)
        self._mailbox = self._runner.hub.subscribe(self._bell.ring)
        return self._runner.hub, self._mailbox

    async def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None and _shared.leave(runner, self._mailbox):
            await runner.stop()
