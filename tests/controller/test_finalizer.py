from functools import partial

import pytest
from kubernetes.client import CoreV1Api
from kubernetes.dynamic import DynamicClient

from resilient_watch import Controller, Finalizer, Informer
from tests.controller.tools import (
    Gate,
    Recorder,
    config_maps,
    define_widgets,
    flush,
    widgets,
    with_metadata,
    writes,
)
from tests.support.objects import Slim, config_map, widget
from tests.support.relay import Relay
from tests.support.waiting import eventually

OURS, THEIRS = "example.com/ours", "example.com/theirs"


def never(old, new):
    return False


def finalizers(cluster, key, kind="ConfigMap"):
    return cluster.get(kind, key)["metadata"].get("finalizers", [])


def finalizing(informer, cleanup=lambda key, obj: None, api_client=None):
    """The filter refuses every update, so only the finalizer's own rules bring a key back."""
    calls, cleanups = Recorder(), Recorder(cleanup)
    finalizer = Finalizer(OURS, cleanups, api_client=api_client)
    controller = Controller(informer, calls, workers=1, when=never, finalizer=finalizer)
    return controller, calls, cleanups


def live_and_die(cluster, informer, manifest, **options):
    kind, name = manifest["kind"], manifest["metadata"]["name"]
    controller, calls, cleanups = finalizing(informer, **options)
    with controller:
        cluster.apply(manifest)
        assert calls.wait(name) is not None
        key = calls.of(name)[0].key
        assert finalizers(cluster, key, kind) == [OURS]
        cluster.delete(kind, key)
        assert calls.wait(name, 2) is None
    assert len(cleanups.of(name)) == 1
    assert cluster.get(kind, key) is None
    assert controller.status.failures == 0


@pytest.mark.client
def test_the_finalizer_comes_before_reconcile_and_goes_after_cleanup(cluster, namespace):
    live_and_die(cluster, config_maps(cluster, namespace), config_map("a", namespace=namespace))


def without_managed_fields(obj):
    obj["metadata"].pop("managedFields", None)
    return {"metadata": obj["metadata"], "value": obj["data"]["v"]}


@pytest.mark.parametrize(
    "options",
    [{"return_type": Slim}, {"metadata_only": True}, {"transform": without_managed_fields}],
)
def test_it_works_on_objects_of_any_form(fake, options):
    live_and_die(fake, config_maps(fake, **options), config_map("a"))


def test_it_works_on_a_cluster_scoped_kind(cluster):
    group = define_widgets(cluster, scope="Cluster")
    live_and_die(cluster, widgets(cluster, group), widget(group, "a"))


@pytest.mark.client
def test_it_works_through_the_dynamic_client(fake, tmp_path):
    dynamic = DynamicClient(fake.client(), cache_file=str(tmp_path / "discovery"))
    resource = dynamic.resources.get(api_version="v1", kind="ConfigMap")
    live_and_die(fake, Informer(resource.get), config_map("a"))


@pytest.mark.client
def test_it_writes_through_its_own_client_whatever_that_ones_default_headers(fake):
    v1, own = CoreV1Api(fake.client()), fake.client(token="writer")
    own.set_default_header("content-type", "application/json-patch+json")
    informer = Informer(lambda **kwargs: v1.list_namespaced_config_map("default", **kwargs))
    live_and_die(fake, informer, config_map("a"), api_client=own)
    assert [request.headers["authorization"] for request in writes(fake)] == ["Bearer writer"] * 2
    assert own.default_headers["content-type"] == "application/json-patch+json"


@pytest.mark.parametrize("kind", ["ConfigMap", "Widget"])
def test_an_object_deleted_while_down_is_cleaned_up_and_keeps_other_finalizers(
    real, namespace, kind
):
    if kind == "Widget":
        group = define_widgets(real)
        make, informer = partial(widget, group, namespace=namespace), widgets(real, group)
    else:
        make, informer = partial(config_map, namespace=namespace), config_maps(real, namespace)
    key = f"{namespace}/a"
    real.apply(with_metadata(make("a"), finalizers=[THEIRS]))
    controller, calls, _ = finalizing(informer)
    with controller:
        calls.wait("a")
    real.delete(kind, key)
    assert finalizers(real, key, kind) == [THEIRS, OURS]

    controller, calls, cleanups = finalizing(informer)
    with controller:
        eventually(lambda: finalizers(real, key, kind) == [THEIRS])
        flush(real, calls, make)
        assert not calls.of("a")
        real.apply(make("a"))  # The other finalizer goes.
        assert calls.wait("a") is None
    assert cleanups.names() == ["a"]


