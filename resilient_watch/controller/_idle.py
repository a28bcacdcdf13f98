"""`wait_idle`: waiting until a controller has dealt with all that the server holds."""

import math
import time
from collections.abc import Callable
from typing import Any

from .._cache.versions import is_after
from .._transport.asyncio.tasks import resolved
from ..informer._handle import InformerHandle
from ..informer._store import Key
from ._driver import until
from ._loop import ControlLoop
from ._own_writes import reached
from ._source import Source


async def wait_idle(loop: ControlLoop, timeout: float | None) -> bool:
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)

    async def wait(done: Callable[[], object]) -> bool:
        in_time = await until(loop.driver, lambda: loop.stopping or done(), deadline)
        if loop.error is not None:
            raise loop.error
        return in_time and not loop.stopping

    if not await wait(lambda: loop.has_synced):
        return False
    dispatchers = loop.dispatchers.values()
    for dispatcher in dispatchers:
        # A quiet watch may never reach the version of a new listing, so compare the contents.
        listing = Listing(dispatcher.source)
        try:
            listed = await wait(listing.done)
        finally:
            await listing.stop()
        if not (listed and await wait(listing.is_shown)):
            return False
    # A call's writes bring changes, and these bring calls, until one round has neither.
    while await wait(lambda: loop.workers.idle):
        calls = loop.workers.calls_begun
        for dispatcher in dispatchers:
            if not await wait(dispatcher.flush()):
                return False
        if loop.workers.idle and loop.workers.calls_begun == calls:
            return True
    return False


class Listing:
    """What the server holds now, as a second informer of the same query finds it."""

    def __init__(self, source: Source) -> None:
        self._source, self._asked_at = source, time.monotonic()
        self._twin: InformerHandle[Any] = InformerHandle(source.handle.twin())
        self._twin.acquire()

    def done(self) -> bool:
        if self._twin.error is not None:
            raise self._twin.error
        return self._twin.synced

    async def stop(self) -> None:
        await resolved(self._twin.release())

    def is_shown(self) -> bool:
        keys = map(Key, {*self._twin.keys(), *self._source.handle.keys()})
        return all(map(self._shows, keys))

    def _shows(self, key: Key) -> bool:
        progress = self._source.handle.progress(key.namespace)
        listed, cached = self._twin.entry(key), self._source.latest(key)
        if progress is None:  # Its namespace is not followed yet, or no longer.
            return False
        if progress.listed_at > self._asked_at:
            return True
        if listed is not None:
            versions = progress.version, cached.version if cached else None
            return any(reached(version, listed.version) for version in versions)
        end = self._twin.progress(key.namespace)
        if cached is None or self._twin.rejection(key) is not None:
            return True
        return end is not None and is_after(cached.version, end.version)
