"""Seeded histories of the work queue and of an election, in virtual time.

python -m tests.controller.simulation [HISTORIES]
"""

import collections
import itertools
import logging
import math
import random
import sys

from resilient_watch.controller._elector import LeaderElector, LeadershipLost
from resilient_watch.controller._queue import Trigger, WorkQueue
from tests.controller.virtual import Clock, LeaseServer, Replica

LEASE = 15


class QueueHistory:
    """Workers take keys, while changes, resyncs and the echoes of their own writes arrive."""

    def __init__(self, seed, queue=WorkQueue):
        rng = self.rng = random.Random(seed)
        self.clock = Clock()
        self.queue = queue(self.clock, random.Random(seed))
        self.keys = [f"k{index}" for index in range(rng.choice([2, 2, 10, 10, 60]))]
        self.free = rng.randint(1, 4)
        self.failure_rate = rng.choice([0, 0.2, 1])
        self.hot = self.keys[: rng.choice([0, 2, 8])]  # Each changes during each of its calls.
        self.busy = set()  # From the start of a call until its writes show.
        self.owed = {}  # By key, how many calls had begun when it was first owed one.
        self.due = {}  # Keys that asked for a later call, or failed.
        self.failed = {}  # By key, the time before which only a change may bring a call.
        self.later = collections.defaultdict(list)  # What arrived while a key was busy.
        self.retries = []
        self.begun, self.writes, self.alarm = 0, itertools.count(), math.inf

    def run(self):
        rng, clock = self.rng, self.clock
        clock.after_each = self.work
        clock.later(0, self.resync)
        for _ in range(rng.randint(0, 60)):
            trigger, key = rng.choice(list(Trigger)), rng.choice(self.keys)
            clock.later(rng.uniform(0, 8), lambda key=key, why=trigger: self.add(key, why))
        clock.later(rng.uniform(0, 8), self.resync)
        clock.advance(8)
        self.hot, self.failure_rate = [], None  # From here on, every call succeeds.
        clock.advance(1000)
        assert not self.owed, f"lost: {list(self.owed)}"
        assert not self.due, f"never called again: {list(self.due)}"
        assert self.queue.idle
        # In any span of time there are at most 100 retries, and 10 for each of its seconds.
        surplus = [number - 10 * time for number, time in enumerate(self.retries)]
        for now, least in zip(surplus, itertools.accumulate(surplus, min), strict=True):
            assert now - least < 100, "too many retries"

    def resync(self):
        for key in self.keys:
            self.add(key, Trigger.LISTING)

    def add(self, key, trigger, cause=()):
        self.queue.add(key, trigger, cause)
        change = trigger in (Trigger.CHANGE, Trigger.NEW_OBJECT) and not cause
        if key in self.busy:
            self.later[key].append(change)
        else:
            self.owe(key, change)

    def owe(self, key, change):
        if change or key not in self.failed:
            self.failed.pop(key, None)
            self.owed.setdefault(key, self.begun)

    def work(self):
        while self.free and (key := self.queue.take()) is not None:
            self.begin(key)
        if self.free:
            assert not self.owed, f"a worker is idle, and {list(self.owed)} wait"
            timeout = self.queue.timeout()
            if timeout is not None and self.clock() + timeout < self.alarm - 2e-6:
                self.alarm = self.clock() + timeout + 1e-6
                self.clock.later(timeout + 1e-6, lambda: setattr(self, "alarm", math.inf))

    def begin(self, key):
        rng, now = self.rng, self.clock()
        assert key not in self.busy, f"{key} runs twice, or before its writes show"
        if key in self.failed:
            assert now >= self.failed.pop(key), f"the backoff of {key} was cut short"
            self.retries.append(now)
        self.owed.pop(key, None)
        self.due.pop(key, None)
        self.begun += 1
        # Each lane has one turn in six at least, and a key moves to another lane once at most.
        oldest = next(iter(self.owed.values()), self.begun)
        assert self.begun - oldest <= 12 * len(self.keys), "starved"
        self.busy.add(key)
        self.free -= 1
        seconds, lag = rng.choice([0.001, 0.001, 0.03]), 0
        if rng.random() < 0.3 and self.failure_rate is not None:
            # The change may come before the answer to the write, or after the call.
            write, lag = next(self.writes), rng.uniform(0, rng.choice([seconds, 0.3]))
            self.clock.later(seconds / 2, lambda: self.queue.wrote(key, [write]))
            self.clock.later(lag, lambda: self.add(key, Trigger.CHANGE, (write,)))
        if key in self.hot and self.begun < 300:
            self.add(key, Trigger.CHANGE)
        self.clock.later(seconds, lambda: self.end(key, max(lag - seconds, 0)))

    def end(self, key, lag):
        rng = self.rng
        self.free += 1
        if rng.random() >= (self.failure_rate or 0):
            again = rng.uniform(0, 5) if self.failure_rate is not None else None
            self.queue.done(key, again := rng.choice([None, again]))
            if again is not None:
                self.due[key] = None
        elif rng.random() < 0.1:
            self.queue.park(key)
            self.failed[key] = math.inf
        else:
            self.failed[key] = self.clock() + self.queue.failed(key, OSError()) - 1e-9
            self.due[key] = None
        self.clock.later(lag + 1e-6, lambda: self.release(key))

    def release(self, key):
        self.queue.release(key)
        self.busy.remove(key)
        for change in self.later.pop(key, ()):
            self.owe(key, change)


