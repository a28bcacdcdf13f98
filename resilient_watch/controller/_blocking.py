"""`Controller` and `run_all`, on threads."""

from collections.abc import Callable
from typing import Any, TypeVar

from .._protocol.config import Backoff
from ..informer._blocking import Informer
from ..informer._store import Key
from ._base import BaseController, run_together
from ._driver import complete
from ._election import LeaderElection
from ._finalizer import Finalizer
from ._idle import wait_idle
from ._loop import ControlLoop, Options
from ._threads import THREADS

T = TypeVar("T")
_Self = TypeVar("_Self", bound="Controller[Any]")


class Controller(BaseController[T]):
    """Calls `reconcile(key, obj)` for each object of an informer, and again when it changes.

    `obj` is the latest cached object, or None if it is gone. `reconcile` may return seconds until
    again. If it raises, it is retried with backoff. One key never has two calls at once, and a
    burst of changes becomes one call. A controller runs once.

    >>> controller = Controller(guitars, reconcile, when=generation_changed)
    >>> controller.owns(config_maps)
    >>> controller.run()

    :param workers: How many keys may be reconciled at once, each on a thread.
    :param when: Says of `(old, new)` whether an update matters. It is not asked about an addition,
        a deletion or its start, or a resync.
    :param shard: `(index, count)`: work only on the keys whose stable hash falls in this shard.
    :param backoff: A tenacity wait strategy for a failing key.
    :param api_client: Gives `client` its server and credentials, in place of the informer's.
    """

    def __init__(
        self,
        informer: Informer[T],
        reconcile: Callable[[Key, T | None], float | None],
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
        self._loop = ControlLoop(THREADS, informer, options)

    def run(self) -> None:
        """Work until `stop()`, or on the main thread until SIGINT or SIGTERM.

        It starts the informers that are not running, and stops those again. It raises an informer's
        fatal error, and `LeadershipLost`.
        """
        run_all(self)

    def start(self) -> None:
        """Run in the background. A fatal error is then logged, and shows in `status`."""
        self._start()

    def stop(self) -> None:
        """Start no more calls, let the running ones finish, and release the Lease.

        It waits for all that, except in a signal handler or a function that a controller called.
        """
        complete(self._stop())

    def wait_idle(self, timeout: float | None = None) -> bool:
        """For tests: wait until it has dealt with all that the server holds now.

        Keys that wait for a time or a backoff do not count. It is False after `timeout` or a stop,
        and raises a fatal error.

        >>> cluster.apply(guitar)
        >>> assert controller.wait_idle(10)
        """
        return complete(wait_idle(self._loop, timeout))

    def __enter__(self: _Self) -> _Self:
        """Start, and wait until the informers have synced. Raises what keeps them from that."""
        complete(self._enter())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


def run_all(*controllers: Controller[Any]) -> None:
    """`run()` for several controllers, which stop together.

    A signal, a `stop()` of any or a fatal error of any stops them all. Their calls finish, and only
    then is a Lease released. It raises the first error.

    >>> run_all(guitars, amps)
    """
    complete(run_together(Controller, controllers))
