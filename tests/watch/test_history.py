"""History that is shared, lost or rewritten, and versions that prove less than they seem to."""

import contextlib
import functools
import itertools
import time

import pytest
from kubernetes import client

from resilient_watch import Informer, ResilientWatch
from tests.support import etcd
from tests.support.gateway import Gateway
from tests.support.model import line, status
from tests.support.objects import config_map, names, widget, widget_definition
from tests.support.observers import Observer, Seen
from tests.support.relay import Relay
from tests.support.scripted import Hangup
from tests.support.waiting import eventually

WATCH_ONLY = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["watch"]}]


def core_event(name, namespace):
    metadata = {"name": name, "namespace": namespace}
    about = {"kind": "Pod", "name": "pod", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": about}


def key_names(events):
    return [(event["type"], event["raw_object"]["metadata"]["name"]) for event in events]


@pytest.fixture
def relay(real):
    with Relay(real.port) as relay:
        yield relay


@pytest.fixture
def v1(real, relay):
    return client.CoreV1Api(real.client(port=relay.port))


@pytest.fixture
def hundred_events(real, namespace):
    for index in range(100):
        real.apply(core_event(f"e{index:02}", namespace))
    return [f"e{index:02}" for index in range(100)]


@pytest.mark.parametrize("options", [{}, {"dedup": False}, {"shared": True}], ids=str)
def test_a_cut_among_deletions_of_one_version_loses_and_repeats_none(
    real, relay, v1, namespace, hundred_events, options
):
    watch = ResilientWatch(**options)
    events = watch.stream(v1.list_namespaced_event, namespace, timeout_seconds=30)
    assert len(list(itertools.islice(events, 100))) == 100
    real.apply(core_event("first", namespace))
    assert key_names([next(events)]) == [("ADDED", "first")]
    relay.cut_after(20_000)
    etcd.delete_together(real, f"events/{namespace}")
    real.apply(core_event("last", namespace))
    seen = list(itertools.islice(events, 102))
    assert len({event["object"].metadata.resource_version for event in seen[:-1]}) == 1
    deleted = [("DELETED", name) for name in [*hundred_events, "first"]]
    assert (key_names(seen), relay.cuts) == ([*deleted, ("ADDED", "last")], 1)


@pytest.mark.parametrize("resume", ["same object", "new object", "bare version"])
def test_a_break_among_deletions_of_one_version_loses_none(
    real, v1, namespace, hundred_events, resume
):
    watch, func = ResilientWatch(), functools.partial(v1.list_namespaced_event, namespace)
    with contextlib.closing(watch.stream(func)) as events:
        list(itertools.islice(events, 100))
        etcd.delete_together(real, f"events/{namespace}")
        *_, third = itertools.islice(events, 3)
    version = third["raw_object"]["metadata"]["resourceVersion"]
    if resume == "bare version":  # Another query inherits no cache.
        version, func = watch.resource_version, functools.partial(func, label_selector="!none")
    watch = watch if resume == "same object" else ResilientWatch()
    rest = key_names(watch.stream(func, resource_version=version, timeout_seconds=1))
    assert rest == [("DELETED", n) for n in hundred_events[0 if resume == "bare version" else 3 :]]


def test_a_position_that_keeps_giving_an_error_event_is_left_by_a_relist(real, v1, namespace):
    real.apply(core_event("a", namespace))
    with Informer(v1.list_namespaced_event, namespace) as informer:
        etcd.corrupt_and_delete(real, f"events/{namespace}/a")
        real.apply(core_event("b", namespace))
        eventually(lambda: [key.name for key in informer.store] == ["b"])
        assert informer.status.last_error.status == 500


def test_a_default_added_to_a_crd_changes_objects_that_keep_their_version(real, namespace, driver):
    group = f"{namespace}.test"
    real.apply(definition := widget_definition(group))
    stored = real.apply(widget(group, "a", namespace=namespace) | {"spec": {}})
    with Observer(driver, real.configure, namespace, group) as observer:
        observer.take(1)
        spec = {"type": "object", "properties": {"size": {"type": "integer", "default": 6}}}
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {
            "spec": spec
        }
        observer.state["a"] = (stored["metadata"]["uid"],)  # The same version is no repeat here.
        real.apply(definition)
        assert observer.take(1) == [Seen("MODIFIED", "a", "1", True)]
    changed = observer.events[-1]["object"]
    assert changed["spec"] == {"size": 6}
    assert changed["metadata"]["resourceVersion"] == stored["metadata"]["resourceVersion"]


def test_a_transform_that_differs_each_time_makes_no_change_of_a_relist(real, namespace):
    real.apply(config_map("a", namespace=namespace))
    options = {"transform": lambda raw: raw | {"seen": time.monotonic()}}
    with (
        Gateway(real) as gateway,
        Observer("watch", gateway.configure, namespace, None, options) as o,
    ):
        o.take(1)
        real.apply(config_map("b", namespace=namespace))
        o.take(1)
        gateway.when(lambda e: e.is_watch, lambda e: e.answer(410, status(410)))
        gateway.hang_up_watches()
        eventually(lambda: o.subject.status.relists == 1)
        real.apply(config_map("c", namespace=namespace))
        assert o.take(1) == [Seen("ADDED", "c", "1")]


def test_a_replica_that_lags_is_not_taken_for_a_restore(real, relay, namespace):
    written = []

    def write_for(seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            written.append(str(len(written)))
            real.apply(config_map("a", written[-1], namespace))
            time.sleep(0.05)

    configure = functools.partial(real.configure, port=relay.port)
    real.apply(config_map("a", "start", namespace))
    with etcd.replica(real, lag=4) as slow, Observer("watch", configure, namespace) as observer:
        observer.take(1)
        for port in (slow, real.port):
            write_for(1)
            relay.target_port = port
            relay.reset()  # For the slow replica, this grows into an outage.
            write_for(9 if port == slow else 1)
        assert observer.take(len(written)) == [Seen("MODIFIED", "a", each) for each in written]


def test_a_reset_costs_no_listing_and_an_outage_one(real, namespace, driver):
    def lists():
        return [request.query for request in gateway.requests if not request.is_watch]

    real.apply(config_map("a", namespace=namespace))
    with Gateway(real) as gateway, Observer(driver, gateway.configure, namespace) as observer:
        observer.take(1)
        for value, failures in ("2", 0), ("3", 3):
            gateway.when(lambda _: True, lambda e: e.answer(503, status(503)), failures)
            eventually(lambda: gateway.upstreams)
            gateway.requests.clear()
            gateway.hang_up_watches()
            real.apply(config_map("b", value, namespace))
            real.delete("ConfigMap", f"{namespace}/b")
            assert observer.take(2) == [Seen("ADDED", "b", value), Seen("DELETED", "b", value)]
            assert lists()[failures:] == [{"limit": "500" if failures else "1"}]


def test_a_version_too_old_to_list_gets_its_baseline_from_a_current_list(real, namespace, relay):
    for name in "abc":
        version = real.apply(config_map(name, namespace=namespace))["metadata"]["resourceVersion"]
    known = {each["metadata"]["name"]: each for each in real.list("ConfigMap", namespace)}
    real.apply(config_map("a", "2", namespace))
    real.apply(config_map("a", "3", namespace))
    real.delete("ConfigMap", f"{namespace}/b")
    etcd.compact(real)
    with Gateway(real) as gateway:
        # Some servers can list from their watch cache what etcd has forgotten.
        exact = lambda e: e.query.get("resourceVersionMatch") == "Exact"  # noqa: E731
        gateway.when(exact, lambda e: e.answer(410, status(410)))
        observer = Observer("watch", gateway.configure, namespace, resource_version=version)
        observer.state = {name: (each["metadata"]["uid"],) for name, each in known.items()}
        with observer:
            writes = (
                Seen("MODIFIED", "a", "2"),
                Seen("MODIFIED", "a", "3"),
                Seen("DELETED", "b", "1"),
            )
            assert observer.take(3) == list(writes)
            gateway.when(lambda e: e.is_watch, lambda e: e.answer(410, status(410)), times=2)
            with gateway.lock:
                gateway.hang_up_watches()
                real.delete("ConfigMap", f"{namespace}/c")
            assert observer.take(1) == [Seen("DELETED", "c", "1", True)]
            assert [getattr(error, "status", None) for error in observer.errors] == [None]


def test_an_expired_version_reaches_on_error_which_may_raise_it(server, scripted_list):
    def reraise(error):
        raise error

    server.model.expire()
    with pytest.raises(client.ApiException) as raised:
        next(
            ResilientWatch(on_error=reraise).stream(scripted_list, "default", resource_version=101)
        )
    assert raised.value.status == 410


@pytest.mark.parametrize("may_list", [True, False])
def test_a_restore_that_has_passed_our_version_is_undone(server, driver, may_list):
    if not may_list:
        server.when(lambda e: not e.is_watch, lambda e: e.answer(403, status(403)), times=999)
    with Observer(driver, server.configure) as observer:
        observer.take(3)
        with server.lock:
            server.model.put("a", "lost")
            server.model.put("ghost")
        observer.take(2)
        with server.unseen(Hangup) as model:
            server.rules.insert(0, [lambda _: True, lambda e: e.answer(503, status(503)), 2])
            model.restore(103)
            for name in "wxyz":
                model.put(name)
        eventually(lambda: observer.state.get("a", ())[2:] == ("1",))
        with server.lock:
            server.model.put("z", "2")  # Which shows a role without list that it has seen all.
        eventually(lambda: sorted(observer.state) == list("abcwxyz"))
    assert [seen for seen in observer.seen if not seen.inferred][:2] == [
        Seen("ADDED", name, "1") for name in "yz"
    ]


def unversioned_list(exchange):
    body = exchange.server.model.list(exchange.query)[1]
    exchange.answer(200, body | {"metadata": {}})


def watch_from_now(exchange):
    exchange.query["resourceVersion"] = str(exchange.server.model.revision)
    exchange.watch()


@pytest.mark.parametrize("interface", ["watch", "shared", "informer"])
def test_a_server_with_no_versions_or_opening_events_causes_no_false_deletion(server, interface):
    """OpenShift serves projects in this way."""
    server.when(lambda e: not e.is_watch, unversioned_list, times=999)
    server.when(lambda e: e.is_watch, watch_from_now, times=999)
    with Observer(interface, server.configure) as observer:
        observer.take(3)
        eventually(lambda: server.watching)
        with server.lock:
            server.model.put("a", "2")
        assert observer.take(1) == [Seen("MODIFIED", "a", "2")]
        with server.unseen() as model:
            model.delete("b")
        assert observer.take(1) == [Seen("DELETED", "b", "1", True)]


def test_without_list_nothing_is_inferred_from_a_server_that_sent_no_opening_events(server):
    server.when(lambda e: not e.is_watch, lambda e: e.answer(403, status(403)), times=999)
    server.when(lambda e: e.is_watch, watch_from_now, times=999)
    with Observer("watch", server.configure) as observer:
        for names_added in ("x", "y"):
            eventually(lambda: server.watching)
            time.sleep(0.4)  # Longer than opening events could take.
            with server.lock:
                server.model.put(names_added)
            observer.take(1)
            if names_added == "x":
                with server.unseen():
                    watched = len(server.requests)
                eventually(lambda: len(server.requests) > watched + 1)  # noqa: B023
        with server.lock:
            server.model.put("y", "2")
        assert observer.take(1) == [Seen("MODIFIED", "y", "2")]


def test_a_bookmark_from_a_lagging_replica_does_not_bring_a_deletion_again(server, scripted_list):
    server.model.revision += 5
    server.model.delete("a")
    deletion = line("DELETED", server.model.log[-1][2])
    server.when(lambda e: True, lambda e: e.stream(deletion))
    server.when(lambda e: True, lambda e: e.stream(server.model.bookmark(105)))
    watch = ResilientWatch(dedup=False)
    events = watch.stream(scripted_list, "default", resource_version="103", timeout_seconds=0.7)
    assert (names(events), len(server.requests)) == ([("DELETED", "a")], 3)


def test_an_object_that_leaves_twice_at_one_version_is_deleted_twice(server, scripted_list):
    """An OpenShift project comes and goes with the user's rights, and is not written for that."""
    a = server.model.state()["a"]
    lines = [line(kind, a) for kind in ("DELETED", "ADDED", "DELETED")]
    server.when(lambda e: not e.is_watch, unversioned_list)
    server.when(lambda e: e.is_watch, lambda e: e.stream(*lines))
    server.when(lambda e: True, lambda e: e.answer(400, status(400)))
    events = ResilientWatch(give_up=lambda _: True).stream(scripted_list, "default")
    with contextlib.closing(events):
        seen = names(itertools.islice(events, 3, 6))
    assert seen == [("DELETED", "a"), ("ADDED", "a"), ("DELETED", "a")]
