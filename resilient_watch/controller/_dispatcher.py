"""The thread or task that follows one informer, and hands its changes to the routes."""

import enum
from collections import deque
from collections.abc import Callable

from .._cache.cache import ADDED, Change
from .._transport.asyncio.tasks import resolved
from ..informer._subscriber import Subscriber
from ._driver import Driver, Task
from ._source import Source
from ._triggers import Route


class Phase(enum.Enum):
    NEW = enum.auto()
    OPENING = enum.auto()  # It dispatches the objects that were there at the start.
    LIVE = enum.auto()
    ENDED = enum.auto()


class Dispatcher:
    def __init__(
        self, driver: Driver, source: Source, on_change: Callable[[Source, str], None]
    ) -> None:
        """`on_change` gets each object's key, after the routes have."""
        self.source = source
        self.routes: list[Route] = []
        self.on_rejection: Callable[[str], None] = lambda key: None
        self.phase = Phase.NEW
        self._driver, self._on_change = driver, on_change
        self._waker = driver.waker()
        self._task: Task | None = None
        self._rejected: set[str] = set()
        self._verdicts: deque[str] = deque()  # The keys of bad objects that have news.
        self._rounds = self._last_empty_round = 0

    def acquire(self, on_end: Callable[[], object]) -> None:
        """Start the informer, unless it is running."""
        handle = self.source.handle
        handle.acquire()
        handle.listen(self._listen, on_end)

    def _listen(self, change: Change) -> None:
        """Gets what a subscriber does not. The informer is locked, so it must take no lock."""
        self.source.note(change)
        if change.error is not None or change.key in self._rejected:
            if self.source.handle.rejection(change.key) is None:
                self._rejected.discard(change.key)
            else:
                self._rejected.add(change.key)
            self._verdicts.append(change.key)
            self._waker.wake()

    def start(self, notify: Callable[[], object], fail: Callable[[BaseException], None]) -> None:
        """`notify` is called once it is live."""
        self.phase = Phase.OPENING
        subscriber = self.source.handle.subscribe(self._waker.wake)
        self._task = self._driver.spawn(self._run(subscriber, notify, fail))

    def flush(self) -> Callable[[], bool]:
        """Returns a test of whether all that the store shows now has been dispatched."""
        asked_in = self._rounds
        self._waker.wake()
        return lambda: self._last_empty_round > asked_in

    async def stop(self) -> None:
        self.phase = Phase.ENDED
        self._waker.wake()
        if self._task is not None:
            await self._task.join(0.5)  # A mapping that hangs must not hold up the stop.
        await resolved(self.source.handle.release())

    async def _run(
        self,
        subscriber: Subscriber,
        notify: Callable[[], object],
        fail: Callable[[BaseException], None],
    ) -> None:
        try:
            while self.phase is not Phase.ENDED and not subscriber.ended:
                await self._round(subscriber, notify)
        except BaseException as error:
            fail(error)
        finally:
            subscriber.cancel()

    async def _round(self, subscriber: Subscriber, notify: Callable[[], object]) -> None:
        self._rounds += 1
        while self._verdicts:
            self.on_rejection(key := self._verdicts.popleft())
            self._on_change(self.source, key)
        change = subscriber.next()
        opening = change is not None and change.type == ADDED and change.position is None
        if self.phase is Phase.OPENING and not opening:
            self.phase = Phase.LIVE
            notify()
        if change is not None:
            for route in self.routes:
                route.dispatch(change, change.resync or self.phase is Phase.OPENING)
            self._on_change(self.source, change.key)
        timeouts = [route.retry() for route in self.routes]
        if change is not None or 0 in timeouts:
            return await self._driver.give_way()
        self._last_empty_round = self._rounds
        timeouts.append(subscriber.timeout())
        if not subscriber.ended:
            await self._waker.wait(min((t for t in timeouts if t is not None), default=None))
