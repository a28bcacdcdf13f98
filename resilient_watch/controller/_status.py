"""How a controller is doing."""

import bisect
import dataclasses
from typing import NamedTuple

from .._protocol.status import Status

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)


class Histogram(NamedTuple):
    """Durations. `counts` has an item for each of `bounds`, and one for all that took longer."""

    bounds: tuple[float, ...] = BUCKETS
    counts: tuple[int, ...] = (0,) * (len(BUCKETS) + 1)
    seconds: float = 0.0

    def plus(self, seconds: float) -> "Histogram":
        counts = list(self.counts)
        counts[bisect.bisect_left(self.bounds, seconds)] += 1
        return Histogram(self.bounds, tuple(counts), self.seconds + seconds)


@dataclasses.dataclass(frozen=True, slots=True)
class ControllerStatus(Status):
    """The status of a controller's informers, taken together, and that of its work.

    >>> live = controller.status.alive and controller.status.longest_running_seconds < 300
    """

    queue_depth: int = 0
    """How many keys wait for a worker. Those that wait for a time or a backoff do not count."""
    reconciles: int = 0
    """How many calls of `reconcile` and `cleanup` have ended, well or not."""
    failures: int = 0
    """How many calls, or writes of the finalizer, have failed."""
    longest_running_seconds: float = 0.0
    """The age of the oldest call that is still running, or 0."""
    leading: bool = False
    """It is at work: it has synced, has not ended, and holds the Lease if there is an election."""
    durations: Histogram = dataclasses.field(default_factory=Histogram, repr=False)
    """How long the calls that `reconciles` counts took."""
