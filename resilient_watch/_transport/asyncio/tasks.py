"""Awaiting what may be a plain value, ending tasks, and leaving room for others."""

import asyncio
import inspect
import time
from collections.abc import Iterable
from typing import Any

_TURN = 0.004  # Seconds of work after which other tasks get the event loop.


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


async def end_tasks(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    """Cancel the tasks, other than this one, and wait until they have cleaned up."""
    others = [task for task in tasks if task is not asyncio.current_task() and task.cancel()]
    await asyncio.gather(*others, return_exceptions=True)


class Turns:
    """Work that never has to wait must call `give_way` once the clock has passed `until`."""

    def __init__(self) -> None:
        self.until = 0.0

    async def give_way(self) -> None:
        try:
            await asyncio.sleep(0)
        finally:  # A cancellation ends the turn too.
            self.until = time.monotonic() + _TURN
