"""The part of `Informer` that does no I/O."""

import contextlib
import contextvars
import dataclasses
import functools
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sized
from typing import Any, Generic, Protocol, TypeVar

from .._cache.cache import ADDED, DELETED, MODIFIED, Change
from .._cache.compression import Entry
from .._client import packages
from .._client.arguments import read_query
from .._client.decoding import Decoder, Event, at_any_depth
from .._client.query import Query
from .._protocol.config import Config
from .._protocol.retry_policy import logger
from .._protocol.status import Status
from .._protocol.steps import FOREVER
from ._handle import InformerHandle
from ._indexer import Indexing
from ._namespaces import NamespacesInformer, checked_names, require_namespace_keyword
from ._shared import Phase, SharedInformer, fork_aware
from ._store import Store
from ._subscriber import Subscriber

T = TypeVar("T")
S = TypeVar("S", bound="BaseSubscription")
Handler = Callable[..., object]
_OPTIONS = ("metadata_only", "transform", "backoff", "give_up", "on_error")


class ListOf(Protocol[T]):
    """What a typed list function returns."""

    items: list[T]


class CustomList(Protocol):
    """A list function of `CustomObjectsApi`, which declares only that it returns an object."""

    def __call__(self, group: str, version: str, *args: Any, **kwargs: Any) -> object: ...


def read_arguments(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], asynchronous: bool
) -> tuple[Query, Decoder]:
    """The arguments of an informer or `wait_for`. Both always start from the present state."""
    options = Config(**{name: kwargs.pop(name) for name in _OPTIONS if name in kwargs})
    return_type = kwargs.pop("return_type", None)
    query = read_query(func, args, kwargs, options, asynchronous)
    if query.is_log:
        raise TypeError("a pod log is no collection; follow it with ResilientWatch().stream()")
    if query.config.lifetime is not None:
        raise TypeError(
            "timeout_seconds is not taken here; an informer runs until stop(), "
            "and wait_for takes timeout"
        )
    query.config = dataclasses.replace(query.config, version=None, initial_events=None)
    if not query.config.deserialize:
        return query, Decoder(query.package, None)
    return query, Decoder(query.package, return_type or packages.item_type(query.package, func))


class BaseSubscription:
    def __init__(
        self, subscriber: Subscriber, waker: Any, dispatch: Callable[[Change], object]
    ) -> None:
        self._subscriber, self._waker, self._dispatch = subscriber, waker, dispatch
        self._registry = subscriber.informer.subscriptions
        self._context = contextvars.copy_context()

    def _begin(self) -> None:
        raise NotImplementedError

    def _move_to(self, run: SharedInformer) -> None:
        self._registry = run.subscriptions
        self._registry.add(self)


