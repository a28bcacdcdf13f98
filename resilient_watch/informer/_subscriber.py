"""What one subscriber of an informer gets."""

import math
import time
from collections.abc import Callable

from .._cache.cache import Change
from ._shared import Phase, SharedInformer


class Subscriber:
    """Subscribes at once, so that nothing after this call is missed."""

    def __init__(
        self,
        informer: SharedInformer,
        resync: float | None,
        wake: Callable[[], object],
        previous: SharedInformer | None = None,
    ) -> None:
        """`previous` is a run that has ended. A read before the next start ends as that did."""
        self._previous = previous
        self.ended = False
        self.informer = informer
        self._period = resync or math.inf
        self._resync_at = time.monotonic() + self._period
        self._queue = informer.subscribe(wake)

    def cancel(self) -> None:
        """It takes no lock, so it is safe in a finalizer or a signal handler."""
        self.ended = True
        self.informer.discard(self._queue)

    def next(self) -> Change | None:
        """The next change to an object. If None and not `ended`, wait for `wake` or `timeout`.

        A stop ends it at once. A fatal error is raised after the changes that came before it.
        """
        informer, queue = self.informer, self._queue
        if self._previous is not None:
            if informer.phase is Phase.NEW:
                informer.discard(queue)
                informer = self._previous
            self._previous = None
        closed = queue.closed
        self.ended |= closed and informer.error is None
        if (now := time.monotonic()) >= self._resync_at and not closed and informer.resync(queue):
            self._resync_at = now + self._period
        while not self.ended and (change := queue.take()) is not None:
            if change.key:
                return change
        if closed and not self.ended and informer.error is not None:
            self.ended = True
            raise informer.error
        return None

    def timeout(self) -> float | None:
        """The seconds until the next resync, if there is to be one."""
        return None if self._period == math.inf else max(self._resync_at - time.monotonic(), 0.01)
