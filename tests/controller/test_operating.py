"""Finalizers, bad objects, retries, Events and `wait_idle`, through both drivers."""

import logging
import threading
import time

import msgspec
import pytest
import tenacity
from kubernetes.client import CoreV1Api, V1ConfigMap, V1ObjectMeta

from resilient_watch import Controller, Finalizer, PermanentError, owner_reference
from tests.controller.rig import PACKAGES, SlowRelay, both_drivers, do, on
from tests.controller.tools import Recorder, config_maps, secret, with_metadata
from tests.support.objects import SlimMetadata, config_map
from tests.support.relay import Relay
from tests.support.waiting import eventually

OURS = "example.com/ours"


class Log:
    """A reconcile and a cleanup that note the name and the value of what they get."""

    def __init__(self):
        self.calls = []

    async def reconcile(self, key, obj):
        self.calls.append(("reconcile", key.name, obj and obj["data"]["v"]))

    async def cleanup(self, key, obj):
        self.calls.append(("cleanup", key.name, obj["data"]["v"]))

    def take(self):
        calls, self.calls = self.calls, []
        return calls


def finalizers(cluster, key):
    return cluster.get("ConfigMap", key)["metadata"].get("finalizers", [])


def change(cluster, key, value):
    cluster.apply(cluster.get("ConfigMap", key) | {"data": {"v": value}})


@pytest.mark.client
@on(PACKAGES)
async def test_only_decides_who_has_the_finalizer_whatever_when_says(rig, real, namespace):
    log, key = Log(), f"{namespace}/a"
    finalizer = rig.finalizer(
        OURS, log.cleanup, only=lambda obj: {"on": 1, "off": 0}[obj["data"]["v"]]
    )
    options = {
        "finalizer": finalizer,
        "when": lambda *_: False,
        "backoff": tenacity.wait_fixed(600),
    }
    controller = rig.controller(rig.config_maps(real, namespace), log.reconcile, **options)
    real.apply(config_map("a", "off", namespace))
    async with rig.entered(controller):
        for value, held, calls in [
            ("off", [], ["reconcile"]),
            ("on", [OURS], ["reconcile"]),
            ("off", [], ["cleanup", "reconcile"]),
            ("on", [OURS], ["reconcile"]),
            ("raises", [OURS], []),
        ]:
            change(real, key, value)
            await rig.settle(controller)
            assert finalizers(real, key) == held
            assert log.take() == [(name, "a", value) for name in calls]
        assert controller.status.failures == 1
        real.delete("ConfigMap", key)
        await rig.settle(controller)
    assert log.take() == [("cleanup", "a", "raises"), ("reconcile", "a", None)]


def test_a_fresh_read_keeps_the_finalizer_off_an_object_that_only_now_refuses(fake):
    def only(obj):
        if obj.data["v"] == "on":
            fake.apply(config_map("a", "off"))
        return obj.data["v"] == "on"

    fake.apply(config_map("a", "on"))
    finalizer = Finalizer(OURS, cleanups := Recorder(), only=only)
    with (
        fake.lag(0.1),
        Controller(config_maps(fake), Recorder(), finalizer=finalizer) as controller,
    ):
        eventually(lambda: fake.get("ConfigMap", "a")["data"]["v"] == "off")
        assert controller.wait_idle(20)
    assert (finalizers(fake, "a"), cleanups.calls) == ([], [])


@both_drivers
async def test_the_finalizer_comes_off_a_busy_object_behind_a_lagging_watch(rig, real, namespace):
    def write():
        path = f"/api/v1/namespaces/{namespace}/configmaps/a"
        while not done.is_set():
            patch = {"data": {"v": str(time.monotonic())}}
            real.request("PATCH", path, patch, "application/merge-patch+json")
            done.wait(0.2)

    key, log, done = f"{namespace}/a", Log(), threading.Event()
    real.apply(with_metadata(config_map("a", namespace=namespace), finalizers=[OURS, "a.io/b"]))
    # The role of the guide, which has no `get`.
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch", "patch"]}
    api = rig.api(real, token=real.user([rule], namespace))
    with SlowRelay(real.port) as relay:
        informer = rig.config_maps(real, namespace, relay.port)
        finalizer = rig.finalizer(OURS, log.cleanup)
        controller = rig.controller(informer, log.reconcile, finalizer=finalizer, api_client=api)
        async with rig.entered(controller):
            relay.lag = 0.3
            real.delete("ConfigMap", key)
            (writer := threading.Thread(target=write)).start()
            try:
                await rig.until(lambda: finalizers(real, key) == ["a.io/b"], 10)
            finally:
                done.set()
                writer.join()
    assert [call[0] for call in log.calls].count("cleanup") == 1


def picky(obj):
    if obj["data"]["v"] == "bad":
        raise KeyError("unreadable")
    return obj


