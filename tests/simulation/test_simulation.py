import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from resilient_watch._cache import diff
from resilient_watch._cache.cache import Cache, Needs
from resilient_watch._protocol import entries, watcher
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.lister import Lister
from resilient_watch._protocol.live import LiveEvents
from resilient_watch._protocol.syncer import Syncer
from resilient_watch._protocol.watcher import Phase, Watcher
from resilient_watch._stream.laps import Ending, Lap
from tests.simulation.history import run_history


@settings(max_examples=600)
@given(st.integers(0, 2**64))
@example(31690)  # A guessed baseline is not complete just because a replica lags.
@example(2827)  # A watch that ends early has not waited its whole time for a check.
@example(22941)  # A connection is found broken only after the deadline.
def test_every_promise_holds_in_any_history(seed):
    run_history(seed)  # Its assertions are the properties.


BUGS = {}


def bug(owner, name):
    """The decorated function replaces `owner.name`, and gets the original first."""

    def plant(function):
        original = getattr(owner, name)
        BUGS[function.__name__] = owner, name, lambda *a, **k: function(original, *a, **k)

    return plant


@bug(Lister, "read")
def resumes_from_an_objects_version(read, self, exact=None):
    listing = yield from read(self, exact)
    for entry in listing.objects.values():
        listing.version = entry.version
    return listing


@bug(Lister, "_read_page")
def infers_from_a_partial_list(read_page, self, progress):
    try:
        yield from read_page(self, progress)
    except RequestError as failure:
        if not progress.token or failure.code == 429:
            raise
        progress.token = None


@bug(Syncer, "difference")
def moves_the_position_before_the_difference(difference, self, listing):
    changes = yield from difference(self, listing)
    for change in changes:
        change.position = listing.version
    return changes


@bug(Cache, "require")
def never_probes(require, self, needs):
    if needs is Needs.LIST:
        require(self, needs)


@bug(Watcher, "_next_phase")
def only_probes_after_an_outage(next_phase, self):
    phase = next_phase(self)
    if phase is not Phase.CHECK:
        return phase
    self.cache.needs, self.cache.attended = Needs.PROBE, math.inf
    return Phase.PROBE


@bug(entries, "same_state")
def trusts_equal_versions(_, one, other):
    return diff.same_version(one, other)


@bug(LiveEvents, "_before")
def resumes_from_a_deletions_version(_, self, version):
    return version


@bug(watcher, "allowed_lag")
def takes_a_lagging_replica_for_a_restore(_, cache, changes):
    return 0.0 if changes else 1.0


@bug(Lister, "_note_failed_page")
def starts_over_when_throttled(note_failure, self, progress, failure):
    note_failure(self, progress, failure)
    if self.failures > 3:
        self.forget()


def inheriting_unless(condition):
    def inherit(original, self, earlier, config, same_object, now):
        if not condition(earlier.ending, config.version, same_object):
            original(self, earlier, config, same_object, now)

    return inherit


for name, condition in {
    "a_new_object_does_not_go_on": lambda _, version, same: version and not same,
    "a_new_object_does_not_catch_up": lambda _, version, same: not version and not same,
    "a_timeout_is_not_caught_up": lambda end, version, _: not version and end is Ending.TIMED_OUT,
}.items():
    planted = inheriting_unless(condition)
    planted.__name__ = name
    bug(Lap, "inherit")(planted)


@bug(Lap, "inherit")
def catches_up_after_a_break(inherit, self, earlier, config, same_object, now):
    earlier.ending = Ending.FAILED
    inherit(self, earlier, config, same_object, now)


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_is_caught(name, monkeypatch):
    with monkeypatch.context() as planted, pytest.raises(AssertionError):
        planted.setattr(*BUGS[name])
        for seed in range(3000):
            run_history(seed)
    run_history(seed)  # Without the bug, the same history passes.
