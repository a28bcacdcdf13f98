"""The thread or task that follows one informer, and hands its changes to the routes."""

from collections import deque
from collections.abc import Callable

from .._cache.cache import ADDED, Change
from .._transport.asyncio.tasks import resolved
from ..informer._subscriber import Subscriber
from ._driver import Driver, Task
from ._source import Source
from ._triggers import Route


class Dispatcher:
    def __init__(
        self,
        driver: Driver,
        source: Source,
        on_change: Callable[[Source, str], None],
        notify: Callable[[], object],
        fail: Callable[[BaseException], None],
    ) -> None:
        """`on_change` gets each object's key, after the routes have.

        `notify` is called when this dispatcher goes live, and when its informer ends.
        """
        self.source = source
        self.routes: list[Route] = []
        self.live = False  # It has dispatched the objects that were there at the start.
        self._driver, self._on_change, self._notify, self._fail = driver, on_change, notify, fail
        self._waker = driver.waker()
        self._subscriber: Subscriber | None = None
        self._task: Task | None = None
        self._bad_keys: set[str] = set()
        self._bad_changes: deque[str] = deque()  # Keys to pass to `Route.dispatch_bad_object`.
        self._rounds = self._last_empty_round = 0

    def acquire(self) -> None:
        """Start the informer, unless it is running."""
        self.source.handle.acquire()
        self.source.handle.listen(self._listen, self._notify)

    def _listen(self, change: Change) -> None:
        """Gets what a subscriber does not. The informer is locked, so it must take no lock."""
        self.source.note(change)
        if change.error is not None or change.key in self._bad_keys:
            if self.source.handle.rejection(change.key) is None:
                self._bad_keys.discard(change.key)
            else:
                self._bad_keys.add(change.key)
            self._bad_changes.append(change.key)
            self._waker.wake()

    def start(self) -> None:
        self._subscriber = self.source.handle.subscribe(self._waker.wake)
        self._task = self._driver.spawn(self._run(self._subscriber))

    def flush(self) -> Callable[[], bool]:
        """Returns a test of whether all that the store shows now has been dispatched."""
        asked_in = self._rounds
        self._waker.wake()
        return lambda: self._last_empty_round > asked_in

    async def stop(self) -> None:
        if self._subscriber is not None and self._task is not None:
            self._subscriber.cancel()
            self._waker.wake()
            await self._task.join(0.5)  # A mapping that hangs must not hold up the stop.
        await resolved(self.source.handle.release())

    async def _run(self, subscriber: Subscriber) -> None:
        try:
            while not subscriber.ended:
                await self._round(subscriber)
        except BaseException as error:
            self._fail(error)
        finally:
            subscriber.cancel()

    async def _round(self, subscriber: Subscriber) -> None:
        self._rounds += 1
        while self._bad_changes:
            key = self._bad_changes.popleft()
            for route in self.routes:
                route.dispatch_bad_object(key)
            self._on_change(self.source, key)
        change = subscriber.next()
        opening = change is not None and change.type == ADDED and change.position is None
        if not self.live and not opening:
            self.live = True
            self._notify()
        if change is not None:
            for route in self.routes:
                route.dispatch(change, change.resync or not self.live)
            self._on_change(self.source, change.key)
        timeouts = [route.retry() for route in self.routes]
        if change is not None or 0 in timeouts:
            return await self._driver.give_way()
        self._last_empty_round = self._rounds
        timeouts.append(subscriber.timeout())
        if not subscriber.ended:
            await self._waker.wait(min((t for t in timeouts if t is not None), default=None))