@both_drivers
async def test_a_bad_objects_key_fails_and_keeps_its_finalizer(rig, real, namespace, caplog):
    log, key = Log(), f"{namespace}/a"
    real.apply(config_map("a", "good", namespace))
    real.apply(config_map("born-bad", "bad", namespace))
    informer = rig.config_maps(real, namespace, transform=picky)
    options = {"finalizer": rig.finalizer(OURS, log.cleanup), "backoff": tenacity.wait_fixed(600)}
    controller = rig.controller(informer, log.reconcile, when=lambda *_: False, **options)
    async with rig.entered(informer), rig.entered(controller):
        await rig.settle(controller)
        assert (log.take(), controller.status.failures) == ([("reconcile", "a", "good")], 1)
        change(real, key, "bad")
        await rig.settle(controller)
        real.delete("ConfigMap", key)
        await rig.settle(controller)
        assert (log.take(), finalizers(real, key)) == ([], [OURS])
        assert f"{key!r}; if it is being deleted, the finalizer {OURS} stays" in caplog.text
        change(real, key, "mended")
        real.delete("ConfigMap", f"{namespace}/born-bad")
        await rig.settle(controller)
    gone = {("reconcile", name, None) for name in ("a", "born-bad")}
    assert set(log.take()) == {("cleanup", "a", "mended"), *gone}


@both_drivers
async def test_a_permanent_error_is_logged_and_counted_but_retried_from_cleanup(rig, fake, caplog):
    async def refuse(key, obj):
        if obj is not None and controller.status.failures < 3:
            raise PermanentError("five strings\n")

    fake.apply(config_map("a"))
    options = {"finalizer": rig.finalizer(OURS, refuse), "backoff": tenacity.wait_none()}
    controller = rig.controller(rig.config_maps(fake), refuse, **options)
    async with rig.entered(controller):
        await rig.settle(controller)
        await rig.until(lambda: controller.status.failures)
        assert (controller.status.reconciles, caplog.records[0].levelno) == (1, logging.ERROR)
        assert "waits for the next change" in caplog.text
        assert "five strings" in caplog.text
        fake.delete("ConfigMap", "a")
        await rig.until(lambda: fake.get("ConfigMap", "a") is None)
    assert controller.status.failures >= 3


@both_drivers
async def test_a_mapping_that_raises_is_tried_again_for_each_state(rig, real, namespace):
    def mapping(obj):
        if broken:
            asked.append(obj["data"]["v"])
            raise OSError("not yet")
        return [f"{namespace}/{obj['data']['v']}"]

    log, broken, asked = Log(), True, []
    controller = rig.controller(rig.config_maps(real, "kube-node-lease"), log.reconcile)
    controller.watches(rig.config_maps(real, namespace), mapping)
    async with rig.entered(controller):
        for target in "x", "y":
            real.apply(config_map("pointer", target, namespace))
        real.delete("ConfigMap", f"{namespace}/pointer")
        await rig.until(lambda: asked.count("y") >= 2)
        broken = False
        await rig.until(lambda: {name for _, name, _ in log.calls} == {"x", "y"})


@both_drivers
async def test_a_live_change_goes_before_the_first_listing(rig, fake):
    async def reconcile(key, obj):
        order.append(key.name)
        if len(order) == 1:
            fake.apply(config_map("live"))
            await rig.until(lambda: controller.status.queue_depth == 10)

    order = []
    for number in range(10):
        fake.apply(config_map(f"n{number}"))
    controller = rig.controller(rig.config_maps(fake), reconcile, workers=1)
    async with rig.entered(controller):
        await rig.until(lambda: len(order) == 11)
    assert order[1] == "live"


@both_drivers
async def test_a_missing_crd_is_named(rig, real, caplog):
    listing = rig.client.CustomObjectsApi(rig.api(real)).list_cluster_custom_object
    informer = rig.Informer(listing, "example.com", "v1", "banjos")
    with pytest.raises(rig.client.ApiException, match=r"banjos.*is its CRD installed\?") as raised:
        await do(rig.controller(informer, Log().reconcile).run())
    assert (raised.value.status, raised.value.reason) == (404, "Not Found")
    assert "'banjos'); is its CRD installed?" in caplog.text


@both_drivers
async def test_wait_idle_waits_for_a_lagging_watch_but_not_for_a_quiet_one(rig, real, namespace):
    log = Log()
    with SlowRelay(real.port) as relay:
        controller = rig.controller(rig.config_maps(real, namespace, relay.port), log.reconcile)
        controller.owns(rig.Informer(rig.core(real).list_namespaced_event, namespace))
        await do(controller.start())
        await rig.settle(controller)
        relay.freeze()  # The watch, but not a new connection.
        real.apply(config_map("a", namespace=namespace))
        assert not await do(controller.wait_idle(0.3))
        relay.reset()
        await rig.settle(controller)
        assert log.take() == [("reconcile", "a", "1")]
        relay.lag = 0.05
        real.delete("ConfigMap", f"{namespace}/a")
        real.apply(secret("unrelated", namespace=namespace))
        assert await do(controller.wait_idle(10))
        assert log.take() == [("reconcile", "a", None)]
        await do(controller.stop())
    assert not await do(controller.wait_idle())


