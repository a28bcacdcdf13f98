import inspect
import logging
import sys
import types

import pytest

from resilient_watch.controller import _elector, _queue
from tests.controller.simulation import ElectionHistory, QueueHistory

# A line of the source, what replaces it, and the complaint that must follow.
QUEUE_BUGS = {
    "runs a key that is running": (
        "in (Phase.RUNNING, Phase.WAITING):\n            #",
        "is Phase.WAITING:\n            #",
        "runs twice",
    ),
    "does not wait for own writes": (
        "in (Phase.RUNNING, Phase.WAITING):\n            #",
        "is Phase.RUNNING:\n            #",
        "before its writes show",
    ),
    "forgets a change during a call": ("in deferred:", "in ():", "a worker is idle|starved"),
    "starves the first listing": ("_MAX_OVERTAKEN = 4", "_MAX_OVERTAKEN = 1e9", "starved"),
    "lets an own write cut a backoff": (" or call.made(cause)", "", "cut short"),
    "lets a resync cut a backoff": ("trigger not in _CHANGES or ", "", "cut short"),
    "drops timers": ("if item.due < math.inf:", "if item.due < 4:", "never called again"),
    "has no limit on retries": ("self.limiter.spend()", "pass", "too many retries"),
}
ELECTOR_BUGS = {
    "counts a term from the answer": (
        "sent + self._seconds * 2 / 3",
        "self._clock() + self._seconds * 2 / 3",
        "overlap",
    ),
    "leads for the whole lease": (
        "sent + self._seconds * 2 / 3",
        "sent + self._seconds",
        "overlap",
    ),
    "waits for half a lease": ("(seconds if last", "(seconds / 2 if last", "overlap"),
    "trusts its phase after a pause": (
        "if self.phase is Phase.LEADING and self._clock() >= self._term_end:",
        "if self._failure and self.phase is Phase.LEADING and self._clock() >= self._term_end:",
        "overlap",
    ),
    "releases while it leads": (
        "        finally:\n            self.phase = Phase.ENDED",
        "        finally:\n            pass",
        "overlap",
    ),
    "releases another's Lease": (
        ' and lease["spec"].get("holderIdentity") == self._identity',
        "",
        "overlap",
    ),
    "pauses in full after a slow answer": (
        "min(began + period",
        "min(self._clock() + period",
        "good health|nobody leads",
    ),
    "never releases": ("if self._may_hold:", "if False:", "clean stop"),
}


@pytest.fixture(autouse=True)
def _quiet(caplog):
    caplog.set_level(logging.CRITICAL, "resilient_watch")


def mutant(module, old, new, monkeypatch):
    source = inspect.getsource(module)
    assert source.count(old) == 1
    copy = types.ModuleType(f"{module.__name__}_mutant")
    copy.__package__ = module.__package__
    monkeypatch.setitem(sys.modules, copy.__name__, copy)
    exec(source.replace(old, new), vars(copy))
    return copy


def test_no_key_runs_twice_at_once_and_none_is_starved_or_lost():
    for seed in range(40):
        QueueHistory(seed).run()


def test_no_two_terms_overlap_and_a_leader_is_found():
    for seed in range(60):
        ElectionHistory(seed).run()


@pytest.mark.parametrize("bug", [*QUEUE_BUGS, *ELECTOR_BUGS])
def test_the_simulation_catches_code_that(bug, monkeypatch):
    module, history, machine, shared = (
        (_queue, QueueHistory, "WorkQueue", "Trigger")
        if bug in QUEUE_BUGS
        else (_elector, ElectionHistory, "LeaderElector", "LeadershipLost")
    )
    old, new, complaint = (QUEUE_BUGS | ELECTOR_BUGS)[bug]
    planted = vars(mutant(module, old, new, monkeypatch))
    monkeypatch.setattr(f"tests.controller.simulation.{shared}", planted[shared])
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(500):
            history(seed, planted[machine]).run()
