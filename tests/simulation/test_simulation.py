import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.watcher import Watcher
from tests.simulation.history import run_history


@settings(max_examples=600)
@given(st.integers(0, 2**64))
def test_every_promise_holds_in_any_history(seed):
    run_history(seed)  # Its assertions are the properties.


class ResumesFromAnObjectsVersion(Watcher):
    def _read_listing(self, version):
        listing = yield from super()._read_listing(version)
        for entry in listing.objects.values():
            listing.version = entry.version
        return listing


class InfersFromAPartialList(Watcher):
    def _read_list_page(self, listing, version):
        try:
            yield from super()._read_list_page(listing, version)
        except RequestError:
            if not listing.token:
                raise
            listing.token = None


class MovesThePositionBeforeTheDifference(Watcher):
    def _list(self):
        steps, reply = super()._list(), None
        while True:
            try:
                step = steps.send(reply)
            except StopIteration:
                return
            if getattr(step, "listed", False):
                step.position = self._listed_at
            reply = yield step

    def _read_listing(self, version):
        listing = yield from super()._read_listing(version)
        self._listed_at = listing.version
        return listing


class NeverProbes(Watcher):
    def _probe(self, version):
        yield from ()


class TrustsReusedVersions(Watcher):
    def _unchanged(self, entry, body, head):
        return (entry.uid, entry.version) == (head.metadata.uid, head.metadata.resource_version)


@pytest.mark.parametrize(
    "buggy",
    [
        ResumesFromAnObjectsVersion,
        InfersFromAPartialList,
        MovesThePositionBeforeTheDifference,
        NeverProbes,
        TrustsReusedVersions,
    ],
)
def test_a_planted_bug_is_caught(buggy):
    with pytest.raises(AssertionError):
        for seed in range(3000):
            run_history(seed, buggy)
