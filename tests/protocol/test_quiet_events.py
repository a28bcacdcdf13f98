"""What a watch of Events asks of the server during a quiet hour, in virtual time.

Each new watch makes etcd read its history since the watch's version, so every request counts.
"""

import json
import random

from resilient_watch._cache.cache import Change
from resilient_watch._cache.origin import Origin
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.status import Stats
from resilient_watch._protocol.steps import Open, Read, Wait
from resilient_watch._protocol.watcher import Watcher, new_cache

EVENTS = Origin.of("https://cluster/api/v1/namespaces/web/events")
HOUR = 3600


def quiet_hour(slow_watch=None, reset_watch=None):
    """The requests that are made. The arguments are the numbers of watches that go wrong."""
    now, requests, stats, watches = 0.0, [], Stats(), 0
    config = Config(private=True, long_watches=True)
    watcher = Watcher(config, new_cache(config), stats, lambda: now, random.Random(1))
    steps, reply, body = watcher.run(), None, []
    while now < HOUR:
        step, reply = steps.send(reply), None
        if isinstance(step, Change):
            watcher.commit(step)
        elif isinstance(step, Wait):
            now += step.seconds
        elif isinstance(step, Open):
            requests.append(step)
            reply, watches = EVENTS, watches + (step.target == "watch")
            if step.target == "list":  # Other kinds are written all the time.
                metadata = {"resourceVersion": str(5 + int(now))}
                body = [json.dumps({"kind": "EventList", "metadata": metadata}).encode()]
            elif watches == slow_watch:
                now, reply = now + step.timeout, RequestError.of_timeout(step.timeout)
        elif isinstance(step, Read):
            reply = body.pop() if body else b""
            if seconds := requests[-1].params.get("timeout_seconds"):
                assert step.timeout > seconds
                now += 10 if watches == reset_watch else seconds
                assert stats.snapshot(now, 0).healthy
                if watches == reset_watch:
                    reply = RequestError(ConnectionResetError())
    lists = [each.params for each in requests if each.target == "list"]
    return lists, [each.params for each in requests if each.target == "watch"]


def test_only_the_watch_is_renewed_and_only_every_four_or_five_minutes():
    lists, watches = quiet_hour()
    assert len(lists) == 1
    assert all(240 <= watch["timeout_seconds"] <= 300 for watch in watches)


def test_one_slow_answer_costs_one_short_watch():
    lists, watches = quiet_hour(slow_watch=1)
    assert len(lists) == 1
    assert sum(watch["timeout_seconds"] < 240 for watch in watches) == 1


def test_a_reset_costs_one_probe_whose_newer_version_is_not_used_to_skip_history():
    lists, watches = quiet_hour(reset_watch=2)
    assert [each["limit"] for each in lists] == [500, 1]
    assert {watch["resource_version"] for watch in watches} == {"5"}
    assert all(watch["timeout_seconds"] >= 240 for watch in watches)
