"""The informers of one controller: starting them, following them, and letting them go."""

from typing import Any

from .._protocol.status import Status, combine
from .._transport.blocking.threads import Waker
from ..informer._blocking import Informer, Subscription
from ..informer._handle import InformerHandle
from ._triggers import Dispatch


class Informers:
    def __init__(self) -> None:
        self._handles: dict[Informer[Any], InformerHandle[Any]] = {}
        self._routes: list[tuple[InformerHandle[Any], Dispatch]] = []
        self._subscriptions: list[Subscription] = []

    def handle(self, informer: object) -> InformerHandle[Any]:
        if not isinstance(informer, Informer):
            kind = type(informer)
            raise TypeError(
                f"expected a resilient_watch.Informer, not {kind.__module__}.{kind.__qualname__}"
            )
        return self._handles.setdefault(informer, InformerHandle(informer))

    def route(self, handle: InformerHandle[Any], dispatch: Dispatch) -> None:
        self._routes.append((handle, dispatch))

    def status(self) -> Status:
        return combine([informer.status for informer in self._handles])

    def start(self) -> None:
        for handle in self._handles.values():
            handle.acquire()

    @property
    def intact(self) -> bool:
        return not any(handle.ended for handle in self._handles.values())

    def check(self) -> None:
        """Raise if one has ended, since its cache would only grow staler."""
        for handle in self._handles.values():
            if handle.ended:
                raise handle.error or RuntimeError(
                    f"the informer of {handle.name} was stopped before its controller"
                )

    def wait_for_sync(self, seconds: float) -> bool:
        synced = all(informer.wait_for_sync(seconds) for informer in self._handles)
        self.check()
        return synced

    def follow(self) -> None:
        """Returns once the present objects are dispatched, so each key starts with one call."""
        for handle, dispatch in self._routes:
            waker = Waker()
            subscriber = handle.subscribe(waker.wake)
            try:
                for _ in range(len(handle.informer.store)):
                    if (change := subscriber.next()) is not None:
                        dispatch(change)
            finally:
                self._subscriptions.append(Subscription(subscriber, waker, dispatch))
                self._subscriptions[-1]._begin()

    def unfollow(self) -> None:
        while self._subscriptions:
            self._subscriptions.pop().cancel()

    def stop(self) -> None:
        for handle in self._handles.values():
            handle.release()
