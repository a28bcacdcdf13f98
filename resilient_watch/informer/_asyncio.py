"""`Informer` and `wait_for`, for asyncio."""

import asyncio
import contextlib
import inspect
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Generic, Literal, TypeVar, overload

from .._cache.cache import Change
from .._client.decoding import Event
from .._client.query import Query
from .._transport.asyncio.connection import Connection
from .._transport.asyncio.driver import Outputs, drive
from .._transport.asyncio.tasks import Turns, resolved
from .._transport.asyncio.waker import Waker
from ._base import BaseInformer, BaseSubscription, CustomList, ListOf, log_handler_error, seconds_of
from ._handle import InformerHandle
from ._namespaces import NamespacesInformer
from ._reflector import Reflector
from ._shared import SharedInformer
from ._subscriber import Subscriber
from ._waiting import Until, Waiter

T = TypeVar("T")
_Self = TypeVar("_Self", bound="Informer[Any]")
_STOPS = asyncio.CancelledError, GeneratorExit  # No errors: they come when the loop shuts down.


class Runner:
    """A reflector of a shared informer, at work in a background task."""

    def __init__(
        self, informer: SharedInformer, query: Query, reflector: Reflector | None = None
    ) -> None:
        self.informer = informer
        self._reflector = reflector or informer.reflectors[None]
        self._connection = Connection(query)
        self.interrupt = self._connection.stop
        self._task = asyncio.create_task(self._run(), name="resilient-watch")
        self._task.add_done_callback(self._finished)
        informer.add_runner(self)

    async def _run(self) -> None:
        with self.informer.ending(self._reflector, _STOPS):
            steps = self.informer.steps(self._reflector)
            await anext(Outputs(drive(steps, self._connection, lambda output: None)), None)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self.informer.runners.discard(self)
        if task.cancelled():  # Perhaps before it had begun.
            self.informer.close()

    async def stop(self) -> None:
        self.informer.close()
        await asyncio.wait([self._task])


class Follower:
    """A task that keeps an informer's namespaces equal to the keys of another informer."""

    def __init__(self, informer: NamespacesInformer, followed: InformerHandle[Any]) -> None:
        self._informer, self._followed, self._waker = informer, followed, Waker()
        self.interrupt = self._waker.wake
        self._task = asyncio.create_task(self._run(), name="resilient-watch")
        self._task.add_done_callback(self._finished)
        informer.add_runner(self)
        informer.follow(followed, self._waker.wake)

    async def _run(self) -> None:
        with self._informer.ending(stops=_STOPS):
            while self._informer.update(Runner):
                await self._waker.wait(None)
        await resolved(self._followed.release())

    def _finished(self, task: "asyncio.Task[None]") -> None:
        self._informer.runners.discard(self)
        if task.cancelled():  # Then both informers are stopped, but nobody waits for them.
            self._informer.close()
            if inspect.iscoroutine(waiting := self._followed.release()):
                waiting.close()


