"""Subjects that follow writes as they are made, one at a time."""

import json
import statistics
import threading
import time
from functools import partial

from .subject import STAMP, WRITE, Meter, Tally, expect, resident

_TIMEOUT = 120  # Seconds.
_STAMPS = {
    "model": lambda o: o.metadata.annotations[STAMP],
    "dict": lambda o: o["metadata"]["annotations"][STAMP],
}


class Follower:
    """One consumer, which must see the listing and then each write. Safe from any thread."""

    def __init__(self, load, form="model"):
        self.tally, self.delays = Tally(load, form), []
        self.listed, self.done = threading.Event(), threading.Event()
        self._writes, self._stamp, self._lock = load.writes, _STAMPS[form], threading.Lock()

    def see(self, obj):
        now = time.monotonic()  # One clock for every process of the machine.
        with self._lock:
            if not self.listed.is_set():
                if self.tally.see(obj):
                    self.listed.set()
                return
            number, sent = self._stamp(obj).split()
            self.delays.append((int(number), now - float(sent)))
            if len(self.delays) == self._writes:
                self.done.set()

    def consume_in_background(self, events):
        def consume():
            for event in events:
                self.see(event["object"])
                if self.done.is_set():
                    return

        threading.Thread(target=consume, daemon=True).start()


def follow(load, followers):
    """Ask for the writes once all have the listing, and return the figures of both stages."""
    for follower in followers:
        follower.listed.wait(_TIMEOUT)
        listing = follower.tally.figures()
    meter, total = Meter(), resident()
    print(json.dumps(WRITE), flush=True)
    for follower in followers:
        expect("all writes seen", follower.done.wait(_TIMEOUT), True)
    cpu = meter.per(load.writes)["cpu"]
    for follower in followers:
        expect("writes", sorted(number for number, _ in follower.delays), list(range(load.writes)))
    delays = [delay * 1000 for follower in followers for _, delay in follower.delays]
    return {
        **{f"listing {name}": value for name, value in listing.items()},
        "resident": total,
        "cpu": cpu,
        "median": statistics.median(delays),
        "p95": statistics.quantiles(delays, n=20)[-1],
    }


def stock(load):
    from kubernetes.watch import Watch

    return _streams(load, [Watch().stream(load.connect(), **load.arguments)])


def ours(load, streams=1, **options):
    from resilient_watch import ResilientWatch

    function, watches = load.connect(), [ResilientWatch(**options) for _ in range(streams)]
    return _streams(load, [watch.stream(function, **load.arguments) for watch in watches])


def stream_all(load):
    from resilient_watch import ResilientWatch

    function = load.connect()
    sources = {"busy": partial(function, **load.arguments), "quiet": partial(function, "default")}
    return _streams(load, [ResilientWatch().stream_all(sources)])


def informer(load, subscribers=1, **options):
    from resilient_watch import Informer

    followers = [Follower(load) for _ in range(subscribers)]
    with Informer(load.connect(), **load.arguments, **options) as pods:
        for each in followers:
            pods.subscribe(each.see, lambda old, new, see=each.see: see(new))
        return follow(load, followers)


def shared_informer(load, subscribers=1):
    """It is left running, since its `stop()` can block for as long as a watch lasts."""
    from kubernetes.informer import SharedInformer

    followers = [Follower(load) for _ in range(subscribers)]
    pods = SharedInformer(load.connect(), **load.arguments)
    for each in followers:
        pods.add_event_handler("ADDED", each.see)
        pods.add_event_handler("MODIFIED", each.see)
    pods.start()
    return follow(load, followers)


def _streams(load, streams):
    followers = [Follower(load) for _ in streams]
    for follower, events in zip(followers, streams, strict=True):
        follower.consume_in_background(events)
    return follow(load, followers)