@both_drivers
async def test_a_namespace_that_joins_is_reconciled_once_every_informer_has_listed_it(
    rig, real, namespace
):
    async def reconcile(key, obj):
        seen.append((key.name, key in secrets.store))
        if key not in secrets.store:
            await do(v1.create_namespaced_secret(namespace, {"metadata": {"name": key.name}}))
        return 0 if len(seen) < 6 else None

    seen, tenant = [], {"name": namespace, "labels": {"tenant": namespace}}
    real.apply(secret("old", namespace=namespace))
    real.apply(config_map("old", namespace=namespace))
    tenants = rig.Informer(rig.core(real).list_namespace, label_selector=f"tenant={namespace}")
    with Relay(real.port) as relay:
        maps = rig.Informer(rig.core(real).list_namespaced_config_map, namespaces=tenants)
        listing = rig.core(real, port=relay.port).list_namespaced_secret
        secrets = rig.Informer(listing, namespaces=tenants, backoff=tenacity.wait_fixed(0.05))
        controller = rig.controller(maps, reconcile, finalizer=rig.finalizer(OURS, Log().cleanup))
        controller.owns(secrets)
        v1 = rig.client.CoreV1Api(controller.client)
        async with rig.entered(controller):
            with relay.refuse():
                real.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": tenant})
                await rig.until(lambda: maps.store and secrets.status.retries >= 3)
                assert not seen
            await rig.settle(controller)
            seen.clear()
            real.apply(config_map("new", namespace=namespace))
            await rig.settle(controller)
    assert seen == [("new", False), *[("new", True)] * 5]
    assert (finalizers(real, f"{namespace}/new"), controller.status.failures) == ([OURS], 0)


@pytest.mark.client
@on(PACKAGES)
async def test_events_are_counted_and_a_stop_writes_those_that_wait(rig, real, namespace):
    stored = real.apply(config_map("a", namespace=namespace))
    model = await do(rig.core(real).read_namespaced_config_map("a", namespace))
    controller = rig.controller(rig.config_maps(real, namespace), Log().reconcile)
    async with rig.entered(controller):
        controller.record_event(stored, "Tuned", "In tune.")
        await rig.until(lambda: real.list("Event", namespace))
        controller.record_event(model, "Tuned", "In tune.")
        controller.record_event({"metadata": stored["metadata"]}, "Tuned", "In tune.")
        controller.record_event(stored, "Snapped", "The high E.", warning=True)
    events = real.list("Event", namespace)
    found = {event["reason"]: (event["type"], event["message"], event["count"]) for event in events}
    assert found == {"Tuned": ("Normal", "In tune.", 3), "Snapped": ("Warning", "The high E.", 1)}
    about = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": namespace, "name": "a"}
    assert [e["involvedObject"] for e in events] == [about | {"uid": stored["metadata"]["uid"]}] * 2


def test_an_event_about_an_object_with_no_namespace_goes_to_the_default_one(real, namespace):
    with Controller(config_maps(real, namespace), Recorder()) as controller:
        controller.record_event(real.get("Namespace", namespace), "Opened", "The shop is open.")
    assert namespace in [event["involvedObject"]["name"] for event in real.list("Event", "default")]


@both_drivers
async def test_record_event_never_raises_or_waits_and_a_stop_gives_up_on_it(
    rig, fake, caplog, monkeypatch
):
    monkeypatch.setattr("resilient_watch.controller._loop._EVENT_SECONDS", 0.2)
    stored = fake.apply(config_map("a"))
    controller = rig.controller(rig.config_maps(fake), Log().reconcile)
    async with rig.entered(controller):
        controller.record_event(None, "Lost", "There is no object.")
        assert "takes an object with a name, not NoneType" in caplog.text
        with fake.freeze():
            began = time.monotonic()
            for number in range(50):
                controller.record_event(stored, "Tuned", f"String {number}.")
            await do(controller.stop())
            assert time.monotonic() - began < 4


class Typed(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    metadata: SlimMetadata


@pytest.mark.client
def test_an_owner_reference_comes_from_any_form_of_an_object_that_has_a_uid(fake):
    stored, v1 = fake.apply(config_map("a")), CoreV1Api(fake.client())
    model = v1.read_namespaced_config_map("a", "default")
    wanted = {"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "controller": True}
    for obj in stored, model, model.to_dict(), msgspec.convert(stored, Typed):
        assert owner_reference(obj) == wanted | {"uid": stored["metadata"]["uid"]}
    for obj in config_map("a"), V1ConfigMap(metadata=V1ObjectMeta(name="a")), None:
        with pytest.raises(ValueError, match=r"needs metadata\.uid"):
            owner_reference(obj)
    with pytest.raises(ValueError, match="apiVersion and kind"):
        owner_reference(v1.list_namespaced_config_map("default").items[0])
