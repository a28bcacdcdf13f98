"""What the blocking and the asyncio `Controller` have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from ..informer._base import BaseInformer
from ..informer._handle import InformerHandle
from . import _triggers
from ._driver import check_informer, inside, until
from ._loop import ControlLoop
from ._manager import Manager
from ._signals import in_signal_handler
from ._status import ControllerStatus
from ._transforms import require_kept

T = TypeVar("T")
U = TypeVar("U")


class BaseController(Generic[T]):
    _loop: ControlLoop

    def owns(
        self, informer: BaseInformer[U], *, when: Callable[[U, U], bool] | None = None
    ) -> None:
        """When one of these objects changes, reconcile the cached objects that own it.

        An owner is any entry of its `ownerReferences` with the primary informer's group and kind.

        >>> controller.owns(Informer(v1.list_config_map_for_all_namespaces))
        """
        check_informer(self._loop.driver, informer)
        require_kept(InformerHandle(informer), "owns()", "ownerReferences")
        self._loop.follow(informer, _triggers.owners_in(self._loop.primary), when)

    def watches(
        self,
        informer: BaseInformer[U],
        mapping: Callable[[U], Iterable[str] | None],
        *,
        when: Callable[[U, U], bool] | None = None,
    ) -> None:
        """When one of these objects changes, reconcile the keys that `mapping` gives for it.

        An update is mapped both as it was and as it is. `mapping` may read any of the stores, and
        is retried if it raises.

        >>> controller.watches(secrets, lambda secret: list(guitars.store))
        """
        check_informer(self._loop.driver, informer)
        self._loop.follow(informer, _triggers.mapped_by(InformerHandle(informer), mapping), when)

    def enqueue(self, key: str) -> None:
        """Reconcile `key` soon, if it is in this shard. Safe from any thread, even before a start.

        >>> controller.enqueue("default/stratocaster")
        """
        self._loop.enqueue(_triggers.checked_key(key))

    @property
    def client(self) -> Any:
        """An `ApiClient` through which a call reads its own writes.

        After a call has written through it, its key is not called again until the controller's
        informers show those writes. A request times out after 30 s in all, unless it has a
        `_request_timeout` or is a watch or a log. The controller closes it.

        >>> batch = BatchV1Api(controller.client)
        """
        return self._loop.client

    def record_event(self, obj: Any, reason: str, message: str, warning: bool = False) -> None:
        """Write a core Event about `obj` in the background. It never raises, and never waits.

        Repeats are counted in one Event. It needs `create` and `patch` on `events`.

        >>> controller.record_event(guitar, "Tuned", "All six strings are in tune.")
        """
        self._loop.record_event(obj, reason, message, warning)

    @property
    def status(self) -> ControllerStatus:
        """How the controller is doing. Safe to read from any thread."""
        return self._loop.status

    def _start(self) -> Manager:
        manager = Manager([self._loop], log_errors=True)
        manager.start()
        return manager

    async def _stop(self) -> None:
        self._loop.stop_requested = True
        if (manager := self._loop.manager) is not None:
            manager.stop()
            if not inside.get() and not in_signal_handler():
                await manager.wait()

    async def _enter(self) -> None:
        loop, manager = self._loop, self._start()
        try:
            await until(loop.driver, lambda: loop.has_synced or manager.ended)
            if not loop.has_synced and manager.error is not None:
                raise manager.error
        except BaseException:
            await self._stop()
            raise


async def run_together(kind: type, controllers: Sequence[BaseController[Any]]) -> None:
    for controller in controllers:
        if not isinstance(controller, kind):
            given = type(controller)
            raise TypeError(
                f"run_all takes controllers of its own package, as in run_all(guitars, amps), "
                f"not {given.__module__}.{given.__qualname__}"
            )
    if not controllers:
        raise ValueError("run_all needs at least one controller")
    await Manager([each._loop for each in controllers], log_errors=False).run()
