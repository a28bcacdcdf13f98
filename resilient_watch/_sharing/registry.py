"""Which streams share a watch."""

import dataclasses
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

from .._client.arguments import Query
from .hub import Hub
from .mailbox import Mailbox


class _HasHub(Protocol):
    hub: Hub


R = TypeVar("R", bound=_HasHub)


def share_key(query: Query, auth: Any) -> Hashable:
    """`auth` is what the client would send now; a hook may be all that tells two users apart."""
    plan = query.plan
    return query.source.identity(auth), plan.silence, plan.page_size, query.connect_timeout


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

    def enter(self, key: Hashable, query: Query, start: Callable[[Hub, Query], R]) -> R:
        lock, shares = self._ours()
        with lock:
            for share in shares:
                same = share.key == key and share.query.plan.options == query.plan.options
                if same and not share.runner.hub.closed:
                    break
            else:
                plan = dataclasses.replace(query.plan, lifetime=None)
                shares.append(share := _Share(key, query, start(Hub(plan), query)))
            share.users += 1
            return share.runner

    def leave(self, runner: R, mailbox: Mailbox) -> bool:
        """Whether that was the last user, who must then stop the runner."""
        runner.hub.unsubscribe(mailbox)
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
