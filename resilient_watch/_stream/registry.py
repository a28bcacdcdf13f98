"""Which streams share a watch."""

import dataclasses
import os
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from .._client.query import Query
from .._protocol.steps import Step
from ..informer._queue import SubscriberQueue
from ..informer._shared import SharedInformer


class Join(Step):
    """Subscribe to the shared informer of `key`. The reply is that, and our queue."""

    key: Hashable
    deadline: float


class _Runner(Protocol):
    informer: SharedInformer


R = TypeVar("R", bound=_Runner)


def share_key(query: Query, auth: Any) -> Hashable:
    """`auth` is what the client would send now; a hook may be all that tells two users apart."""
    config = query.config
    shape = config.metadata_only, config.transform, config.page_size
    retries = config.backoff, config.give_up, config.on_error
    return query.identity(auth), shape, retries, config.idle_timeout, config.connect_timeout


@dataclasses.dataclass(eq=False)
class _Share(Generic[R]):
    key: Hashable
    runner: R
    queues: set[SubscriberQueue] = dataclasses.field(default_factory=set)


class Registry(Generic[R]):
    def __init__(self, start: Callable[[SharedInformer, Query], R]) -> None:
        self._start = start
        # By process: a forked child has neither its parent's threads nor a claim to its locks.
        self._processes: dict[int, tuple[threading.RLock, list[_Share[R]]]] = {}

    def join(
        self, step: Join, query: Query, wake: Callable[[], object]
    ) -> tuple[SharedInformer, SubscriberQueue]:
        key, (lock, shares) = step.key, self._ours()
        with lock:
            share = next((s for s in shares if s.key == key and not s.runner.informer.closed), None)
            if share is None:
                informer = SharedInformer(dataclasses.replace(query.config, lifetime=None))
                informer.watcher.request.end_by = step.deadline
                shares.append(share := _Share(key, self._start(informer, query)))
            share.queues.add(queue := share.runner.informer.subscribe(wake))
            return share.runner.informer, queue

    def leave(self, queue: SubscriberQueue | None) -> R | None:
        """Returns the runner if that was its last user, who must then stop it."""
        if sys.is_finalizing():  # At exit, a frozen thread may hold the informer's lock.
            return None
        lock, shares = self._ours()
        with lock:
            share = next((share for share in shares if queue in share.queues), None)
            if share is None or queue is None:
                return None
            share.runner.informer.unsubscribe(queue)
            share.queues.remove(queue)
            if share.queues:
                return None
            shares.remove(share)
            return share.runner

    def _ours(self) -> tuple[threading.RLock, list[_Share[R]]]:
        return self._processes.setdefault(os.getpid(), (threading.RLock(), []))