class ElectionHistory:
    """Three replicas are stopped, killed and paused, on a network that delays and loses."""

    def __init__(self, seed, elector=LeaderElector):
        self.rng, self.elector = random.Random(seed), elector
        self.clock, self.server = Clock(), LeaseServer()
        self.names = (f"replica-{seed}-{number}" for number in itertools.count())
        self.slowest, self.loss = 0.01, 0.0
        self.replicas = [self.start() for _ in range(3)]
        self.leader, self.past = None, set()

    def start(self):
        rng = self.rng
        rate, offset = rng.choice([0.95, 1, 1.05]), rng.uniform(0, 1e5)
        name, delays = next(self.names), self.delays
        return Replica(self.clock, self.server, name, LEASE, delays, rate, offset, self.elector)

    def delays(self):
        rng = self.rng
        return [1e6 if rng.random() < self.loss else rng.uniform(0, self.slowest) for _ in "ab"]

    def run(self):
        self.clock.after_each = self.check
        for _ in range(20):
            self.clock.advance(self.rng.uniform(0, LEASE))
            self.disturb(self.leader or self.rng.choice(self.replicas))
        # A slow server is no reason to lose the Lease, or to go without a leader.
        self.delays_are(self.rng.choice([0.01, 2.15]))
        self.clock.advance(6 * LEASE)
        leader = self.leader
        assert leader is not None, "nobody leads"
        self.clock.advance(4 * LEASE)
        assert self.leader is leader, "a leader in good health lost the Lease"
        self.delays_are(0.01)
        self.clock.advance(LEASE)
        leader.resign()
        self.clock.advance(2.5)
        assert self.leader not in (None, leader), "nobody followed a clean stop"

    def delays_are(self, seconds):
        self.server.failing, self.delays = None, lambda: (seconds, seconds)
        for replica in self.replicas:
            replica.delays = self.delays

    def disturb(self, replica):
        rng, server = self.rng, self.server
        match rng.randrange(7):
            case 0:
                replica.resign()
            case 1:
                replica.kill()
            case 2:
                replica.paused_until = self.clock() + rng.uniform(0, 2 * LEASE)
            case 3:
                self.slowest, self.loss = rng.choice([0.01, 2, 5, 12]), rng.choice([0, 0, 0.3])
            case 4:  # One replica alone is cut off, from answers or from the server.
                delays = rng.choice([(1e6, 0), (0, 1e6), (0, 4.7), (0, 4.7)])
                replica.delays = rng.choice([lambda: delays, self.once(delays)])
            case 5:
                server.failing = rng.choice([None, None, 503])
            case 6 if server.lease:  # Someone labels the Lease.
                server.put(server.lease["spec"])

    def once(self, delays):
        """One request has these delays, and no later one arrives."""
        remaining = iter([delays])
        return lambda: next(remaining, (1e6, 0))

    def check(self):
        leaders = [replica for replica in self.replicas if replica.leading]
        assert len(leaders) <= 1, "two terms overlap"
        assert self.past.isdisjoint(leaders), "a term has resumed"
        if self.leader is not None and self.leader not in leaders:
            self.past.add(self.leader)
        self.leader = leaders[0] if leaders else None
        for index, replica in enumerate(self.replicas):
            if replica.ended:
                assert isinstance(replica.error, LeadershipLost | None), replica.error
                self.replicas[index] = self.start()


def main(count):
    logging.disable()
    for history in QueueHistory, ElectionHistory:
        for seed in range(count):
            try:
                history(seed).run()
            except AssertionError as error:
                sys.exit(f"{history.__name__}({seed}): {error}")
        print(f"{history.__name__}: {count:,} histories passed")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3000)
