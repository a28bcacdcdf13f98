"""Virtual time, and a Lease server to run electors against in it."""

import heapq
import itertools
import random

from resilient_watch._protocol.errors import RequestError
from resilient_watch.controller._elector import LeaderElector
from resilient_watch.controller._steps import Request


class Clock:
    """Call it for the time. Whatever is scheduled runs as `advance` passes its time."""

    def __init__(self):
        self.now = 0.0
        self.after_each = lambda: None
        self._agenda, self._numbers = [], itertools.count()

    def __call__(self):
        return self.now

    def later(self, seconds, action):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._numbers), action))

    def advance(self, seconds, until=lambda: False):
        end = self.now + seconds
        while self._agenda and self._agenda[0][0] <= end:
            self.now, _, action = heapq.heappop(self._agenda)
            action()
            self.after_each()
            if until():
                return
        self.now = end


def failure(code):
    return RequestError(OSError(code), code)


class LeaseServer:
    """Holds one Lease, and refuses a write that names an old version."""

    def __init__(self):
        self.lease, self.requests, self.failing = None, [], None
        self._versions = itertools.count(1)

    @property
    def holder(self):
        return self.lease and self.lease["spec"]["holderIdentity"]

    @property
    def writes(self):
        return [method for method in self.requests if method != "GET"]

    def put(self, spec):
        self.lease = {"metadata": {"resourceVersion": str(next(self._versions))}, "spec": spec}

    def answer(self, request):
        self.requests.append(request.method)
        if self.failing:
            return failure(self.failing)
        if (request.method == "POST") != (self.lease is None):
            return failure(404 if self.lease is None else 409)
        if request.method == "PUT" and request.body["metadata"] != self.lease["metadata"]:
            return failure(409)
        if request.method != "GET":
            self.put(request.body["spec"])
        return self.lease


class Replica:
    """Drives an elector. Its own clock has an offset, and runs at `rate`.

    `delays()` gives the seconds that a request takes to reach the server, and its answer to return.
    """

    def __init__(
        self,
        clock,
        server,
        identity="us",
        seconds=15,
        delays=lambda: (0.001, 0.001),
        rate=1.0,
        offset=0.0,
        elector=LeaderElector,
    ):
        self._clock, self._server, self.delays, self._rate = clock, server, delays, rate
        self.identity, self.error, self.ended, self.elected_at = identity, None, False, None
        self.paused_until, self._turn = 0.0, 0
        self.elector = elector(
            "default",
            "lock",
            identity,
            seconds,
            clock=lambda: offset + clock() * rate,
            wall_clock=lambda: 1e9 + offset + clock(),
            rng=random.Random(identity),
            on_elected=lambda: setattr(self, "elected_at", clock()),
        )
        self._steps, self._step = self.elector.run(), None
        self._resume_in(0, None)

    @property
    def leading(self):
        return not self.ended and self.elector.leading

    def kill(self):
        self.ended = True

    def resign(self):
        self.elector.resign()
        if self._step is not None and not isinstance(self._step, Request):
            self._resume_in(0, None)

    def _resume_in(self, seconds, reply):
        """Only the first reply to a step counts."""
        turn = self._turn

        def resume():
            if self._clock() < self.paused_until:
                self._clock.later(self.paused_until - self._clock() + 1e-6, resume)
            elif turn == self._turn and not self.ended:
                self._turn += 1
                self._advance(reply)

        self._clock.later(seconds, resume)

    def _advance(self, reply):
        try:
            resume = self._steps.throw if isinstance(reply, Exception) else self._steps.send
            step = self._step = resume(reply)
        except Exception as end:
            self.ended, self.error = True, None if isinstance(end, StopIteration) else end
            return
        seconds = step.seconds / self._rate + 1e-6
        if not isinstance(step, Request):
            return self._resume_in(seconds, None)
        self._resume_in(seconds, RequestError.of_timeout(seconds))
        (there, back), turn = self.delays(), self._turn

        def arrive():  # Even if the replica has given up on it, or has died.
            answer = self._server.answer(step)
            if turn == self._turn:
                self._resume_in(back, answer)

        self._clock.later(there, arrive)
