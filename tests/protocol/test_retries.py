"""How long the machine waits and keeps trying, in virtual time."""

import itertools
import json
import logging
import random

import pytest
import tenacity

from resilient_watch._cache.cache import Change
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.status import Stats
from resilient_watch._protocol.steps import Open, Read, Wait
from resilient_watch._protocol.watcher import Watcher, new_cache
from tests.simulation.server import ORIGIN, Refused, failure

EMPTY_LIST = json.dumps({"kind": "XList", "metadata": {"resourceVersion": "5"}}).encode()


class Run:
    """A quiet server. `refuse(now, step)` gives the code to fail with, or None."""

    def __init__(self, refuse, seconds, **config):
        self.now, self.opens, self.waits, self.reads, self.raised_at = 0.0, [], [], [], None
        config = Config(name="things", api_error=lambda code, _: Refused(code), **config)
        machine = Watcher(config, new_cache(config), Stats(), lambda: self.now, random.Random(1))
        steps, reply, body = machine.run(), None, []
        while self.now < seconds:
            try:
                step, reply = steps.send(reply), None
            except Refused:
                self.raised_at = self.now
                return
            if isinstance(step, Change):
                machine.commit(step)
            elif isinstance(step, Wait):
                self.waits.append(step.seconds)
                self.now += step.seconds
            elif isinstance(step, Open):
                self.opens.append(step)
                code = refuse(self.now, step)
                reply, body = (
                    ORIGIN if code is None else failure(code),
                    [EMPTY_LIST] * (step.target == "list"),
                )
            elif isinstance(step, Read):
                self.reads.append(step.timeout)
                self.now += self.opens[-1].params.get("timeout_seconds", 0)
                reply = body.pop() if body else b""

    def watch_seconds(self):
        return [step.params["timeout_seconds"] for step in self.opens if step.target == "watch"]


def test_a_server_that_was_never_reached_is_given_up_after_60_seconds():
    assert Run(lambda now, step: 0, 1000).raised_at == pytest.approx(60)


def test_a_server_that_was_reached_is_never_given_up():
    run = Run(lambda now, step: 0 if now > 1 else None, 100_000)
    assert run.raised_at is None
    assert run.waits[0] == 0
    assert 5 <= min(run.waits[-100:]) < max(run.waits[-100:]) <= 10


@pytest.mark.parametrize("code", [400, 401, 403, 404, 405, 422])
def test_a_later_refusal_is_retried_for_30_seconds(code):
    run = Run(lambda now, step: code if now > 1 else None, 1000)
    assert run.raised_at == pytest.approx(run.watch_seconds()[0] + 30)


def test_a_synced_informer_retries_refusals_for_ever_unless_told_otherwise():
    def refuse(now, step):
        return 403 if now > 1 else None

    assert Run(refuse, 10_000, retry_forever=True).raised_at is None
    give_up = tenacity.stop_after_delay(100)
    assert 100 < Run(refuse, 10_000, retry_forever=True, give_up=give_up).raised_at < 140


def test_backoff_starts_afresh_after_a_healthy_watch():
    run = Run(lambda now, step: 503 if now < 100 or 200 < now < 260 else None, 300)
    assert [before > 5 for before, wait in itertools.pairwise(run.waits) if wait == 0] == [True]


def test_each_watch_ends_before_the_silence_limit_with_jitter_and_lists_get_65_seconds():
    run = Run(lambda now, step: None, 2000)
    assert len(set(run.watch_seconds())) > 2
    assert max(run.watch_seconds()) < run.reads[-1] < 30
    assert Run(lambda now, step: None, 1, idle_timeout=2).opens[0].timeout == 65


def test_without_list_each_unproven_watch_lasts_twice_as_long_up_to_ten_minutes():
    run = Run(lambda now, step: 403 if step.target == "list" else None, 3000)
    seconds = run.watch_seconds()
    assert seconds[1:] == [min(2 * each, 600) for each in seconds[:-1]]
    assert (seconds[-1], run.reads[-1] > 600) == (600, True)
    assert [step.target for step in run.opens] == ["list", "watch"] * len(seconds)


def test_a_long_outage_logs_a_reminder_each_minute(caplog):
    caplog.set_level(logging.INFO, "resilient_watch")
    Run(lambda now, step: 503 if now < 200 else None, 300)
    words = [record.getMessage().split()[1] for record in caplog.records]
    assert words == ["failed", "is", "is", "is", "recovered"]


def test_a_probe_that_keeps_failing_does_not_keep_the_watch_down():
    def refuse(now, step):
        return 500 if step.params.get("limit") == 1 or 1 < now < 25 else None

    assert len(Run(refuse, 200).watch_seconds()) > 5


def test_a_role_without_list_is_probed_once_after_a_failure_and_not_at_each_renewal():
    def refuse(now, step):
        return 403 if step.target == "list" else 503 if 1 < now < 25 else None

    probes = [s for s in Run(refuse, 2000, version="5").opens[-20:] if s.target == "list"]
    assert probes == []
