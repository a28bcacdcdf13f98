"""What a controller, or an informer that follows another, may use of an informer."""

import math
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from .._cache.cache import Cache, Change
from .._cache.compression import Entry
from .._cache.origin import Origin
from .._json import dumps
from .._protocol.entries import EntryMaker
from .._protocol.frames import identify
from ._indexer import namespace_of
from ._subscriber import Subscriber

if TYPE_CHECKING:
    from ._base import BaseInformer

T = TypeVar("T")
_PACKAGE, _AS_DICTS = "resilient_watch.", {"deserialize": False}
_NOT_FOR_TWINS = ("compact", "indexes", "on_error", "resync", "return_type", "transform")


class Progress(NamedTuple):
    """What one of an informer's watches asks for, and how far the store has got with it."""

    origin: Origin | None = None  # Server, path and selectors, once a request was answered.
    kind: tuple[str, str] | None = None  # The objects' apiVersion and kind, once known.
    version: str | None = None  # The store shows every write up to this one.
    listed_at: float = -math.inf  # It also shows every write made before this `time.monotonic()`.


class Listener:
    """Stands where a subscriber's queue would, and calls a function instead."""

    def __init__(self, on_change: Callable[[Change], object], on_end: Callable[[], object]) -> None:
        self.put, self.close = on_change, on_end

    def put_snapshot(self, changes: Iterator[Change]) -> None:
        for change in changes:
            self.put(change)


class InformerHandle(Generic[T]):
    """One user's hold on a blocking or asyncio informer. No method waits, but for `release`.

    `acquire` ties it to one run. If the informer is stopped and started again, it stays `ended`.
    """

    def __init__(self, informer: "BaseInformer[T]") -> None:
        query = informer._query
        self.informer = informer
        self.name = query.config.name
        self.api_client = query.api_client  # None if a wrapper hides it.
        self.transform = query.config.transform
        self.selective = query.config.selective  # A wrapper's selector shows only in `progress`.
        self.resync = informer._resync
        self.decode: Callable[[Entry], T] = informer._decoder.object
        self._run = informer._run
        self._counted = False
        self._listeners: list[Listener] = []

    def acquire(self) -> None:
        """Start the informer, unless it is running. For asyncio, call this on its loop."""
        with self.informer._lock:
            self._counted = not self.informer.running or self.informer._run.users > 0
            self.informer._start()
            self._run = self.informer._run
            self._run.users += self._counted

    def release(self) -> Awaitable[None] | None:
        """End the listeners. The last user stops an informer that `acquire` started.

        For asyncio, await the result unless it is None.
        """
        while self._listeners:
            self._run.discard(self._listeners.pop())
        with self.informer._lock:
            counted, self._counted = self._counted, False
            self._run.users -= counted
            if not counted or self._run.users:
                return None
            self._run.close()
        return self.informer._join(self._run)

    @property
    def synced(self) -> bool:
        return self._run.synced

    @property
    def ended(self) -> bool:
        return self._run.closed

    @property
    def error(self) -> Exception | None:
        """What ended it, unless that was a stop."""
        return self._run.error

    def listen(
        self, on_change: Callable[[Change], object], on_end: Callable[[], object] = lambda: None
    ) -> None:
        """Call `on_change` with each present object as ADDED, each bad one, and then every change.

        The store already shows the change. One without a key only moves the version, and one of
        type SYNCED ends a listing. A bad object's has `error`. Both functions run with the store
        locked, on the informer's thread or loop, so they must neither wait nor raise.
        """
        self._listeners.append(listener := Listener(on_change, on_end))
        self._run.attach(listener)

    def subscribe(self, wake: Callable[[], object]) -> Subscriber:
        """A queue of changes to objects, with resyncs, for work that is too slow for `listen`."""
        return Subscriber(self._run, self.resync, wake)

    def entry(self, key: str) -> Entry | None:
        """The last good state of an object."""
        return self._run.entry(key)

    def keys(self) -> list[str]:
        return list(self._run.snapshot())

    def entry_from(self, key: str, obj: dict[str, Any], kind: tuple[str, str] | None) -> Entry:
        """The entry that the store would hold for an item of a list. It raises for a bad object."""
        body = dumps(obj)
        maker = EntryMaker(self.informer._query.config, Cache(kind=kind))
        return maker.listed(key, body, identify(body, labels=False), 0)

    def twin(self) -> "BaseInformer[dict[str, Any]]":
        """A new informer of the same objects, as they come, which runs no code of the user's."""
        func, args, kwargs = self.informer._arguments
        options = {name: value for name, value in kwargs.items() if name not in _NOT_FOR_TWINS}
        if not isinstance(namespaces := self.informer._namespaces, list | None):
            namespaces = InformerHandle(namespaces).twin()
        options["namespaces"] = namespaces
        ours = (cls for cls in type(self.informer).__mro__ if cls.__module__.startswith(_PACKAGE))
        twin: BaseInformer[dict[str, Any]] = next(ours)(func, *args, **options | _AS_DICTS)
        return twin

    def rejection(self, key: str) -> Change | None:
        """The latest change to a bad object, whose `error` says what is wrong. Otherwise None."""
        reflector = self._run.reflector_of(namespace_of(key))
        return reflector.watcher.cache.rejected.get(key) if reflector else None

    @property
    def namespaces(self) -> list[str | None]:
        """The namespace of each watch, with `namespaces=`. Otherwise there is one watch: [None]."""
        return list(self._run.reflectors.copy())

    def is_joining(self, namespace: str | None) -> bool:
        """Whether a followed namespace has yet to be listed, and has had no permanent error."""
        return self._run.is_joining(namespace)

    def progress(self, namespace: str | None = None) -> Progress | None:
        """That of the only watch, or with `namespaces=`, that of this namespace if it has one."""
        with self._run.lock:
            if (reflector := self._run.reflector_of(namespace)) is None:
                return None
            cache = reflector.watcher.cache
            version = cache.deleting or cache.position
            return Progress(cache.origin, cache.kind, version, reflector.listed_at)
