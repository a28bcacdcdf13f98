"""`Controller` and `run_all`, for asyncio."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._protocol.config import Backoff
from ..controller._asyncio import ASYNCIO
from ..controller._base import BaseController, run_together
from ..controller._election import LeaderElection
from ..controller._finalizer import Finalizer
from ..controller._idle import wait_idle
from ..controller._loop import ControlLoop, Options
from ..informer._asyncio import Informer
from ..informer._store import Key

T = TypeVar("T")
_Self = TypeVar("_Self", bound="Controller[Any]")


class Controller(BaseController[T]):
    """The arguments and promises of `resilient_watch.Controller`, with tasks for threads.

    `reconcile` and a finalizer's `cleanup` are coroutine functions. Losing the Lease cancels the
    running calls, and so does cancelling `run()`.

    >>> controller = Controller(Informer(v1.list_namespaced_pod, "default"), reconcile)
    >>> await controller.run()
    """

    def __init__(
        self,
        informer: Informer[T],
        reconcile: Callable[[Key, T | None], Awaitable[float | None]],
        *,
        workers: int = 4,
        when: Callable[[T, T], bool] | None = None,
        finalizer: Finalizer[T] | None = None,
        election: LeaderElection | None = None,
        shard: tuple[int, int] | None = None,
        backoff: Backoff | None = None,
        api_client: Any = None,
    ) -> None:
        options = Options(reconcile, workers, when, finalizer, election, shard, backoff, api_client)
        self._loop = ControlLoop(ASYNCIO, informer, options)

    async def run(self) -> None:
        """Work until `stop()`, or on the main thread until SIGINT or SIGTERM."""
        await run_all(self)

    async def start(self) -> None:
        """Run in the background. A fatal error is then logged, and shows in `status`."""
        self._start()

    async def stop(self) -> None:
        """Start no more calls, let the running ones finish, and release the Lease.

        It waits for all that, except in a function that a controller called.
        """
        await self._stop()

    async def wait_idle(self, timeout: float | None = None) -> bool:
        """For tests: wait until it has dealt with all that the server holds now."""
        return await wait_idle(self._loop, timeout)

    async def __aenter__(self: _Self) -> _Self:
        """Start, and wait until the informers have synced. Raises what keeps them from that."""
        await self._enter()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()


async def run_all(*controllers: Controller[Any]) -> None:
    """As `resilient_watch.run_all`.

    >>> await run_all(guitars, amps)
    """
    await run_together(Controller, controllers)
