"""The rules for writing Events, in virtual time."""

import pytest

from resilient_watch.controller._events import EventRecorder
from resilient_watch.controller._steps import Request
from tests.controller.virtual import Clock, failure


class Bench:
    def __init__(self):
        self.clock, self.counts, self.methods, self.failing = Clock(), {}, [], None
        self.recorder = EventRecorder(self.clock, self.clock, lambda: None)
        self._steps = self.recorder.run()

    def record(self, message="In tune."):
        self.recorder.record("tuner", {"name": "a"}, "Tuned", message, False)

    def run(self, seconds):
        end, step = self.clock.now + seconds, next(self._steps)
        while isinstance(step, Request) or self.clock.now + step.seconds <= end:
            if not isinstance(step, Request):
                self.clock.advance(step.seconds)
            code = isinstance(step, Request) and self._answer(step)
            step = self._steps.throw(failure(code)) if code else next(self._steps)
        self.clock.advance(end - self.clock.now)

    def _answer(self, request):
        self.methods.append(request.method)
        if self.failing in (403, 503):
            return self.failing
        creating = request.method == "POST"
        name = request.body["metadata"]["name"] if creating else request.path.rpartition("/")[2]
        if creating == (name in self.counts):
            return 409 if creating else 404
        self.counts[name] = request.body["count"]
        return self.failing  # The answer is lost.


@pytest.fixture
def bench():
    return Bench()


def test_repeats_are_counted_in_one_event_within_10_s_and_with_few_writes(bench):
    for _ in range(300):
        bench.record()
        bench.run(0.1)
    bench.run(5)
    assert list(bench.counts.values()) == [300]
    assert bench.methods == ["POST", *["PATCH"] * 6]


def test_an_event_that_the_server_has_expired_is_made_again(bench):
    for _ in "ab":
        bench.counts.clear()
        bench.record()
        bench.run(10)
    assert list(bench.counts.values()) == [2]


@pytest.mark.parametrize("code", [503, 504])
def test_an_outage_or_a_lost_answer_neither_loses_nor_doubles_an_event(bench, code):
    bench.failing = code
    bench.record()
    bench.run(12)
    bench.failing = None
    bench.run(5)
    assert list(bench.counts.values()) == [1]


def test_a_permanent_error_is_not_retried_and_is_logged_once_a_minute(bench, caplog):
    bench.failing = 403
    for message in "abc":
        bench.record(message)
    bench.run(600)
    assert (bench.methods, len(caplog.records)) == (["POST"] * 3, 1)


def test_a_flood_is_bounded(bench, caplog):
    for number in range(5000):
        bench.record(str(number))
    bench.run(1)
    assert len(bench.counts) == 4096
    assert "too many" in caplog.text
