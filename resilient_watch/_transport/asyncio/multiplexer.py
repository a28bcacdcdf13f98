"""Carries out `Dispatch`, with a task for each step under way."""

import asyncio
from collections.abc import Sequence
from typing import Any

from ..._protocol.steps import Step
from .driver import Performer
from .tasks import end_tasks
from .waker import Waker


class Multiplexer:
    def __init__(self, connections: Sequence[Performer]) -> None:
        self.stopped = False
        self._connections = connections
        self._waker = Waker()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._replies: list[tuple[int, Any]] = [(index, None) for index in range(len(connections))]

    def stop(self) -> None:
        self.stopped = True
        self._waker.interrupt()

    async def perform(self, step: Any, again: bool = False) -> tuple[int, Any] | None:
        if step.step is not None and not again:
            self._tasks[step.index] = asyncio.create_task(self._serve(step.index, step.step))
        while not (self._replies or self.stopped):
            await self._waker.wait(None)
        return None if self.stopped else self._replies.pop(0)

    async def close(self) -> None:
        await end_tasks(self._tasks.values())
        for connection in self._connections:
            await connection.close()

    async def _serve(self, index: int, step: Step) -> None:
        try:
            self._replies.append((index, await self._connections[index].perform(step)))
        except Exception as error:
            self._replies.append((index, error))
        self._waker.wake()
