"""Paces the requests to one server. `base.py` has the rule."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator, Hashable

from ..base import AT_ONCE, SLOW

_slots: "weakref.WeakValueDictionary[Hashable, asyncio.Semaphore]" = weakref.WeakValueDictionary()


@contextlib.asynccontextmanager
async def paced(server: str | None) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    slots = _slots.setdefault((loop, server or object()), asyncio.Semaphore(AT_ONCE))
    async with contextlib.AsyncExitStack() as stack:
        await slots.acquire()
        slot = stack.enter_context(contextlib.ExitStack())  # Closing it twice releases once.
        slot.callback(slots.release)
        stack.callback(loop.call_later(SLOW, slot.close).cancel)
        yield
