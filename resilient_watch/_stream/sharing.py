"""The part of a shared stream's line that does no I/O."""

from collections.abc import Callable, Hashable
from typing import Any, Generic

from .._client.query import Query
from ..informer._queue import SubscriberQueue
from ..informer._shared import SharedInformer
from .registry import R, Registry


class BaseSharedConnection(Generic[R]):
    """Carries out `Join`, and a `Wait` that mail cuts short."""

    def __init__(self, query: Query, waker: Any, registry: Registry[R]) -> None:
        self.stopped = False
        self._query = query
        self._waker = waker
        self._registry = registry
        self._joined: tuple[R, SubscriberQueue] | None = None

    def stop(self) -> None:
        self.stopped = True
        self._waker.wake()

    def _join(
        self, key: Hashable, start: Callable[[SharedInformer, Query], R]
    ) -> tuple[SharedInformer, SubscriberQueue]:
        runner = self._registry.enter(key, self._query, start)
        self._joined = runner, runner.informer.subscribe(self._waker.wake)
        return runner.informer, self._joined[1]

    def _leave(self) -> R | None:
        """The runner, if this was its last user, who must then stop it."""
        joined, self._joined = self._joined, None
        return joined[0] if joined and self._registry.leave(*joined) else None
