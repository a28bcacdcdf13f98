import time

import pytest
from kubernetes.client import CoreV1Api

from resilient_watch import Informer
from tests.fake_cluster.wire import definition, names, take, version
from tests.support.waiting import eventually


def test_events_come_late_and_in_order(fake, fake_wire):
    events = fake_wire.watch("configmaps")
    with fake.lag(0.2):
        started = time.monotonic()
        fake_wire.put("a")
        fake_wire("DELETE", "configmaps/a")
        assert take(events, 2) == ["ADDED a", "DELETED a"]
        assert time.monotonic() - started >= 0.2


def test_a_store_is_stale_while_reads_are_not_and_catches_up_after_the_block(fake, fake_wire):
    with Informer(CoreV1Api(fake.client()).list_namespaced_config_map, "default") as informer:
        eventually(lambda: any(each.is_watch for each in fake.requests))
        with fake.lag(600):
            fake_wire.put("a")
            assert names(fake_wire("GET", "configmaps")) == ["a"]
            with pytest.raises(AssertionError):
                eventually(lambda: "default/a" in informer.store, 0.2)
        eventually(lambda: "default/a" in informer.store)


def test_a_watch_ends_on_time_and_no_bookmark_skips_what_it_held_back(fake, fake_wire):
    options = {"resourceVersion": version(fake_wire.put("a")), "allowWatchBookmarks": "true"}
    with fake.lag(600):
        first = fake_wire.watch("configmaps", labelSelector="on", **options)
        fake_wire.put("b", {"on": "yes"})
        fake_wire.put("unselected")
        fake.end_watches()
        assert list(first) == []
        second = fake_wire.watch("configmaps", labelSelector="on", **options)
    assert take(second, 1) == ["ADDED b"]


def test_the_deletions_of_a_removed_kind_still_come(fake, fake_wire):
    crd = fake.apply(definition("lag.test"))
    fake_wire.put("a", kind="Widget", api_version="lag.test/v1")
    events = fake_wire.watch("/apis/lag.test/v1/widgets")
    with fake.lag(0.1):
        fake.delete("CustomResourceDefinition", crd["metadata"]["name"])
        assert [event["type"] for event in events] == ["ADDED", "DELETED"]


@pytest.mark.parametrize("seconds", [600, float("inf")])
def test_expired_history_is_reported_at_once(fake, fake_wire, seconds):
    old = version(fake_wire.put("a"))
    fake.expire()
    with fake.lag(seconds):
        events = fake_wire.watch("configmaps", resourceVersion=old)
        assert [(event["type"], event["object"]["code"]) for event in events] == [("ERROR", 410)]


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_a_lag_is_not_negative(fake, seconds):
    with pytest.raises(ValueError, match="0 or more"):
        fake.lag(seconds)
