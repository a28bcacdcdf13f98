"""Where a stream starts, and where a second one goes on."""

import itertools
import logging
import time

import pytest
from kubernetes import client

from resilient_watch import ResilientWatch
from tests.support.objects import config_map, names
from tests.support.observers import Observer, Seen
from tests.support.relay import Relay
from tests.support.waiting import eventually

WATCH_ONLY = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["watch"]}]


@pytest.fixture
def put(cluster, namespace):
    def put(name, value="1"):
        return cluster.apply(config_map(name, value, namespace))["metadata"]["resourceVersion"]

    return put


@pytest.fixture
def run(cluster, namespace):
    """One brief stream."""
    func = client.CoreV1Api(cluster.client()).list_namespaced_config_map
    return lambda watch, **kwargs: watch.stream(func, namespace, timeout_seconds=0.7, **kwargs)


@pytest.mark.parametrize("version", [None, "", 0, "0"])
def test_no_version_means_a_consistent_paged_list_and_a_watch_from_its_version(
    server, scripted_list, version
):
    server.model.expire()
    events = ResilientWatch().stream(
        scripted_list, "default", resource_version=version, limit=2, timeout_seconds=0.3
    )
    next(events)
    assert [request.query for request in server.requests] == [
        {"limit": "2"},
        {"continue": "104-2", "limit": "2"},
    ]
    assert {request.headers["Accept-Encoding"] for request in server.requests} == {"gzip"}
    list(events)
    query = server.requests[2].query
    assert (query["resourceVersion"], query["allowWatchBookmarks"].lower()) == ("104", "true")


def test_the_position_appears_with_the_last_event_of_a_listing(scripted_list):
    watch = ResilientWatch()
    events = itertools.islice(watch.stream(scripted_list, "default"), 3)
    assert [watch.resource_version for _ in events] == [None, None, "103"]


@pytest.mark.parametrize("shared", [False, True])
def test_a_second_stream_goes_on_from_the_position(put, run, shared):
    put("a")
    watch = ResilientWatch(shared=shared)
    assert names(run(watch)) == [("ADDED", "a")]
    put("a", "2")
    put("b")
    assert names(run(watch, resource_version=watch.resource_version)) == [
        ("MODIFIED", "a"),
        ("ADDED", "b"),
    ]


@pytest.mark.parametrize("shared", [False, True])
def test_a_second_stream_without_a_version_replays_after_what_vanished(
    cluster, namespace, put, run, shared
):
    for name in "abcd":
        put(name)
    watch = ResilientWatch(shared=shared)
    assert len(list(run(watch))) == 4
    for name in "bd":
        cluster.delete("ConfigMap", f"{namespace}/{name}")
    put("d")
    events = list(run(watch))
    assert [seen for seen in names(events) if seen[1] != "d"] == [
        ("DELETED", "b"),
        ("ADDED", "a"),
        ("ADDED", "c"),
    ]
    assert [kind for kind, name in names(events) if name == "d"] == ["DELETED", "ADDED"]
    assert all(event.get("inferred", False) == (event["type"] == "DELETED") for event in events)


def test_a_break_inside_a_difference_leaves_the_rest_for_the_next_stream(server, scripted_list):
    watch = ResilientWatch()
    list(watch.stream(scripted_list, "default", timeout_seconds=0.1))
    server.model.delete("a")
    server.model.put("b", "2")
    server.model.expire()
    for expected in [("DELETED", "a"), ("MODIFIED", "b")]:
        assert watch.resource_version == "103"
        events = watch.stream(scripted_list, "default", resource_version=watch.resource_version)
        assert names([next(events)]) == [expected]
        server.model.compacted = 0  # Another replica may still have the history.
    assert watch.resource_version == "106"


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("resume", [False, True])
def test_another_query_on_the_same_watch_infers_nothing_from_the_first(put, run, shared, resume):
    put("a")
    watch = ResilientWatch(shared=shared)
    assert len(list(run(watch))) == 1
    version = watch.resource_version if resume else None
    assert list(run(watch, label_selector="app=other", resource_version=version)) == []
    assert watch.status.objects == 0


def test_a_new_wrapper_of_the_same_query_keeps_the_cache(server, scripted_list):
    watch = ResilientWatch()
    list(watch.stream(lambda **kwargs: scripted_list("default", **kwargs), timeout_seconds=0.1))
    server.model.delete("a")
    events = watch.stream(scripted_list, namespace="default", timeout_seconds=0.1)
    assert names(events)[0] == ("DELETED", "a")


def test_a_callers_version_replays_nothing_and_has_a_baseline(cluster, namespace, put):
    put("a")
    version = put("b")
    put("c")
    with Relay(cluster.port) as relay:
        configure = lambda c: cluster.configure(c, port=relay.port)  # noqa: E731
        with Observer("watch", configure, namespace, resource_version=version) as observer:
            assert observer.take(1) == [Seen("ADDED", "c", "1")]
            with relay.refuse():
                observer.state["a"] = (
                    cluster.get("ConfigMap", f"{namespace}/a")["metadata"]["uid"],
                )
                cluster.delete("ConfigMap", f"{namespace}/a")
                cluster.expire()
            assert observer.take(1) == [Seen("DELETED", "a", "1", True)]


