import pytest

from resilient_watch.controller._queue import WorkQueue


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def queue(clock):
    return WorkQueue(clock)


def drain(queue):
    """Run all that is ready or due now."""
    keys = []
    for _ in range(2):  # Due keys join the queue behind those that are ready.
        queue.add("end")
        while (key := queue.take()) != "end":
            keys.append(key)
            queue.done(key, None)
        queue.done("end", None)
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
    queue.add("a", urgent=False)
    assert drain(queue) == []
    queue.done("a", 60)
    assert drain(queue) == ["a"]


def test_only_the_latest_call_sets_the_timer(queue, clock):
    for seconds in 10, 30:
        start(queue, "a")
        queue.done("a", seconds)
    clock.now = 29
    assert drain(queue) == []
    clock.now = 30
    assert drain(queue) == ["a"]


def test_backoff_doubles_up_to_five_minutes(queue):
    for attempt in range(40):
        start(queue, "a")
        ceiling = min(0.1 * 2**attempt, 300)
        assert 0.79 * ceiling <= queue.failed("a") <= ceiling


@pytest.mark.parametrize("how", ["success", "a new object"])
def test_backoff_starts_over_after(queue, how):
    for _ in range(10):
        start(queue, "a")
        queue.failed("a")
    queue.add("a", afresh=how == "a new object")
    if how == "success":
        drain(queue)
    start(queue, "a")
    assert queue.failed("a") <= 0.1


def test_only_an_urgent_addition_cuts_a_backoff_short(queue):
    start(queue, "a")
    queue.add("a", urgent=False)
    queue.failed("a")
    queue.add("a", urgent=False)
    assert drain(queue) == []
    start(queue, "a")
    queue.add("a")
    queue.add("a", urgent=False)
    queue.failed("a")
    assert drain(queue) == ["a"]


def test_keys_that_came_and_went_leave_almost_nothing_behind(queue):
    for key in map(str, range(5000)):
        start(queue, key)
        queue.failed(key)
        for again in 3600, None:
            start(queue, key)
            queue.done(key, again)
    assert sum(len(part) for part in vars(queue).values() if isinstance(part, list | dict)) < 100