def test_the_object_stays_until_cleanup_returns_none(fake):
    held = []

    def cleanup(key, obj):
        held.append(finalizers(fake, key))
        if len(held) == 1:
            raise OSError("not yet")
        return 0.01 if len(held) == 2 else None

    fake.apply(config_map("a"))
    controller, calls, _ = finalizing(config_maps(fake), cleanup)
    with controller:
        assert calls.wait("a").metadata.finalizers == [OURS]
        fake.delete("ConfigMap", "a")
        assert calls.wait("a", 2) is None
    assert held == [[OURS]] * 3


def test_a_stale_cache_neither_repeats_cleanup_nor_undoes_anothers_finalizer(cluster, namespace):
    key, manifest = f"{namespace}/a", config_map("a", namespace=namespace)
    cluster.apply(with_metadata(manifest, finalizers=["example.com/leaves", OURS, THEIRS]))
    cluster.delete("ConfigMap", key)
    with Relay(cluster.port) as relay:
        informer = config_maps(cluster, namespace, relay.port)
        controller, _, cleanups = finalizing(informer, gate := Gate(), cluster.client())
        with controller:
            cleanups.wait("a")
            with relay.refuse():
                cluster.apply(with_metadata(manifest, finalizers=[OURS, THEIRS]))
                gate.open()
                eventually(lambda: not controller.status.longest_running_seconds)
                assert finalizers(cluster, key) == [THEIRS]  # From a fresh read.
            assert controller.wait_idle(20)
    assert cleanups.names() == ["a"]
    assert controller.status.failures == 0


def test_a_new_object_of_the_same_name_keeps_its_finalizer_and_gets_its_own_cleanup(fake):
    manifest = with_metadata(config_map("a"), finalizers=[OURS])
    old = fake.apply(manifest)
    fake.delete("ConfigMap", "a")
    controller, calls, cleanups = finalizing(informer := config_maps(fake), gate := Gate())
    with controller:
        cleanups.wait("a")
        fake.apply(config_map("a"))  # Someone forces the old one out.
        new = fake.apply(manifest)
        uids = [old["metadata"]["uid"], new["metadata"]["uid"]]
        eventually(lambda: [obj.metadata.uid for obj in informer.store.values()] == uids[1:])
        gate.open()
        calls.wait("a")
        assert finalizers(fake, "a") == [OURS]
        fake.delete("ConfigMap", "a")
        eventually(lambda: fake.get("ConfigMap", "a") is None)
    assert [call.obj.metadata.uid for call in cleanups.calls] == uids


def test_a_finalizer_that_someone_strips_is_put_back(fake):
    fake.apply(config_map("a"))
    controller, calls, _ = finalizing(config_maps(fake))
    with controller:
        calls.wait("a")
        fake.apply(config_map("a"))
        assert calls.wait("a", 2).metadata.finalizers == [OURS]


def test_a_dying_object_that_never_had_the_finalizer_is_left_alone(fake):
    fake.apply(with_metadata(config_map("a"), finalizers=[THEIRS]))
    fake.delete("ConfigMap", "a")
    controller, calls, cleanups = finalizing(config_maps(fake))
    with controller:
        flush(fake, calls)
        assert controller.wait_idle(20)
    assert (calls.of("a"), cleanups.calls, len(writes(fake))) == ([], [], 1)


@pytest.mark.client
def test_without_the_right_to_patch_nothing_is_reconciled_and_the_log_says_why(
    real, namespace, caplog
):
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}
    v1 = CoreV1Api(real.client(real.user([rule], namespace)))
    real.apply(config_map("a", namespace=namespace))
    controller, calls, _ = finalizing(Informer(v1.list_namespaced_config_map, namespace))
    with controller:
        eventually(lambda: controller.status.failures >= 2)
    assert not calls.calls
    assert "cannot patch resource" in caplog.text


@pytest.mark.parametrize("selector", [{"label_selector": "a=b"}, {"field_selector": "a=b"}])
def test_a_selector_is_refused(fake, selector):
    with pytest.raises(ValueError, match="could never be deleted"):
        finalizing(config_maps(fake, **selector))


def test_a_selector_inside_a_wrapper_is_refused_before_anything_is_written(fake):
    fake.apply(config_map("a"))
    listing = partial(CoreV1Api(fake.client()).list_namespaced_config_map, "default")
    informer = Informer(lambda **kwargs: listing(label_selector="app=test", **kwargs))
    with pytest.raises(ValueError, match="could never be deleted"):
        finalizing(informer, api_client=fake.client())[0].run()
    assert not writes(fake)
