"""What one subscriber of an informer gets."""

import math
import time
from collections.abc import Callable

from .._cache.cache import Change
from ._shared import SharedInformer


class Subscriber:
    """Subscribes at once, so that nothing after this call is missed."""

    def __init__(
        self, hub: SharedInformer, resync: float | None, wake: Callable[[], object]
    ) -> None:
        self.over = False
        self._hub = hub
        self._period = resync or math.inf
        self._resync_at = time.monotonic() + self._period
        self._mailbox = hub.subscribe(wake)

    def cancel(self) -> None:
        self.over = True
        self._hub.unsubscribe(self._mailbox)

    def next(self) -> Change | None:
        """The next change to an object. If None, wait for `wake` or `patience`, unless `over`.

        A hub's fatal error is raised after all that came before it.
        """
        hub, mailbox = self._hub, self._mailbox
        closed = mailbox.closed
        self.over |= closed and hub.error is None
        if (now := time.monotonic()) >= self._resync_at and not closed and hub.resync(mailbox):
            self._resync_at = now + self._period
        while not self.over and (change := mailbox.take()) is not None:
            if change.key:
                return change
        if closed and not self.over and hub.error is not None:
            self.over = True
            raise hub.error
        return None

    def patience(self) -> float | None:
        return None if self._period == math.inf else max(self._resync_at - time.monotonic(), 0.01)
