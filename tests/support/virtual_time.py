"""Real drivers on real sockets, whose waits between requests take no time."""

import time

from resilient_watch._protocol.retry_loop import RetryLoop
from resilient_watch._protocol.watcher import Watcher


class SkippingClock:
    """The clock of every `Watcher` made from now on. A wait moves it on, and does not sleep."""

    def __init__(self, monkeypatch):
        self.skipped = 0.0
        init, wait = Watcher.__init__, RetryLoop.wait

        def with_this_clock(watcher, config, cache, stats, clock, rng):
            init(watcher, config, cache, stats, self, rng)

        def skip(loop, seconds):
            self.skipped += wait(loop, seconds).seconds
            return wait(loop, 0)

        monkeypatch.setattr(Watcher, "__init__", with_this_clock)
        monkeypatch.setattr(RetryLoop, "wait", skip)

    def __call__(self):
        return time.monotonic() + self.skipped