class BaseInformer(Generic[T]):
    store: Store[T]
    """The objects, by key. Reading it before the first sync raises `NotSynced`."""

    # The classes that put a reflector, and the following of another informer, to work.
    _runner: Callable[..., object]
    _follower: Callable[..., object]

    def __init__(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], asynchronous: bool
    ) -> None:
        self._arguments = func, args, dict(kwargs)
        indexes, compact = kwargs.pop("indexes", None) or {}, kwargs.pop("compact", True)
        namespaces = kwargs.pop("namespaces", None)
        self._resync: float | None = kwargs.pop("resync", None)
        if not isinstance(indexes, Mapping) or not all(map(callable, indexes.values())):
            raise TypeError("indexes must be a dict from names to functions of an object")
        if (
            not isinstance(self._resync, int | float | None)
            or not 0 <= (self._resync or 0) < FOREVER
        ):
            raise ValueError(f"resync must be a number of seconds, not {self._resync!r}")
        self._query, self._decoder = read_arguments(func, args, kwargs, asynchronous)
        self._asynchronous = asynchronous
        self._namespaces = None if namespaces is None else self._read_namespaces(namespaces)
        self._indexing = Indexing(self._decoder.object, dict(indexes), compact)
        self._config = dataclasses.replace(
            self._query.config,
            validate=self._indexing.validate if self._decoder.can_fail else None,
            skip_bad_objects=True,
            keep_labels=True,
            retry_forever=True,
        )
        self._lock = threading.RLock()
        self._next: SharedInformer | None = None  # Holds those who subscribe between two runs.
        self.store = Store(self._new_run())
        fork_aware.add(self)

    @property
    def status(self) -> Status:
        """How the informer is doing. Safe to read from any thread."""
        return self._run.status()

    @property
    def running(self) -> bool:
        """Whether it has been started, and has neither been stopped nor failed."""
        return self._run.phase is Phase.RUNNING

    def _join(self, run: SharedInformer) -> Awaitable[None] | None:
        """Wait for the runners and the handlers of a run that has been closed."""
        raise NotImplementedError

    def _read_namespaces(self, namespaces: object) -> "list[str] | BaseInformer[Any]":
        require_namespace_keyword(self._query)
        if not isinstance(namespaces, BaseInformer):
            return checked_names(namespaces)
        if namespaces._asynchronous != self._asynchronous:
            raise TypeError("an informer and its namespaces must be both blocking or both asyncio")
        return namespaces

    def _new_run(self) -> SharedInformer:
        if self._namespaces is None:
            return SharedInformer(self._config, self._indexing)
        return NamespacesInformer(self._query, self._config, self._indexing)

    def _launch(self, run: SharedInformer) -> None:
        if not isinstance(run, NamespacesInformer):
            self._runner(run, self._query)
        elif isinstance(self._namespaces, BaseInformer):
            self._follower(run, InformerHandle(self._namespaces))
        else:
            run.watch(self._namespaces or (), self._runner)

    @property
    def _run(self) -> SharedInformer:
        """The latest run, which is the one that the store shows."""
        return self.store._run

    def _open_run(self) -> SharedInformer:
        """The run that is under way, or else the one that `start` will begin. Hold the lock."""
        if not self._run.closed:
            return self._run
        self._next = self._next or self._new_run()
        return self._next

    def _start(self) -> None:
        with self._lock:
            earlier, run = self._run, self._open_run()
            self.store._run, self._next = run, None
            if run.phase is Phase.NEW:
                try:
                    self._launch(run)
                    for subscription in run.subscriptions.copy():
                        subscription._begin()
                except BaseException as error:
                    run.close(error if isinstance(error, Exception) else None)
                    raise
            if earlier is not run:  # Its handlers may still be at work, and `stop` must reach them.
                for subscription in earlier.subscriptions.copy():
                    subscription._move_to(run)

    def _close(self) -> SharedInformer:
        with self._lock:
            run, waiting, self._next = self._run, self._next, None
            run.close()
            if waiting is not None:
                waiting.close()
        return run

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def _subscribe(self, kind: type[S], waker: Any, *handlers: Handler | None) -> S:
        """Handlers get their thread or task only with a start, which may come after a fork."""
        with self._lock:
            run = self._open_run()
            dispatch = self._dispatcher(run.subscriptions, *handlers)
            subscription = kind(Subscriber(run, self._resync, waker.wake), waker, dispatch)
            run.subscriptions.add(subscription)
            if run.phase is not Phase.NEW:
                subscription._begin()
        return subscription

    def _subscriber(self, wake: Callable[[], object]) -> Subscriber:
        with self._lock:
            run = self._open_run()
            return Subscriber(run, self._resync, wake, None if run is self._run else self._run)

    @contextlib.contextmanager
    def _awaiting_sync(self, wake: Callable[[], object]) -> Iterator[SharedInformer]:
        """`wake` is called when the run syncs or ends. Leaving raises its fatal error."""
        run = self._run
        run.waiters.add(wake)
        try:
            yield run
        finally:
            run.waiters.discard(wake)
        if run.error is not None and run.phase is not Phase.INHERITED:
            raise run.error

    @functools.cached_property
    def _decode_for_many(self) -> Callable[[Entry], Any]:
        return self._decoder.for_many()

    def _event(self, change: Change) -> Event:
        event = at_any_depth(self._decoder.event, change)
        assert event is not None
        if change.type == MODIFIED and change.old is not None:
            event["old_object"] = self._decoder.object(change.old)
        return event

    def _dispatcher(
        self,
        peers: Sized,
        on_add: Handler | None,
        on_update: Handler | None,
        on_delete: Handler | None,
    ) -> Callable[[Change], object]:
        """Calls the handler for a change. It decodes nothing that no handler takes."""
        handlers = {ADDED: on_add, MODIFIED: on_update, DELETED: on_delete}
        if not all(handler is None or callable(handler) for handler in handlers.values()):
            raise TypeError("on_add, on_update and on_delete must be functions")
        alone, together = self._decoder.object, self._decode_for_many

        def dispatch(change: Change) -> object:
            handler, entry = handlers[change.type], change.entry
            if handler is None or entry is None:
                return None
            # All subscribers get a live change at once, so one parse can serve them.
            decode = together if change.version and len(peers) > 2 else alone
            if change.type == MODIFIED:
                return handler(decode(change.old or entry), decode(entry))
            return handler(decode(entry))

        return dispatch


def seconds_of(timeout: float | None) -> float:
    return FOREVER if timeout is None else min(timeout, FOREVER)


def log_handler_error(change: Change) -> None:
    logger.exception("a handler failed for %s %r", change.type, change.key)
