"""The follower alone, in virtual time, against a node whose links break at any byte."""

import json
import random
import re
from datetime import timedelta, timezone

import pytest

from resilient_watch._cache.origin import Origin
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.logs.follower import LogFollower
from resilient_watch._protocol.retry_loop import RetryLoop
from resilient_watch._protocol.status import Stats
from resilient_watch._protocol.steps import Open, Read, Wait
from tests.support.kubelet import RECORD_SIZE, SECOND, Log, Reader

TEXTS = [b"same\n"] * 4 + [b"\n", b"caf\xc3\xa9 \xff\r\n", b"1999-01-01T00:00:00Z own\n", b"a b\n"]
NAMES = {
    "tail_lines": "tailLines",
    "since_seconds": "sinceSeconds",
    "since_time": "sinceTime",
    "limit_bytes": "limitBytes",
}


ERROR = b"failed to create fsnotify watcher: too many open files"
ORIGIN = Origin("", "/api/v1/namespaces/default/pods/web/log", ())


def refusal(code, message):
    return RequestError(Exception(message), code, {"message": message})


def query(params):
    return {NAMES.get(k, k): "true" if v is True else str(v) for k, v in params.items()}


class World:
    """One container, which writes now and then, and at last ends or restarts."""

    def __init__(self, seed, trouble=None):
        self.trouble = trouble
        rng = self.rng = random.Random(seed)
        self.now = 0.0
        self.skew = rng.choice([1, 2]) * 10**9
        self.zone = timezone(timedelta(hours=rng.choice([0, 0, 8, -5])))
        self.log, self.next_log = Log(self.zone), None
        self.private = rng.random() < 0.7
        self.pod_is_readable = self.private and rng.random() < 0.7
        if trouble in ("slow close", "no close"):  # Only the pod can then show the end.
            self.private = self.pod_is_readable = True
        self.step = rng.choice([0, 1000])
        self.restarts = rng.random() < 0.3 and trouble != "rotation"
        self.lag = rng.choice([0, 0, 3])
        self.asked = rng.choice(
            [{}, {}, {"tail_lines": rng.choice([0, 1, 2, 5, 500])}, {"since_seconds": 15}]
        ) | rng.choice([{}, {}, {"timestamps": True}, {"limit_bytes": rng.randint(1, 300)}])
        self.future = self.ended = self.reader = None
        self.in_line = self.node_broke = self.no_promise = False
        self.lines, self.starting_until, self.broke = [], 0, False
        self.scheduled_at = self.started_at = 0
        self.stream = {"stream": "Stdout"} if trouble == "stream" else {}
        if trouble == "stream":
            self.asked.pop("tail_lines", None)
        ages = sorted(rng.sample([40, 30, 20, 10, 5, 1], rng.randint(0, 4)), reverse=True)
        if trouble == "pending":
            self.scheduled_at, ages = rng.choice([1, 100]), []
            self.started_at = self.scheduled_at + rng.choice([0, 2, 100])
        for age in ages:
            self.write(-age)
        self.log.write(b"done\n" * self.in_line, self.node_time(-0.5))
        self.in_line = False
        self.last_line = rng.choice([b"", b"last"])
        unbroken = query(self.asked | self.stream | {"follow": True})
        self.expected = Reader(self.log, unbroken, self.node_time(0))
        self.breaks_left = rng.randint(0, 8)

    def node_time(self, now):
        return int((self.skew + now) * SECOND)

    def write(self, when):
        rng = self.rng
        text = b"".join(rng.choices(TEXTS, k=rng.choice([1, 1, 2, 5, 150])))
        text, self.in_line = b"done\n" * self.in_line + text, False
        if rng.random() < 0.05:
            text += b"x" * RECORD_SIZE + b"y\n"
        self.log.write(text, self.node_time(when), self.step)
        if self.future and rng.random() < 0.2:  # From stderr, and stamped a little earlier.
            self.log.write(b"late\n", self.node_time(when - 0.3), stream="Stderr")
        if rng.random() < 0.2:
            self.log.write(b"wait... ", self.node_time(when + 0.01))
        self.in_line = self.log.records[-1][2] == b"wait... "

    def begin(self):
        """Nothing is written before the first follow, or the window would have no one meaning."""
        gaps = self.rng.choices([0.05, 0.4, 3, 40], k=self.rng.randint(1, 8))
        self.future = [self.now + sum(gaps[: index + 1]) for index in range(len(gaps))]

    def sleep(self, seconds):
        self.now += seconds
        while self.future and self.future[0] <= self.now:
            when, records = self.future[0], self.log.records
            quiet = self.lines and self.node_time(when - 2) > records[-1][0] and not self.in_line
            if self.trouble == "rotation" and quiet and self.rng.random() < 0.7:
                self.log.rotate()
            else:
                self.write(when)
            self.future.pop(0)
            if not self.future:
                self.log.write(self.last_line, self.node_time(when + 0.02))
                self.log.running, self.ended = False, when
                if self.restarts:
                    self.next_log = Log(self.zone)
                    self.next_log.write(b"of the next run\n", self.node_time(when + 0.03))

    def pod(self):
        if self.now < self.started_at + self.lag * bool(self.started_at):
            return json.dumps({"status": {"phase": "Pending"}}).encode()
        known = self.ended is not None and self.now >= self.ended + self.lag
        status = {
            "name": "app",
            "state": {"terminated" if known and not self.restarts else "running": {}},
            "restartCount": int(known and self.restarts),
        }
        return json.dumps({"status": {"containerStatuses": [status]}}).encode()

    def open(self, step):
        rng = self.rng
        self.sleep(0.001)
        self.follows = False
        self.reader, self.pending, self.cut, self.cut_kind = None, b"", None, None
        if step.target == "pod":
            if not self.pod_is_readable:
                return RequestError(Exception("forbidden"), 403)
            self.pending = self.pod()
            return ORIGIN
        assert self.private or "since_time" not in step.params
        if error := self.refuse(step.params):
            return error
        log = self.next_log or self.log
        if step.params.get("previous"):
            if not self.next_log:
                return RequestError(Exception("no previous run"), 400)
            log = self.log
        elif self.next_log and not self.lines:
            # With no line to go by, a restart just after the probe of the pod goes unseen.
            self.no_promise = True
        self.reader = Reader(log, query(step.params | self.stream), self.node_time(self.now))
        follows = self.follows = step.params["follow"]
        if follows and self.future is None:
            self.begin()
        if self.breaks_left and rng.random() < (0.7 if follows else 0.2):
            self.breaks_left -= 1
            self.cut = rng.choice([0, rng.randint(1, 120), rng.randint(1, 6000)])
            self.cut_kind = rng.choice(["reset", "silence", "node"])
            # Unless the pod shows that the container runs, the promise covers one such break.
            if (
                self.cut_kind == "node"
                and self.node_broke
                and not (follows and self.pod_is_readable)
            ):
                self.cut_kind = "reset"
            self.node_broke |= self.cut_kind == "node"
            self.broke = True
            # After silence or a clean close, a rotation to an empty file leaves no trace.
            if self.trouble == "rotation":
                self.cut_kind, self.cut = "reset", self.cut * rng.randint(0, 1)
        elif self.breaks_left and self.trouble == "error" and rng.random() < 0.7:
            self.breaks_left -= 1
            whole = self.reader.read() if follows and rng.random() < 0.5 else b""
            if not whole.endswith(b"\n"):  # After half a line, an error looks like more of it.
                whole = whole[: whole.rfind(b"\n") + 1]
            self.reader, self.pending = None, whole + ERROR
        if follows and self.trouble == "proxy":
            return self.hold(step.timeout)
        return ORIGIN

    def refuse(self, params):
        if self.now < self.scheduled_at:
            return RequestError(Exception("no content"), 204)
        if self.now < self.started_at:
            return refusal(400, 'container "app" in pod "web" is waiting to start')
        if self.stream and "tail_lines" in params:
            return refusal(422, "tailLines and stream cannot both be set")
        if self.trouble == "starting" and not self.starting_until and self.rng.random() < 0.3:
            self.starting_until = self.now + 2
        if self.now < self.starting_until:
            return refusal(404, "the server could not find the requested resource ( pods/log web)")
        return None

    def hold(self, timeout):
        """A buffering proxy, which passes on nothing before the response has ended."""
        if self.log.running:
            self.sleep(timeout)
            return RequestError.of_timeout(timeout)
        return ORIGIN

    def read(self, timeout):
        until = self.now + timeout
        while not self.pending and self.reader and self.cut != 0 and not self.reader.finished:
            self.pending = self.reader.read()
            if not self.pending and not self.reader.finished:
                self.sleep(min([until, *(self.future or ())[:1]]) - self.now + 1e-6)
                if self.now >= until and self.reader.caught_up:
                    return RequestError.of_timeout(timeout)
        if self.cut == 0:
            if self.cut_kind == "silence":
                self.sleep(timeout)
                return RequestError.of_timeout(timeout)
            if self.trouble == "rotation":
                self.sleep(self.rng.choice([0, 50]))
            return b"" if self.cut_kind == "node" else RequestError(ConnectionResetError())
        if self.trouble in ("slow close", "no close") and self.follows and not self.pending:
            self.sleep(2 if self.trouble == "slow close" and timeout > 2 else timeout)
            if self.trouble == "no close":
                return RequestError.of_timeout(timeout)
        size = min(self.rng.choice([7, 100, 5000, 99999]), self.cut or 99999)
        data, self.pending = self.pending[:size], self.pending[size:]
        if self.cut:
            self.cut -= len(data)
        return data

    def follow(self, lifetime=None):
        config = Config(name="log", private=self.private, log=self.asked, lifetime=lifetime)
        loop = RetryLoop(config, Stats(), lambda: self.now, self.rng, page_timeout=0)
        steps = LogFollower(loop, newlines=True).run()
        reply = None
        while self.now < 2000 and not self.no_promise:
            try:
                step = steps.send(reply)
            except StopIteration:
                return
            if isinstance(step, Open):
                reply = self.open(step)
            elif isinstance(step, Read):
                reply = self.read(step.timeout)
            elif isinstance(step, Wait):
                reply = self.sleep(step.seconds)
            else:
                reply = self.lines.append(step)
        assert self.no_promise, "the stream never ended"


