"""Which streams share a watch."""

import dataclasses
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from .._client.query import Query
from ..informer._queue import SubscriberQueue
from ..informer._shared import SharedInformer


class _Runner(Protocol):
    informer: SharedInformer


R = TypeVar("R", bound=_Runner)


def share_key(query: Query, auth: Any) -> Hashable:
    """`auth` is what the client would send now; a hook may be all that tells two users apart."""
    config = query.config
    options = (
        config.metadata_only,
        config.transform,
        config.backoff,
        config.give_up,
        config.on_error,
    )
    timeouts = config.idle_timeout, config.connect_timeout
    return query.identity(auth), options, timeouts, config.page_size


@dataclasses.dataclass
class _Share(Generic[R]):
    key: Hashable
    query: Query
    runner: R
    users: int = 0


class Registry(Generic[R]):
    def __init__(self) -> None:
        # By process: a forked child has neither its parent's threads nor a claim to its locks.
        self._processes: dict[int, tuple[threading.RLock, list[_Share[R]]]] = {}

    def enter(self, key: Hashable, query: Query, start: Callable[[SharedInformer, Query], R]) -> R:
        lock, shares = self._ours()
        with lock:
            for share in shares:
                if share.key == key and not share.runner.informer.closed:
                    break
            else:
                config = dataclasses.replace(query.config, lifetime=None)
                shares.append(share := _Share(key, query, start(SharedInformer(config), query)))
            share.users += 1
            return share.runner

    def leave(self, runner: R, mailbox: SubscriberQueue) -> bool:
        """Whether that was the last user, who must then stop the runner."""
        runner.informer.unsubscribe(mailbox)
        lock, shares = self._ours()
        with lock:
            for index, share in enumerate(shares):
                if share.runner is runner:
                    share.users -= 1
                    if not share.users:
                        del shares[index]
                        return True
        return False

    def _ours(self) -> tuple[threading.RLock, list[_Share[R]]]:
        return self._processes.setdefault(os.getpid(), (threading.RLock(), []))
