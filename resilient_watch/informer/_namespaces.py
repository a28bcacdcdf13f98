"""One informer, with one store, from a watch in each of several namespaces.

Invariants:

- Subscribers get nothing until the whole informer has synced, so a handler can read the store.
- A namespace leaves the store, and its deletions are queued, in one step.
"""

import copy
import dataclasses
import inspect
import math
import re
import threading
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

from .._cache.cache import ADDED, DELETED, SYNCED
from .._cache.compression import Compressor, Entry
from .._client.errors import classify
from .._client.query import Query
from .._protocol.config import Config
from .._protocol.errors import RequestError
from .._protocol.status import Status, combine
from .._protocol.steps import Steps, YieldPoint
from ._handle import InformerHandle
from ._indexer import Indexing
from ._queue import Sink
from ._reflector import Reflector
from ._shared import Phase, SharedInformer

# Starts a thread or task for one reflector.
Launch = Callable[[SharedInformer, Query, Reflector], Any]

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_NOT_ABOUT_THE_NAMESPACE = (0, 400, 401, 422)  # The certificate, the request or the credentials.


def checked_names(namespaces: object) -> list[str]:
    if isinstance(namespaces, str | bytes) or not isinstance(namespaces, Iterable):
        raise TypeError(f"namespaces must be a list of names or an informer, not {namespaces!r}")
    names = list(namespaces)
    for name in names:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise ValueError(f"namespaces holds {name!r}, which is no name of a namespace")
    return names


def require_namespace_keyword(query: Query) -> None:
    if query.kwargs.get("namespace") is not None:
        raise TypeError("give namespace or namespaces, but not both")
    signature = inspect.signature(query.func, follow_wrapped=query.private)
    try:
        signature.bind_partial(*query.args, namespace="")
        if query.private and "namespace" not in signature.parameters:
            raise TypeError("it takes no namespace")
    except TypeError as error:
        raise TypeError(
            f"with namespaces=, {query.method} is given namespace= as a keyword, but: {error}. "
            "Use a list_namespaced function, and give the arguments after namespace as keywords"
        ) from None


class _SharedCompressor(Compressor):
    """With one for each namespace, small namespaces would never be compressed."""

    def __init__(self) -> None:
        super().__init__()
        self.watches = 1
        self._sharing = threading.Lock()

    def add(self, entry: Entry, population: int, replaces: Entry | None = None) -> None:
        with self._sharing:
            super().add(entry, population * self.watches, replaces)