def play(seed, trouble=None):
    """Returns the world and the lines of an unbroken stream, or None if no promise holds in it."""
    world = World(seed, trouble)
    world.follow()
    if world.no_promise:
        return None
    if world.future is None:
        world.begin()
    world.sleep(1000)
    unbroken = world.expected.read().decode(errors="replace")
    return world, [line for line in re.split("(?<=\n)", unbroken) if line]


def check(seed, trouble=None):
    """Returns whether the world was one in which the promise holds."""
    if played := play(seed, trouble):
        assert played[0].lines == played[1], f"seed {seed}"
    return bool(played)


@pytest.mark.parametrize("first_seed", [0, 500])
def test_the_lines_are_those_of_an_unbroken_stream(first_seed, caplog):
    assert sum(map(check, range(first_seed, first_seed + 500))) > 450
    assert "lost lines" not in caplog.text


@pytest.mark.parametrize("trouble", ["starting", "pending", "error", "stream", "proxy"])
def test_a_log_that_is_unavailable_for_a_while_loses_nothing(trouble, caplog):
    assert sum(check(seed, trouble) for seed in range(200)) > 160
    assert "lost lines" not in caplog.text


@pytest.mark.parametrize("trouble", ["slow close", "no close"])
def test_a_finished_run_ends_though_its_responses_stay_open(trouble, caplog):
    assert sum(check(seed, trouble) for seed in range(100)) > 80
    assert "lost lines" not in caplog.text


