"""Controllers as separate processes on the real server. They share the monotonic clock."""

import contextlib
import json
import sys
import time
from pathlib import Path

import pytest

from resilient_watch.controller._controller import shard_of
from tests.support.objects import config_map
from tests.support.processes import Processes
from tests.support.relay import Relay
from tests.support.waiting import eventually

LEASE = 6
DAY = 86400


class Replica:
    def __init__(self, processes, settings):
        name = f"replica-{len(processes.running)}"
        command = [sys.executable, Path(__file__).with_name("replica.py"), json.dumps(settings)]
        processes.start(name, command, lambda: True)
        self.process = processes.running[name]
        self._log = processes.directory / f"{name}.log"

    def notes(self, what):
        lines = [line.split() for line in self._log.read_text().split("\n")[:-1]]
        return [(line[1], float(line[2])) for line in lines if line[:1] == [what]]

    def times(self, what="call"):
        return [when for _, when in self.notes(what)]


@pytest.fixture
def replica(real, namespace):
    def start(port=None, **settings):
        settings |= {"kubeconfig": real.kubeconfig(port=port), "namespace": namespace}
        return Replica(processes, settings)

    with contextlib.closing(Processes()) as processes:
        yield start


@pytest.fixture
def pair(real, namespace, replica):
    """A leader that is always at work and a warm standby, whose clocks are days apart."""

    def start(skew, port=None):
        real.apply(config_map("a", namespace=namespace))
        leader = replica(port, lease_seconds=LEASE, again=0.02, skew=skew)
        eventually(leader.times, 60)
        standby = replica(lease_seconds=LEASE, again=0.02, skew=-skew)
        eventually(lambda: standby.times("synced"), 60)
        return leader, standby

    return start


def test_only_one_replica_acts_and_the_standby_follows_a_clean_stop_within_3_s(pair):
    leader, standby = pair(skew=-DAY)
    eventually(lambda: leader.times()[-1] > standby.times("synced")[0] + LEASE + 1)
    assert not standby.times()
    stopped = time.monotonic()
    leader.process.terminate()
    assert leader.process.wait(20) == 0
    assert leader.times()[-1] < eventually(standby.times)[0] < stopped + 3


def test_the_standby_follows_a_killed_leader_within_the_lease_and_3_s(pair):
    leader, standby = pair(skew=DAY)
    killed = time.monotonic()
    leader.process.kill()
    assert killed + LEASE / 2 < eventually(standby.times)[0] < killed + LEASE + 3


def test_a_leader_that_is_cut_off_stops_before_the_standby_starts(real, pair):
    with Relay(real.port) as relay:
        leader, standby = pair(skew=-DAY, port=relay.port)
        with relay.blackhole():
            cut = time.monotonic()
            takeover = eventually(standby.times)[0]
            assert leader.process.wait(20) == 0
    assert cut < leader.times()[-1] < leader.times("lost")[0] < takeover


def test_three_shards_reconcile_every_key_exactly_once_between_them(real, namespace, replica):
    def create(names):
        for name in names:
            real.apply(config_map(name, namespace=namespace))

    def shares():
        return [[key for key, _ in shard.notes("call")] for shard in shards]

    names = [f"n{index:02}" for index in range(90)]
    create(names[:45])
    shards = [replica(shard=(index, 3), lease_seconds=30) for index in range(3)]
    eventually(lambda: all(shares()), 60)
    create(names[45:])
    eventually(lambda: sum(map(len, shares())) >= len(names))
    for shard in shards:
        shard.process.terminate()
    assert [shard.process.wait(20) for shard in shards] == [0, 0, 0]
    keys = sorted(key for share in shares() for key in share)
    assert keys == [f"{namespace}/{name}" for name in names]


def test_a_keys_shard_is_fixed_for_good_and_shards_are_even():
    assert shard_of("abc", 2**64) == 0xBA7816BF8F01CFEA  # From the standard's own test vector.
    shards = [shard_of(f"default/web-{index}", 4) for index in range(4000)]
    assert all(900 < shards.count(shard) < 1100 for shard in range(4))
