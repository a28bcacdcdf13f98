import random

import pytest
import tenacity

from resilient_watch.controller._queue import Trigger, WorkQueue
from tests.controller.virtual import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def queue(clock):
    return WorkQueue(clock, random.Random(0))


def done(queue, key, again=None):
    queue.done(key, again)
    queue.release(key)


def fail(queue, key):
    seconds = queue.failed(key, OSError("out of tune"))
    queue.release(key)
    return seconds


def drain(queue, end=done):
    """Run all that is ready or due now."""
    keys = []
    while (key := queue.take()) is not None:
        keys.append(key)
        end(queue, key)
    return keys


def start(queue, key):
    queue.add(key)
    assert queue.take() == key


def test_keys_come_in_order_and_once_however_often_they_were_added(queue):
    for key in "abacab":
        queue.add(key)
    assert len(queue) == 3
    assert drain(queue) == ["a", "b", "c"]


def test_a_running_key_is_held_back_and_then_runs_once_more(queue):
    start(queue, "a")
    queue.add("a")
    queue.add("a", Trigger.STATUS)
    assert drain(queue) == []
    done(queue, "a", 60)
    assert drain(queue) == ["a"]


def test_only_the_latest_call_sets_the_timer(queue, clock):
    for seconds in 10, 30:
        start(queue, "a")
        done(queue, "a", seconds)
    clock.now = 29
    assert drain(queue) == []
    clock.now = 30
    assert drain(queue) == ["a"]


def test_backoff_doubles_up_to_five_minutes(queue):
    for attempt in range(40):
        start(queue, "a")
        ceiling = min(0.1 * 2**attempt, 300)
        assert 0.79 * ceiling <= fail(queue, "a") <= ceiling


@pytest.mark.parametrize("how", ["success", "a new object"])
def test_backoff_starts_over_after(queue, how):
    for _ in range(10):
        start(queue, "a")
        fail(queue, "a")
    queue.add("a", Trigger.NEW_OBJECT if how == "a new object" else Trigger.CHANGE)
    if how == "success":
        drain(queue)
    start(queue, "a")
    assert fail(queue, "a") <= 0.1


def test_only_a_change_beyond_the_status_cuts_a_backoff_short(queue):
    start(queue, "a")
    queue.add("a", Trigger.STATUS)
    fail(queue, "a")
    queue.add("a", Trigger.STATUS)
    assert drain(queue) == []
    start(queue, "a")
    queue.add("a")
    queue.add("a", Trigger.STATUS)
    fail(queue, "a")
    assert drain(queue) == ["a"]


def test_keys_that_came_and_went_leave_almost_nothing_behind(queue):
    for key in map(str, range(5000)):
        start(queue, key)
        fail(queue, key)
        for again in 3600, None:
            start(queue, key)
            done(queue, key, again)
    assert sum(len(part) for part in vars(queue).values() if isinstance(part, list | dict)) < 100


def test_a_key_is_held_until_it_is_released_and_holds_no_other(queue):
    start(queue, "a")
    queue.done("a", 0)
    queue.add("a")
    queue.add("b")
    assert drain(queue) == ["b"]
    assert not queue.idle
    queue.release("a")
    assert drain(queue) == ["a"]
    assert queue.idle


def test_a_key_that_records_each_failure_keeps_its_backoff(queue, clock):
    times = []
    queue.add("a")
    while len(times) < 6:
        if queue.take() is None:
            clock.advance(queue.timeout() + 1e-9)
            continue
        times.append(clock.now)
        queue.add("a", Trigger.CHANGE, (("early", clock.now),))
        queue.wrote("a", [("early", clock.now), ("late", clock.now)])
        fail(queue, "a")
        queue.add("a", Trigger.CHANGE, (("late", clock.now),))
        queue.add("a", Trigger.STATUS)
    for attempt in range(5):
        assert times[attempt + 1] - times[attempt] >= 0.08 * 2**attempt
    queue.add("a", Trigger.CHANGE, ("someone else's",))
    assert drain(queue) == ["a"]


def test_a_parked_key_waits_for_a_change_of_someone_elses(queue, clock):
    start(queue, "a")
    queue.wrote("a", ["own"])
    queue.park("a")
    queue.release("a")
    for trigger, cause in (Trigger.STATUS, ()), (Trigger.LISTING, ()), (Trigger.CHANGE, ("own",)):
        queue.add("a", trigger, cause)
    clock.advance(1e6)
    assert (drain(queue), queue.idle, queue.timeout()) == ([], True, None)
    queue.add("a")
    assert drain(queue) == ["a"]


def test_a_tenacity_strategy_sees_the_attempt_the_error_and_the_time(clock):
    def strategy(state):
        seen.append((state.attempt_number, str(state.outcome.exception())))
        return state.seconds_since_start

    seen = []
    queue = WorkQueue(clock, random.Random(0), tenacity.wait_fixed(7) + strategy)
    for expected in 7, 14, 28:
        start(queue, "a")
        assert fail(queue, "a") == expected
        clock.advance(expected)
    assert seen == [(attempt, "out of tune") for attempt in (1, 2, 3)]


def test_a_strategy_that_fails_is_logged_and_loses_no_key(clock, caplog):
    queue = WorkQueue(clock, random.Random(0), lambda state: 1 / 0)
    start(queue, "a")
    clock.advance(fail(queue, "a"))
    assert drain(queue) == ["a"]
    assert "backoff failed" in caplog.text


def test_retries_are_held_to_ten_a_second_after_a_hundred_but_nothing_else_is(clock):
    queue = WorkQueue(clock, random.Random(0), tenacity.wait_fixed(1))
    for key in map(str, range(300)):
        queue.add(key)
    assert len(drain(queue, fail)) == 300
    clock.advance(1)
    assert len(drain(queue)) == 100
    assert queue.timeout() == pytest.approx(0.1)
    clock.advance(2)
    assert len(drain(queue)) == 20
    for key in map(str, range(150, 300)):
        queue.add(key)
    assert len(drain(queue, lambda queue, key: done(queue, key, 0.01))) == 150
    clock.advance(0.01)
    assert len(drain(queue)) == 150


def test_a_live_change_goes_first_and_the_listing_has_every_fifth_turn(queue):
    for key in "abc":
        queue.add(key, Trigger.LISTING)
    queue.add("c")
    for key in "123456789":
        queue.add(key)
    queue.add("1", Trigger.LISTING)
    assert "".join(drain(queue)) == "c123a4567b89"


def test_a_sweep_forgets_a_key_only_when_it_is_refused_twice(queue):
    for key in "abc":
        queue.add(key)
    queue.sweep(lambda key: key == "c")
    assert len(queue) == 3
    queue.sweep(lambda key: key == "b")
    assert drain(queue) == ["b", "c"]