@pytest.mark.parametrize("version", ["101", "999"], ids=["expired", "future"])
def test_a_version_that_the_server_lacks_gives_inferred_additions_and_a_warning(
    server, scripted_list, caplog, version
):
    server.model.expire()
    events = list(
        ResilientWatch().stream(
            scripted_list, "default", resource_version=version, timeout_seconds=0.5
        )
    )
    assert [(event["type"], event["inferred"]) for event in events] == [("ADDED", True)] * 3
    (warning,) = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert "deletions of objects that it never saw" in warning.getMessage()


def test_initial_events_end_with_their_bookmark(put, run):
    put("a")
    watch = ResilientWatch()
    asked = {"send_initial_events": True, "resource_version_match": "NotOlderThan"}
    added, bookmark, *_ = run(watch, allow_watch_bookmarks=True, **asked)
    assert (added["type"], bookmark["type"], bookmark["object"]["kind"]) == (
        "ADDED",
        "BOOKMARK",
        "ConfigMap",
    )
    assert bookmark["object"]["metadata"]["annotations"] == {"k8s.io/initial-events-end": "true"}


def test_initial_events_can_be_declined(server, scripted_list):
    watch = ResilientWatch()
    assert (
        list(watch.stream(scripted_list, "default", send_initial_events=False, timeout_seconds=0.2))
        == []
    )
    assert (watch.resource_version, watch.status.objects) == ("103", 3)


def test_without_the_cache_lost_history_repeats_objects_and_hides_deletions(server):
    with Observer("watch", server.configure, options={"dedup": False}) as observer:
        observer.take(3)
        with server.unseen() as model:
            observer.state.clear()
            model.delete("b")
            model.expire()
        assert observer.take(2) == [Seen("ADDED", "a", "1", True), Seen("ADDED", "c", "1", True)]
        assert observer.subject.status.objects == 0


@pytest.mark.client
def test_a_role_without_list_converges_once_it_has_proof(real, namespace, driver):
    for name in "abc":
        real.apply(config_map(name, namespace=namespace))
    token = real.user(WATCH_ONLY, namespace)
    with Relay(real.port) as relay:
        configure = lambda c: real.configure(c, token, relay.port)  # noqa: E731
        with Observer(driver, configure, namespace) as observer:
            assert sorted(observer.take(3)) == [Seen("ADDED", name, "1") for name in "abc"]
            assert (observer.subject.resource_version, observer.errors) == (None, [])
            with relay.refuse():
                real.apply(config_map("a", "2", namespace))
                real.delete("ConfigMap", f"{namespace}/b")
            assert observer.take(1) == [Seen("MODIFIED", "a", "2", True)]
            assert not observer.subject.status.synced
            version = real.apply(config_map("c", "2", namespace))["metadata"]["resourceVersion"]
            assert observer.take(2) == [Seen("DELETED", "b", "1", True), Seen("MODIFIED", "c", "2")]
            eventually(lambda: observer.subject.status.synced)
            assert observer.subject.resource_version == version
            relay.reset()
            real.delete("ConfigMap", f"{namespace}/c")
            assert observer.take(1) == [Seen("DELETED", "c", "2")]


def test_a_replay_after_a_restore_gives_the_contents_that_the_server_has(server, scripted_list):
    watch = ResilientWatch()
    server.model.put("a", "2")
    list(watch.stream(scripted_list, "default", timeout_seconds=0.1))
    server.model.restore(103)
    server.model.put("a", "other")
    assert next(watch.stream(scripted_list, "default"))["object"].data == {"v": "other"}


@pytest.mark.parametrize("busy_with", ["the listing", "a live event", "a second stream"])
def test_a_restore_is_noticed_though_a_slow_body_saw_no_failure(real, namespace, busy_with):
    backup = real.snapshot()
    for value in range(120):  # Far ahead of what the server writes by itself as it starts.
        real.apply(config_map("a", str(value), namespace))
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    watch = ResilientWatch(metadata_only=True)  # Whose first request is not for a list.
    times = {"_request_timeout": 2, "timeout_seconds": 40}
    events = watch.stream(func, namespace, **times)
    assert next(events)["type"] == "ADDED"
    if busy_with == "a live event":
        real.apply(config_map("a", "new", namespace))
        assert next(events)["type"] == "MODIFIED"
    time.sleep(2)  # The body's work. The server ends any watch cleanly meanwhile.
    real.restore(backup)
    if busy_with == "a second stream":
        events = watch.stream(func, namespace, resource_version=watch.resource_version, **times)
    assert [event["type"] for event in itertools.islice(events, 1)] == ["DELETED"]
