"""`Informer` and `wait_for`, for blocking code."""

import contextlib
import time
import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Literal, TypeVar, overload

from .._cache.cache import Change
from .._client.decoding import Event
from .._client.query import Query
from .._transport.blocking.connection import Connection
from .._transport.blocking.driver import drive
from .._transport.blocking.threads import Waker, join, start_thread
from ._base import FOREVER, BaseInformer, CustomList, ListOf, log_handler_error
from ._shared import SharedInformer
from ._subscriber import Subscriber
from ._waiting import Until, Waiter

T = TypeVar("T")
_Self = TypeVar("_Self", bound="Informer[Any]")


class Runner:
    """A shared informer at work on a background thread."""

    def __init__(self, informer: SharedInformer, query: Query) -> None:
        self.informer = informer
        self._connection = Connection(query)
        self._thread = start_thread(self._run)

    def _run(self) -> None:
        with self.informer.running() as steps:
            next(drive(steps, self._connection, lambda output: None), None)

    def stop(self) -> None:
        self._connection.stop()
        join(self._thread, 1)  # Longer only if it is in the caller's own code.
        self.informer.close()


class Subscription:
    """Handlers at work on a thread of their own."""

    def __init__(
        self, subscriber: Subscriber, waker: Waker, dispatch: Callable[[Change], object]
    ) -> None:
        self._subscriber = subscriber
        self._thread = start_thread(self._run, waker, dispatch)

    def cancel(self) -> None:
        """Call no more handlers. Safe from any thread, and from inside a handler."""
        self._subscriber.cancel()
        join(self._thread, 0.1)

    def _run(self, waker: Waker, dispatch: Callable[[Change], object]) -> None:
        with contextlib.suppress(Exception):  # The informer's fatal error, which it has logged.
            for change in _changes(self._subscriber, waker):
                try:
                    dispatch(change)
                except Exception:
                    log_handler_error(change)


class Informer(BaseInformer[T]):
    """A local copy of a collection, which a background thread keeps current.

    >>> with Informer(v1.list_namespaced_pod, "default", label_selector="app=web") as pods:
    ...     pods.store["default/web-0"]
    ...     for event in pods.events(): ...

    It takes the arguments of the list function, but not `timeout_seconds`. It takes `deserialize`,
    `return_type`, `transform`, `metadata_only`, `backoff`, `give_up` and `on_error` as
    `ResilientWatch` does. After the first sync it retries every error, unless `give_up` is set.

    :param indexes: By name, functions from an object to the values that `by_index` finds it by.
    :param resync: Seconds between deliveries of every object again, without asking the server.
    :param compact: If false, keep decoded objects: instant reads of shared objects that must not be
        changed, for much more memory.
    """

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
        func: Callable[..., ListOf[T]],
        *args: Any,
        return_type: None = ...,
        deserialize: Literal[True] = ...,
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: "Informer[Any]",
        func: "CustomList | partial[object]",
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
        super().__init__(func, args, kwargs, asynchronous=False)
        self._runner: Runner | None = None
        self._subscriptions: weakref.WeakSet[Subscription] = weakref.WeakSet()

    def start(self) -> None:
        """Begin to sync, unless running. After `stop()`, it starts again from nothing."""
        self._start()

    def _launch(self, run: SharedInformer) -> None:
        self._runner = Runner(run, self._query)

    def stop(self) -> None:
        """Close the connection and end every subscription. The store keeps its last state."""
        with self._lock:
            runner, self._runner = self._runner, None
            subscriptions = list(self._subscriptions)
            self._run.close()
        if runner is not None:
            runner.stop()
        deadline = time.monotonic() + 0.5  # A handler that blocks must not block its informer.
        for subscription in subscriptions:
            join(subscription._thread, max(deadline - time.monotonic(), 0))

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        """Whether the store has synced: False after `timeout` or `stop()`. Raises a fatal error."""
        waker = Waker()
        with self._awaiting_sync(waker.wake) as run:
            waker.wait_until(
                lambda: run.synced or run.closed, FOREVER if timeout is None else timeout
            )
        return run.synced

    def __enter__(self: _Self) -> _Self:
        self.start()
        try:
            self.wait_for_sync()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def subscribe(
        self,
        on_add: Callable[[T], object] | None = None,
        on_update: Callable[[T, T], object] | None = None,
        on_delete: Callable[[T], object] | None = None,
    ) -> Subscription:
        """Call `on_add` for each current object, and then a handler for each change.

        A slow subscriber delays no other. Once 1,000 changes wait, they are merged per object. A
        handler's exception is logged, and the subscription goes on.

        >>> subscription = pods.subscribe(on_update=lambda old, new: print(new.status.phase))
        """
        dispatch, waker = self._dispatcher(on_add, on_update, on_delete), Waker()
        with self._lock:
            subscription = Subscription(
                Subscriber(self._run, self._resync, waker.wake), waker, dispatch
            )
            self._subscriptions.add(subscription)
        return subscription

    def events(self) -> Generator[Event, None, None]:
        """Yield each current object as `ADDED`, and then each change, until `stop()`.

        A `MODIFIED` event also has `old_object`. Changes are merged as for `subscribe`.
        """
        waker = Waker()
        subscriber = Subscriber(self._run, self._resync, waker.wake)
        events = (self._event(change) for change in _changes(subscriber, waker))
        weakref.finalize(events, subscriber.cancel)  # Even if it is never iterated.
        return events


def _changes(subscriber: Subscriber, waker: Waker) -> Generator[Change, None, None]:
    try:
        while not subscriber.ended:
            if (change := subscriber.next()) is not None:
                yield change
            elif not subscriber.ended:
                waker.wait(subscriber.timeout())
    finally:
        subscriber.cancel()


def wait_for(
    func: Callable[..., Any],
    *args: Any,
    until: Until,
    name: str | None = None,
    timeout: float | None = None,
    **kwargs: Any,
) -> Any:
    """Return the first object for which `until` is true, or raise `TimeoutError`.

    `until` sees every state, however brief. With `name` it sees only that object, and None while
    there is none. Other arguments are those of `Informer`.

    >>> wait_for(v1.list_namespaced_pod, "default", name="web-0", until=lambda pod: pod is None)
    """
    waiter = Waiter(func, args, kwargs, name, timeout, asynchronous=False)
    states = drive(waiter.run(), Connection(waiter.query), waiter.present)
    with contextlib.closing(states):
        for (state,) in states:
            if until(state):
                return state