class NamespacesInformer(SharedInformer):
    def __init__(self, query: Query, config: Config, indexing: Indexing) -> None:
        super().__init__(config, indexing)
        self.reflectors.clear()
        self._query = query
        self._compressor = _SharedCompressor()
        self._config = dataclasses.replace(config, compressor=self._compressor)
        self._followed: InformerHandle[Any] | None = None
        self._interrupts: dict[str, Callable[[], object]] = {}
        self._departed = Status()  # The counters of namespaces that have left.
        self._last_error: Exception | None = None  # Of any namespace.
        self._older_error: Exception | None = None  # The followed informer's last at that time.

    def follow(self, handle: InformerHandle[Any], wake: Callable[[], object]) -> None:
        """Start the followed informer. Call `update` after each `wake`, and release at the end."""
        handle.acquire()
        self._followed = handle
        handle.listen(lambda change: change.type in (ADDED, DELETED, SYNCED) and wake(), wake)

    def update(self, launch: Launch) -> bool:
        """Watch the namespaces of the followed informer. Returns whether to go on."""
        handle = self._followed
        assert handle is not None
        if self.closed:
            return False
        if handle.ended:  # From now on, namespaces would come and go unseen.
            raise handle.error or RuntimeError(f"{handle.name}, which it follows, was stopped")
        if handle.synced:
            self.watch(checked_names(handle.keys()), launch)
        return True

    def watch(self, names: Collection[str], launch: Launch) -> None:
        """Watch these namespaces from now on, and no others."""
        with self.lock:
            if self.closed:
                return
            self.phase, self._compressor.watches = Phase.RUNNING, len(names)
            for name in self._interrupts.keys() - names:
                self._leave(name)
            joining = [
                self._join(name) for name in dict.fromkeys(names) if name not in self.reflectors
            ]
            self._sync_if_complete()
        for query, reflector in joining:
            if not self.closed:
                runner = launch(self, query, reflector)
                self._interrupts[query.kwargs["namespace"]] = runner.interrupt

    def is_joining(self, namespace: str | None) -> bool:
        if namespace is None or self._followed is None:
            return False
        if (reflector := self.reflectors.get(namespace)) is None:
            return self._followed.entry(namespace) is not None
        excused = self._is_excused(reflector.watcher.stats.last_error)
        return reflector.listed_at == -math.inf and not excused

    def _catch_up(self, sink: Sink) -> None:
        if self.synced:
            super()._catch_up(sink)

    def _live_status(self) -> Status:
        """It is healthy for as long as any of its watches is."""
        now = time.monotonic()
        parts = [reflector.status(now) for reflector in self.reflectors.copy().values()]
        total = combine([self._departed, *parts])
        last_error = self._last_error or total.last_error
        if self._followed is not None:
            parts.append(followed := self._followed.informer.status)
            if followed.last_error not in (None, self._older_error):
                last_error = followed.last_error
        silences = [part.seconds_since_contact for part in parts]
        return dataclasses.replace(
            total,
            synced=self.synced,
            healthy=self.synced and (not parts or any(part.healthy for part in parts)),
            alive=True,
            seconds_since_contact=min((s for s in silences if s is not None), default=None),
            last_error=last_error,
        )

    def _join(self, name: str) -> tuple[Query, Reflector]:
        query = copy.copy(self._query)
        query.kwargs = {**query.kwargs, "namespace": name}
        label = query.name if query.private else f"{query.name}({name!r})"
        query.config = dataclasses.replace(self._config, name=label)
        self.reflectors[name] = reflector = Reflector(query.config, self.indexing, self.lock, set())
        if self.synced:
            reflector.sinks = self.sinks
            reflector.retry_every_error()
        return query, reflector

    def _leave(self, name: str) -> None:
        reflector = self.reflectors.pop(name)
        self._interrupts.pop(name)()
        reflector.leave()
        counted = combine([self._departed, reflector.status(0.0)])
        events = counted.events + counted.objects
        self._departed = Status(events=events, retries=counted.retries, relists=counted.relists)

    def steps(self, reflector: Reflector) -> Steps[None]:
        """The reflector's steps, with an eye on its failures."""
        steps, stats = reflector.run(self._sync_if_complete), reflector.watcher.stats
        reply = noted = None
        while True:
            try:
                step = steps.send(reply)
            except Exception as error:
                if stats.synced or not self._is_excused(error):
                    raise
                steps, step = reflector.run(self._sync_if_complete), YieldPoint()
            if stats.last_error is not noted:
                self._last_error = noted = stats.last_error
                if self._followed is not None:
                    self._older_error = self._followed.informer.status.last_error
                if self._is_excused(noted):
                    reflector.retry_every_error()
                    self._sync_if_complete()
            reply = yield step

    def _is_excused(self, error: Exception | None) -> bool:
        """A followed namespace may well be there before our Role in it is."""
        if self._followed is None or error is None:
            return False
        failure = classify(error, ())
        permanent = isinstance(failure, RequestError) and failure.permanent
        return permanent and getattr(failure, "code", 0) not in _NOT_ABOUT_THE_NAMESPACE

    def _sync_if_complete(self) -> None:
        """An excused namespace counts as synced, through `retry_every_error`."""
        with self.lock:
            awaited = (not each.watcher.stats.synced for each in self.reflectors.values())
            if self.synced or self.closed or any(awaited):
                return
            self._note_sync()
            for reflector in self.reflectors.values():
                reflector.sinks = self.sinks
            for sink in self.sinks.copy():
                self._catch_up(sink)
