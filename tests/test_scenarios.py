"""Each fault, once, through every interface at the same time, on both servers."""

import contextlib
import functools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes.client import CoreV1Api

from resilient_watch import wait_for
from tests.support.objects import config_map, facts, widget, widget_definition
from tests.support.observers import ASYNC_PACKAGES, INTERFACES, Observer, Seen
from tests.support.relay import Relay
from tests.support.waiting import eventually

GROUP = "scenarios.test"
CUSTOM = ["watch", "dynamic", "informer", f"watch:{ASYNC_PACKAGES[-1]}"]


class World:
    """Every write goes to a ConfigMap and to a widget. Each observer has a relay of its own."""

    def __init__(self, cluster, namespace, stack):
        self.cluster, self.namespace, self._stack = cluster, namespace, stack
        cluster.apply(widget_definition(GROUP))
        kinds = [(name, None) for name in INTERFACES] + [(name, GROUP) for name in CUSTOM]
        self.relays = [stack.enter_context(Relay(cluster.port)) for _ in range(len(kinds) + 1)]
        self.observers = [
            Observer(
                interface,
                functools.partial(cluster.configure, port=relay.port),
                namespace,
                group,
                label_selector="app=test",
            )
            for (interface, group), relay in zip(kinds, self.relays, strict=False)
        ]

    def start(self, **kwargs):
        for observer in self.observers:
            observer.kwargs.update(kwargs)
            self._stack.enter_context(observer)
        v1 = CoreV1Api(self.cluster.client(port=self.relays[-1].port))
        self._waiting = ThreadPoolExecutor(1).submit(
            wait_for,
            v1.list_namespaced_config_map,
            self.namespace,
            name="last",
            until=bool,
            timeout=150,
            **kwargs,
        )

    def start_with(self, names, **kwargs):
        for name in names:
            self.put(name)
        self.start(**kwargs)
        self.expect(*(Seen("ADDED", name, "1") for name in names))
        self.prove_watching()

    def put(self, name, value="1", **kwargs):
        self.cluster.apply(config_map(name, value, self.namespace, **kwargs))
        self.cluster.apply(widget(GROUP, name, value, self.namespace, **kwargs))

    def delete(self, name):
        for kind in ("ConfigMap", "Widget"):
            self.cluster.delete(kind, f"{self.namespace}/{name}")

    def prove_watching(self):
        self.put("ping")
        self.expect(Seen("ADDED", "ping", "1"), inferred=None)
        self.delete("ping")
        self.expect(Seen("DELETED", "ping", "1"), inferred=None)

    def expect(self, *events, inferred=False):
        """Everyone gets exactly these events. `inferred=None` allows either."""
        for observer in self.observers:
            seen = observer.take(len(events))
            assert [each[:3] for each in seen] == [each[:3] for each in events], observer
            assert inferred is None or {each.inferred for each in seen} <= {inferred}, observer

    @contextlib.contextmanager
    def refusing(self):
        with contextlib.ExitStack() as stack:
            for relay in self.relays:
                stack.enter_context(relay.refuse())
            yield

    def finish(self):
        """The next write arrives, and every fold equals the server's state."""
        self.put("last")
        self.expect(Seen("ADDED", "last", "1"), inferred=None)
        assert self._waiting.result(45).metadata.name == "last"
        for observer in self.observers:
            kind = "Widget" if observer.group else "ConfigMap"
            objects = map(facts, self.cluster.list(kind, self.namespace, "app=test"))
            assert observer.state == {name: tuple(rest) for name, *rest in objects}, observer
            eventually(lambda observer=observer: observer.subject.status.healthy, 45)
            if hasattr(observer.subject, "store"):
                assert {key.name for key in observer.subject.store} == set(observer.state)


@pytest.fixture
def world(request, namespace):
    cluster = request.getfixturevalue("cluster" if "cluster" in request.fixturenames else "real")
    with contextlib.ExitStack() as stack:
        yield World(cluster, namespace, stack)


@pytest.mark.client
def test_a_reset_while_idle_loses_no_write(cluster, world):
    world.start_with("ab")
    for relay in world.relays:
        relay.reset()
    world.put("a", "2")
    world.put("a", "3")
    world.delete("b")
    world.expect(Seen("MODIFIED", "a", "2"), Seen("MODIFIED", "a", "3"), Seen("DELETED", "b", "1"))
    world.finish()