def test_a_rotation_warns_if_it_hides_lines_and_only_after_a_break(caplog):
    outcomes = set()
    for seed in range(600):
        caplog.clear()
        if played := play(seed, "rotation"):
            world, unbroken = played
            lost, warned = world.lines != unbroken, "lost lines" in caplog.text
            assert lost <= warned <= world.broke, f"seed {seed}"
            outcomes.add((bool(world.log.file_start), lost, warned))
    assert outcomes >= {(True, True, True), (True, False, False)}


@pytest.mark.parametrize("lifetime", [1, 2, 4, 10])
def test_timeout_seconds_ends_cleanly_behind_a_proxy_but_not_in_an_outage(lifetime):
    world = World(0, "proxy")
    world.log, world.asked, world.breaks_left, world.future = Log(), {}, 0, []
    world.log.write("one\n", world.node_time(0))
    world.follow(lifetime)
    assert (world.lines, lifetime <= world.now < lifetime + 2) == (["one\n"], True)

    world.private, world.open = False, lambda step: world.hold(step.timeout)
    with pytest.raises(TimeoutError):
        world.follow(lifetime)


def test_an_exception_of_the_caller_is_raised_while_the_pod_is_read():
    loop = RetryLoop(Config(private=True, log={}), Stats(), lambda: 0.0, random.Random(0))
    steps = LogFollower(loop, newlines=True).run()
    assert next(steps).target == "pod"
    with pytest.raises(ValueError, match="from a signal handler"):
        steps.send(ValueError("from a signal handler"))


def test_since_seconds_counts_back_from_the_start_of_the_loop():
    now = 1.0
    loop = RetryLoop(Config(log={"since_seconds": 5}), Stats(), lambda: now, random.Random(0))
    steps = LogFollower(loop, newlines=True).run()
    now, step = 100.0, None
    while not (isinstance(step, Open) and "since_seconds" in step.params):
        step = steps.send({Open: ORIGIN, Read: b""}.get(type(step)))
    assert step.params["since_seconds"] == 5
