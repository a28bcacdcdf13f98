"""The rules of the Lease, in virtual time."""

import itertools

import pytest

from resilient_watch import LeadershipLost
from tests.controller.virtual import Clock, LeaseServer, Replica

PAST, FUTURE = "2001-01-01T00:00:00.000000Z", "2101-01-01T00:00:00.000000Z"
DAY = 86400


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def server():
    return LeaseServer()


@pytest.fixture
def pair(clock, server):
    """A leader and a standby, whose clocks are days apart."""
    leader = Replica(clock, server, "first", offset=DAY)
    clock.advance(1)
    standby = Replica(clock, server, "second", offset=-DAY)
    clock.advance(60)
    assert leader.leading
    assert standby.elected_at is None
    return leader, standby


def held_by_them(server, seconds=3600, renewed=PAST):
    server.put({"holderIdentity": "them", "leaseDurationSeconds": seconds, "renewTime": renewed})


def test_a_lease_dated_long_ago_is_respected_for_as_long_as_it_says(clock, server):
    held_by_them(server)
    replica = Replica(clock, server)
    clock.advance(3599)
    assert (replica.leading, server.writes) == (False, [])
    clock.advance(2)
    assert replica.leading


def test_a_lease_dated_far_ahead_is_taken_once_it_has_stood_still(clock, server):
    held_by_them(server, 1, FUTURE)
    replica = Replica(clock, server)
    clock.advance(2)
    assert replica.elected_at >= 1
    assert server.lease["spec"]["leaseTransitions"] == 1


def test_deleting_the_lease_does_not_let_a_standby_start_beside_its_holder(clock, server):
    held_by_them(server)
    Replica(clock, server)
    clock.advance(5)
    server.lease = None
    clock.advance(3000)
    assert not server.writes


def test_a_leader_outlasts_a_deleted_lease_and_a_short_outage(clock, server):
    replica = Replica(clock, server)
    clock.advance(1)
    server.failing, server.lease = 503, None
    clock.advance(6)
    server.failing = None
    clock.advance(60)
    assert (replica.leading, server.holder) == (True, "us")


def test_a_leader_whose_renewals_each_take_4_3_s_keeps_leading(clock, server):
    replica = Replica(clock, server, delays=lambda: (2.15, 2.15))
    clock.advance(600)
    assert (replica.leading, replica.error) == (True, None)


def test_a_slow_renewal_is_not_given_up_when_no_other_could_succeed(clock, server):
    answers = itertools.chain([0, 0], itertools.cycle([4.3, 5.5]))
    replica = Replica(clock, server, delays=lambda: (0, next(answers)))
    clock.advance(600)
    assert (replica.leading, replica.error) == (True, None)


def test_a_leader_outlasts_one_dead_connection(clock, server):
    answers = itertools.chain([0.01] * 5, [1e6], itertools.repeat(0.01))
    replica = Replica(clock, server, delays=lambda: (0, next(answers)))
    clock.advance(60)
    assert (replica.leading, server.requests.count("GET")) == (True, 2)


def test_a_leader_renews_every_two_seconds_with_one_request(clock, server):
    Replica(clock, server)
    clock.advance(61)
    assert server.requests == ["GET", "POST", *["PUT"] * 30]


def test_the_standby_follows_a_clean_stop_within_3_s(clock, pair):
    leader, standby = pair
    leader.resign()
    clock.advance(3)
    assert (leader.ended, leader.error, standby.leading) == (True, None, True)


def test_the_standby_follows_a_killed_leader_within_the_lease_and_3_s(clock, pair):
    leader, standby = pair
    killed = clock.now
    leader.kill()
    clock.advance(60)
    assert killed + 15 / 2 < standby.elected_at < killed + 15 + 3


def test_a_leader_that_is_cut_off_stops_5_s_before_the_standby_starts(clock, pair):
    leader, standby = pair
    leader.delays = lambda: (1e6, 0)
    clock.advance(60, until=lambda: leader.ended)
    lost = clock.now
    clock.advance(60)
    assert isinstance(leader.error, LeadershipLost)
    assert standby.elected_at - lost >= 4.99


def test_a_paused_leader_knows_as_it_wakes_and_writes_nothing(clock, server):
    replica = Replica(clock, server)
    clock.advance(1)
    replica.paused_until = 11
    clock.advance(9.5)
    assert not replica.leading
    replica.resign()
    clock.advance(10)
    assert isinstance(replica.error, LeadershipLost)
    assert server.writes == ["POST"]