def noise(size):
    return random.Random(size).randbytes(size // 2).hex()


def test_a_reset_in_the_middle_of_a_listing_repeats_nothing(cluster, world):
    values = {name: noise(30_000 + index) for index, name in enumerate("abcdef")}
    for name, value in values.items():
        world.put(name, value)
    for relay in world.relays[:-1]:
        relay.cut_after(50_000)
    world.start(limit=2)
    world.expect(*(Seen("ADDED", name, value) for name, value in values.items()))
    assert all(relay.cuts == 1 for relay in world.relays[:-1])
    world.finish()


def test_a_reset_in_the_middle_of_an_event_delivers_it_whole(cluster, world):
    world.start_with("a")
    for relay in world.relays[:-1]:
        relay.cut_after(20_000)
    world.put("a", noise(60_000))
    world.expect(Seen("MODIFIED", "a", noise(60_000)))
    assert all(relay.cuts == 1 for relay in world.relays[:-1])
    world.finish()


@pytest.mark.parametrize("names", ["ab", ""], ids=["quiet", "empty"])
def test_server_timeouts_are_no_errors_and_replay_nothing(cluster, world, names):
    for name in names:
        world.put(name)
    world.start(_request_timeout=(30, 8.7))  # Which leaves a busy server 1.8 s to be late in.
    world.expect(*(Seen("ADDED", name, "1") for name in names))
    eventually(lambda: all(o.subject and o.subject.status.synced for o in world.observers))
    time.sleep(12.5)  # Two renewals at least.
    world.finish()
    assert [o for o in world.observers if o.errors or o.subject.status.relists] == []


@pytest.mark.client
def test_lost_history_yields_only_the_difference(cluster, world):
    world.start_with(["changed", "deleted", "left", "recreated", "same"])
    with world.refusing():
        world.put("added")
        world.put("changed", "2")
        world.delete("deleted")
        world.put("left", "2", labels={"app": "other"})
        world.delete("recreated")
        world.put("recreated", "2")
        cluster.expire()
    world.expect(
        Seen("DELETED", "deleted", "1"),
        Seen("DELETED", "left", "1"),
        Seen("DELETED", "recreated", "1"),
        Seen("ADDED", "added", "1"),
        Seen("MODIFIED", "changed", "2"),
        Seen("ADDED", "recreated", "2"),
        inferred=True,
    )
    world.finish()


def test_a_server_restart_is_survived(real, world):
    world.start_with("ab")
    real.restart()
    world.delete("a")
    world.put("b", "2")
    world.expect(Seen("DELETED", "a", "1"), Seen("MODIFIED", "b", "2"), inferred=None)
    world.finish()


def test_editing_a_crd_does_not_end_its_watches(cluster, world):
    world.start_with("ab")
    cluster.apply(widget_definition(GROUP, f"Edited for {world.namespace}."))
    world.put("a", "2")
    world.expect(Seen("MODIFIED", "a", "2"), inferred=None)
    world.finish()


def test_fifteen_seconds_of_refusals_lose_no_write(real, world):
    world.start_with("ab")
    with world.refusing():
        world.put("a", "2")
        world.put("a", "3")
        time.sleep(15)
    world.expect(Seen("MODIFIED", "a", "2"), Seen("MODIFIED", "a", "3"))
    assert max(len(observer.errors) for observer in world.observers) < 30
    world.finish()


def test_a_server_that_is_down_at_the_start_is_waited_for(cluster, world):
    world.put("a")
    with world.refusing():
        world.start()
        eventually(lambda: all(len(observer.errors) >= 2 for observer in world.observers))
    world.expect(Seen("ADDED", "a", "1"))
    world.finish()


def test_a_frozen_connection_is_replaced_within_35_seconds_by_default(real, world):
    world.start_with("a")
    for relay in world.relays:
        relay.freeze()
    frozen = time.monotonic()
    world.put("a", "2")
    world.expect(Seen("MODIFIED", "a", "2"))
    assert time.monotonic() - frozen < 35
    world.finish()


def write_past_a_backup(real, world, fillers):
    """Returns the backup, once every observer has seen the writes that it lacks."""
    world.start_with("ab")
    backup = real.snapshot()
    fill(real, world, fillers)
    world.put("a", "2")
    world.delete("b")
    world.put("d")
    for observer in world.observers:
        eventually(lambda observer=observer: "d" in observer.state, 45)
        observer.seen.clear()
    return backup


def fill(real, world, writes):
    for value in range(writes):
        real.apply(config_map("filler", str(value), world.namespace, labels={"app": "other"}))


def test_an_etcd_restore_is_noticed_and_undone(real, world):
    # Far ahead of what the server writes by itself as it starts.
    backup = write_past_a_backup(real, world, fillers=118)
    real.restore(backup)
    undone = Seen("DELETED", "d", "1"), Seen("MODIFIED", "a", "1"), Seen("ADDED", "b", "1")
    world.expect(*undone, inferred=True)
    world.finish()


def test_a_restore_is_undone_though_the_server_has_passed_our_version(real, world):
    backup = write_past_a_backup(real, world, fillers=100)
    with world.refusing():
        real.restore(backup)
        world.put("early")
        fill(real, world, 200)
        world.put("late")
        world.put("late", "2")
    expected = {"a": "1", "b": "1", "early": "1", "late": "2"}
    for observer in world.observers:
        eventually(lambda o=observer: {k: v[2] for k, v in o.state.copy().items()} == expected, 45)
        late = [seen for seen in observer.seen if seen.name == "late"]
        assert late == [Seen("ADDED", "late", "1"), Seen("MODIFIED", "late", "2")], observer
        observer.seen.clear()
    world.finish()
