"""`owns` and `watches`."""

import pytest
from kubernetes.client import CoreV1Api

from resilient_watch import Controller, Informer
from tests.controller.tools import (
    Recorder,
    config_maps,
    define_widgets,
    secret,
    secrets_in,
    widgets,
)
from tests.support.objects import config_map, widget
from tests.support.waiting import eventually


def owning(fake, **options):
    """A controller of ConfigMaps that own Secrets, and its calls."""
    controller = Controller(config_maps(fake), calls := Recorder(), workers=1)
    controller.owns(secrets_in(fake, metadata_only=True), **options)
    return controller, calls


def test_a_deleted_owned_object_is_put_back(cluster, namespace):
    children = secrets_in(cluster, namespace)

    def reconcile(key, obj):
        if key not in children.store:
            cluster.apply(secret(key.name, obj, namespace=namespace))

    controller = Controller(config_maps(cluster, namespace, deserialize=False), reconcile)
    controller.owns(children)
    with controller:
        cluster.apply(config_map("a", namespace=namespace))
        first = eventually(lambda: cluster.get("Secret", f"{namespace}/a"))
        cluster.delete("Secret", f"{namespace}/a")
        second = eventually(lambda: cluster.get("Secret", f"{namespace}/a"))
    assert second["metadata"]["uid"] != first["metadata"]["uid"]


def test_an_owner_and_its_children_start_with_one_call(fake):
    owner = fake.apply(config_map("a"))
    for index in range(50):
        fake.apply(secret(f"s{index}", owner))
    controller, calls = owning(fake)
    with controller:
        assert controller.wait_idle(20)
    assert len(calls.of("a")) == 1


def test_both_owners_hear_when_a_child_changes_hands(fake):
    a, b = fake.apply(config_map("a")), fake.apply(config_map("b"))
    fake.apply(secret("child", a))
    controller, calls = owning(fake)
    with controller:
        calls.wait("b")
        fake.apply(secret("child", b))
        assert calls.wait("a", 2)
        assert calls.wait("b", 2)


def test_owners_of_another_kind_or_group_or_outside_the_cache_are_ignored(fake):
    a, last = fake.apply(config_map("a")), fake.apply(config_map("last"))
    absent = a | {"metadata": {"name": "absent", "uid": "0"}}
    controller, calls = owning(fake)
    with controller:
        calls.wait("last")
        fake.apply(secret("s", a | {"kind": "Pod"}, a | {"apiVersion": "other.io/v1"}, absent))
        fake.apply(secret("t", last))
        calls.wait("last", 2)
    assert calls.names() == ["a", "last", "last"]


def test_a_new_owner_hears_when_its_namesakes_child_goes(fake):
    fake.apply(secret("child", fake.apply(config_map("a"))))
    fake.delete("ConfigMap", "a")
    new = fake.apply(config_map("a"))
    controller, calls = owning(fake)
    with controller:
        calls.wait("a")
        fake.delete("Secret", "child")
        assert calls.wait("a", 2).metadata.uid == new["metadata"]["uid"]


def test_a_cluster_scoped_owner_hears_of_a_child_in_a_namespace(cluster, namespace):
    group = define_widgets(cluster, scope="Cluster")
    controller = Controller(widgets(cluster, group), calls := Recorder())
    controller.owns(secrets_in(cluster, namespace))
    with controller:
        owner = cluster.apply(widget(group, "a"))
        calls.wait("a")
        cluster.apply(secret("child", owner | {"apiVersion": f"{group}/v2"}, namespace=namespace))
        calls.wait("a", 2)
    assert {call.key for call in calls.calls} == {"a"}


def test_owns_takes_a_filter_for_updates(fake):
    a, last = fake.apply(config_map("a")), fake.apply(config_map("last"))
    fake.apply(secret("child", a))
    controller, calls = owning(fake, when=lambda old, new: False)
    with controller:
        calls.wait("last")
        fake.apply(secret("child", a, value="2"))
        fake.apply(secret("other", last))
        calls.wait("last", 2)
    assert len(calls.of("a")) == 1


@pytest.mark.parametrize("wrap", [list, iter, lambda keys: keys[0]])
def test_watches_maps_an_update_as_it_was_and_as_it_is(fake, wrap):
    def targets(obj):
        return wrap([f"default/{obj.data['v']}"])

    controller = Controller(secrets_in(fake), calls := Recorder(), workers=1)
    controller.watches(config_maps(fake), targets)
    with controller:
        fake.apply(config_map("pointer", "a"))
        calls.wait("a")
        fake.apply(config_map("pointer", "b"))
        calls.wait("b")
    assert calls.names() == ["a", "a", "b"]


def test_a_mapping_may_read_the_stores_and_its_failure_stops_nothing(fake, caplog):
    primary = config_maps(fake)

    def targets(obj):
        return [obj] if obj.metadata.name == "bad" else list(primary.store)

    fake.apply(config_map("a"))
    fake.apply(secret("bad", value="hunter2"))
    fake.apply(secret("good"))
    controller = Controller(primary, calls := Recorder())
    controller.watches(secrets_in(fake), targets)
    with controller:
        calls.wait("a")
        fake.apply(secret("good", value="2"))
        calls.wait("a", 2)
    messages = {record.getMessage() for record in caplog.records}
    assert messages == {"mapping 'default/bad' to keys failed"}
    assert "a key is a string" in caplog.text


def test_owns_works_through_a_wrapper_and_on_the_primary_informer_itself(fake):
    v1 = CoreV1Api(fake.client())
    informer = Informer(lambda **kwargs: v1.list_namespaced_secret("default", **kwargs))
    parent = fake.apply(secret("parent"))
    controller = Controller(informer, calls := Recorder())
    controller.owns(informer)
    with controller:
        calls.wait("parent")
        fake.apply(secret("child", parent))
        calls.wait("parent", 2)
    assert controller.status.objects == 2
