"""`Informer` and `wait_for`, for blocking code."""

import contextlib
import inspect
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, Literal, TypeVar, overload

from .._cache.cache import Change
from .._client.decoding import Event
from .._client.query import Query
from .._transport.blocking.connection import Connection
from .._transport.blocking.driver import drive
from .._transport.blocking.threads import join, start_thread
from .._transport.blocking.waker import Waker
from ._base import BaseInformer, BaseSubscription, CustomList, ListOf, log_handler_error, seconds_of
from ._handle import InformerHandle
from ._namespaces import NamespacesInformer
from ._reflector import Reflector
from ._shared import SharedInformer
from ._subscriber import Subscriber
from ._waiting import Until, Waiter

T = TypeVar("T")
_Self = TypeVar("_Self", bound="Informer[Any]")


class Runner:
    """A reflector of a shared informer, at work on a background thread."""

    _thread: threading.Thread | None = None

    def __init__(
        self, informer: SharedInformer, query: Query, reflector: Reflector | None = None
    ) -> None:
        self.informer = informer
        self._reflector = reflector or informer.reflectors[None]
        self._connection = Connection(query)
        self.interrupt = self._connection.stop
        informer.add_runner(self)
        self._thread = start_thread(self._run)

    def _run(self) -> None:
        try:
            with contextlib.suppress(SystemExit), self.informer.ending(self._reflector):
                steps = self.informer.steps(self._reflector)
                next(drive(steps, self._connection, lambda output: None), None)
        finally:
            self.informer.runners.discard(self)

    def stop(self) -> None:
        self.informer.close()
        _join([self], 1)


class Follower:
    """A thread that keeps an informer's namespaces equal to the keys of another informer."""

    _thread: threading.Thread | None = None

    def __init__(self, informer: NamespacesInformer, followed: InformerHandle[Any]) -> None:
        waker = Waker()
        self.interrupt = waker.wake
        informer.add_runner(self)
        try:
            informer.follow(followed, waker.wake)
            self._thread = start_thread(self._run, informer, followed, waker)
        except BaseException:
            followed.release()
            raise

    def _run(
        self, informer: NamespacesInformer, followed: InformerHandle[Any], waker: Waker
    ) -> None:
        with informer.ending():
            while informer.update(Runner):
                waker.wait(None)
        followed.release()
        informer.runners.discard(self)


class Subscription(BaseSubscription):
    """Handlers at work on a thread of their own."""

    _thread: threading.Thread | None = None

    def cancel(self) -> None:
        """Call no more handlers. Safe from any thread, and from inside a handler."""
        self._subscriber.cancel()
        _join([self], 0.1)

    def _begin(self) -> None:
        self._thread = self._context.run(start_thread, self._run)

    def _run(self) -> None:
        with contextlib.suppress(Exception):  # The informer's fatal error, which it has logged.
            for change in _changes(self._subscriber, self._waker):
                try:
                    self._dispatch(change)
                except BaseException:  # Even SystemExit, which would end this thread in silence.
                    log_handler_error(change)
        self._registry.discard(self)


def _join(workers: Iterable[Runner | Follower | Subscription], seconds: float) -> None:
    """The wait is limited, since a thread may be blocked in the caller's own code."""
    deadline = time.monotonic() + seconds
    for worker in workers:
        if worker._thread is not None:
            join(worker._thread, max(deadline - time.monotonic(), 0))


class Informer(BaseInformer[T]):
    """A local copy of a collection, which a background thread keeps current.

    >>> with Informer(v1.list_namespaced_pod, "default", label_selector="app=web") as pods:
    ...     pods.store["default/web-0"]
    ...     for event in pods.events(): ...

    It takes the arguments of the list function, but not `timeout_seconds`. It takes `deserialize`,
    `return_type`, `transform`, `metadata_only`, `backoff`, `give_up` and `on_error` as
    `ResilientWatch` does. After the first sync it retries every error, unless `give_up` is set.

    :param namespaces: Names, or an informer of namespaces to follow. Each gets a watch of its own,
        so Roles are enough. The function is given `namespace=` as a keyword.
    :param indexes: By name, functions from an object to the values that `by_index` finds it by.
    :param resync: Seconds between deliveries of every object again, without asking the server.
    :param compact: If false, keep decoded objects: instant reads of shared objects that must not be
        changed, for much more memory.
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

    def start(self) -> None:
        """Begin to sync, unless running. After `stop()`, it starts again from nothing."""
        self._start()

    def stop(self) -> None:
        """Close the connection and end every subscription. The store keeps its last state."""
        self._join(self._close())

    def _join(self, run: SharedInformer) -> None:
        _join(run.runners.copy(), 1)
        _join(run.subscriptions.copy(), 0.5)

    def wait_for_sync(self, timeout: float | None = None) -> bool:
        """Whether the store has synced: False after `timeout` or `stop()`. Raises a fatal error."""
        waker = Waker()
        with self._awaiting_sync(waker.wake) as run:
            waker.wait_until(lambda: run.synced or run.closed, seconds_of(timeout))
        return run.synced

    def __enter__(self: _Self) -> _Self:
        try:
            self.start()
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
        _require_blocking(on_add, on_update, on_delete)
        return self._subscribe(Subscription, Waker(), on_add, on_update, on_delete)

    def events(self) -> Generator[Event, None, None]:
        """Yield each current object as `ADDED`, and then each change, until `stop()`.

        A `MODIFIED` event also has `old_object`. Changes are merged as for `subscribe`.
        """
        waker = Waker()
        subscriber = self._subscriber(waker.wake)
        events = (self._event(change) for change in _changes(subscriber, waker))
        weakref.finalize(events, subscriber.cancel)  # Even if it is never iterated.
        return events


def _require_blocking(*functions: object) -> None:
    """Nothing would await a coroutine, so a handler would never run and `until` would be true."""
    for function in filter(inspect.iscoroutinefunction, functions):
        name = getattr(function, "__name__", function)
        raise TypeError(f"{name} is a coroutine function, which only resilient_watch.aio awaits")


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
    there is none. It also takes the arguments of the list function, and `Informer`'s options for
    decoding and retries.

    >>> wait_for(v1.list_namespaced_pod, "default", name="web-0", until=lambda pod: pod is None)
    """
    _require_blocking(until)
    waiter = Waiter(func, args, kwargs, name, timeout, asynchronous=False)
    states = drive(waiter.run(), Connection(waiter.query), waiter.present)
    with contextlib.closing(states):
        for (state,) in states:
            if until(state):
                return state
    raise SystemExit  # Only the interpreter's exit stops the connection. None would mean "gone".