class Reader(Generic[T]):
    """A subscriber's changes. Unlike a generator, it goes on after a wait that was cancelled."""

    def __init__(
        self, subscriber: Subscriber, waker: Waker, present: Callable[[Change], T]
    ) -> None:
        self._subscriber, self._waker, self._present = subscriber, waker, present
        self._turns = Turns()
        self._reading = asyncio.Lock()  # The waker wakes just one task.
        weakref.finalize(self, subscriber.cancel)

    def __aiter__(self) -> "Reader[T]":
        return self

    async def __anext__(self) -> T:
        subscriber = self._subscriber
        async with self._reading:
            while not subscriber.ended:
                if time.monotonic() > self._turns.until:
                    await self._turns.give_way()
                if (change := subscriber.next()) is not None:
                    return self._present(change)
                if not subscriber.ended:
                    await self._waker.wait(subscriber.timeout())
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Unsubscribe. Dropping the reader does that too."""
        self._subscriber.cancel()


class Subscription(BaseSubscription):
    """Handlers at work in a task of their own."""

    _task: "asyncio.Task[None] | None" = None

    def cancel(self) -> None:
        """Call no more handlers. One that is running, such as the caller, may finish."""
        self._subscriber.cancel()

    def _begin(self) -> None:
        self._task = self._context.run(asyncio.create_task, self._run(), name="resilient-watch")
        self._task.add_done_callback(lambda _: self._registry.discard(self))

    async def _run(self) -> None:
        reader = Reader(self._subscriber, self._waker, lambda change: change)
        with contextlib.suppress(Exception):  # The informer's fatal error, which it has logged.
            async with contextlib.aclosing(reader):
                async for change in reader:
                    try:
                        await resolved(self._dispatch(change))
                    except Exception:
                        log_handler_error(change)
                    except asyncio.CancelledError:
                        # Unless this task was cancelled, the handler awaited something that was.
                        # Before Python 3.11 there is no telling.
                        if getattr(self._task, "cancelling", lambda: True)():
                            raise
                        log_handler_error(change)


class Informer(BaseInformer[T]):
    """The arguments and promises of `resilient_watch.Informer`, without threads.

    >>> async with Informer(v1.list_namespaced_pod, "default") as pods:
    ...     pods.store["default/web-0"]
    ...     async for event in pods.events(): ...
    """

    _runner, _follower = Runner, Follower

    # No call may fit two of these, or mypy gives up and infers Any.
    @overload
    def __init__(
        self: "Informer[dict[str, Any]]",
        func: Callable[..., Any],
        *args: Any,
        deserialize: Literal[False],
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self,
        func: Callable[..., Any],
        *args: Any,
        return_type: type[T],
        deserialize: Literal[True] = ...,
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self,
        func: Callable[..., Awaitable[ListOf[T]]],
        *args: Any,
        return_type: None = ...,
        deserialize: Literal[True] = ...,
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Informer[Any]",
        func: "CustomList | partial[Coroutine[Any, Any, object]]",
        *args: Any,
        return_type: None = ...,
        deserialize: Literal[True] = ...,
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Informer[Any]",
        func: Callable[..., Any],
        *args: Any,
        return_type: str,
        deserialize: Literal[True] = ...,
        **kwargs: Any,
    ) -> None: ...
    def __init__(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(func, args, kwargs, asynchronous=True)

    async def start(self) -> None:
        """Begin to sync, unless running. After `stop()`, it starts again from nothing."""
        self._start()

    async def stop(self) -> None:
        """Close the connection and cancel every handler. The store keeps its last state."""
        await self._join(self._close())

    async def _join(self, run: SharedInformer) -> None:
        """Handlers may call this, so no two callers must ever wait for each other.

        A handler that calls it leaves the set. Each of the others is ended by just one caller.
        """
        run.subscriptions -= {s for s in run.subscriptions if s._task is asyncio.current_task()}
        try:
            if runners := [runner._task for runner in run.runners]:
                await asyncio.wait(runners)
        finally:
            handlers = [s._task for s in run.subscriptions if s._task is not None]
            run.subscriptions.clear()
            for task in handlers:
                task.cancel()
        if handlers:
            await asyncio.wait(handlers)

    async def wait_for_sync(self, timeout: float | None = None) -> bool:
        """Whether the store has synced: False after `timeout` or `stop()`. Raises a fatal error."""
        waker = Waker()
        with self._awaiting_sync(waker.wake) as run:
            await waker.wait_until(lambda: run.synced or run.closed, seconds_of(timeout))
        return run.synced

    async def __aenter__(self: _Self) -> _Self:
        await self.start()
        try:
            await self.wait_for_sync()
        except BaseException:
            await self.stop()
            raise
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    def subscribe(
        self,
        on_add: Callable[[T], object] | None = None,
        on_update: Callable[[T, T], object] | None = None,
        on_delete: Callable[[T], object] | None = None,
    ) -> Subscription:
        """As the blocking informer's, but a handler may be a coroutine function."""
        return self._subscribe(Subscription, Waker(), on_add, on_update, on_delete)

    def events(self) -> Reader[Event]:
        """Yield each current object as `ADDED`, and then each change, until `stop()`."""
        waker = Waker()
        return Reader(self._subscriber(waker.wake), waker, self._event)


async def wait_for(
    func: Callable[..., Any],
    *args: Any,
    until: Until,
    name: str | None = None,
    timeout: float | None = None,
    **kwargs: Any,
) -> Any:
    """As `resilient_watch.wait_for`, but `until` may be a coroutine function.

    >>> await wait_for(v1.list_namespaced_pod, "default", name="web-0", until=lambda p: p is None)
    """
    waiter = Waiter(func, args, kwargs, name, timeout, asynchronous=True)
    states = drive(waiter.run(), Connection(waiter.query), waiter.present)
    async with contextlib.aclosing(states):
        async for (state,) in Outputs(states):
            if await resolved(until(state)):
                return state
