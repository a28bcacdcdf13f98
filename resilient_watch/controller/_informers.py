"""The informers of one controller: starting them, following them, and letting them go."""

import threading
from typing import Any

from .._protocol.status import Status, combine
from .._transport.blocking.threads import Waker
from ..informer._blocking import Informer, Subscription
from ..informer._shared import SharedInformer
from ..informer._subscriber import Subscriber
from ._triggers import Dispatch

# How many controllers use each informer that a controller started. The last one stops it.
_users: dict[Informer[Any], int] = {}
_lock = threading.Lock()


def require_informer(informer: object) -> None:
    if not isinstance(informer, Informer):
        kind = type(informer)
        raise TypeError(
            f"expected a resilient_watch.Informer, not {kind.__module__}.{kind.__qualname__}"
        )


class Informers:
    def __init__(self) -> None:
        self._routes: list[tuple[Informer[Any], Dispatch]] = []
        self._borrowed: list[Informer[Any]] = []
        self._hubs: list[SharedInformer] = []  # An informer that is started again has a new one.
        self._subscriptions: list[Subscription] = []

    def route(self, informer: Informer[Any], dispatch: Dispatch) -> None:
        self._routes.append((informer, dispatch))

    def status(self) -> Status:
        return combine([informer.status for informer in self._distinct()])

    def start(self) -> None:
        with _lock:
            for informer in self._distinct():
                if informer in _users or not informer.running:
                    informer.start()
                    _users[informer] = _users.get(informer, 0) + 1
                    self._borrowed.append(informer)
                self._hubs.append(informer._run)

    @property
    def intact(self) -> bool:
        return not any(hub.closed for hub in self._hubs)

    def check(self) -> None:
        """Raise if one has ended, since its cache would only grow staler."""
        for hub in self._hubs:
            if hub.closed:
                raise hub.error or RuntimeError(
                    f"the informer of {hub.watcher.config.name} was stopped before its controller"
                )

    def wait_for_sync(self, seconds: float) -> bool:
        synced = all(informer.wait_for_sync(seconds) for informer in self._distinct())
        self.check()
        return synced

    def follow(self) -> None:
        """Returns once the present objects are dispatched, so each key starts with one call."""
        for informer, dispatch in self._routes:
            waker = Waker()
            feed = Subscriber(informer._run, informer._resync, waker.wake)
            try:
                for _ in range(len(informer.store)):
                    if (change := feed.next()) is not None:
                        dispatch(change)
            finally:
                self._subscriptions.append(Subscription(feed, waker, dispatch))

    def unfollow(self) -> None:
        while self._subscriptions:
            self._subscriptions.pop().cancel()

    def stop(self) -> None:
        with _lock:
            while self._borrowed:
                informer = self._borrowed.pop()
                _users[informer] -= 1
                if not _users[informer]:
                    del _users[informer]
                    informer.stop()

    def _distinct(self) -> list[Informer[Any]]:
        return list(dict.fromkeys(informer for informer, _ in self._routes))
