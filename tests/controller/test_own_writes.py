"""`controller.client`, and the wait for the writes that a call makes through it."""

import json
import multiprocessing
import time

import pytest
import tenacity
from kubernetes.client import CoreV1Api
from kubernetes.dynamic import DynamicClient
from kubernetes.stream import stream

from resilient_watch import Controller, Informer, PermanentError
from resilient_watch.controller import _client, _own_writes
from resilient_watch.testing import FakeCluster
from tests.controller.rig import DRIVERS, PACKAGES, both_drivers, do, on
from tests.controller.tools import Gate, Recorder, config_maps, secret, with_metadata
from tests.support.leaks import no_leaks
from tests.support.objects import config_map
from tests.support.relay import Relay
from tests.support.scripted import ScriptedServer
from tests.support.waiting import eventually

OURS, THEIRS = {"app": "test"}, {"app": "other"}
HELD = ["example.com/held"]


def named(name, labels=OURS):
    return {"metadata": {"name": name, "labels": labels}}


async def create_then_leave(v1, ns):
    await do(v1.create_namespaced_secret(ns, named("new")))
    await do(v1.patch_namespaced_secret("new", ns, named("new", THEIRS)))


async def create_then_delete(v1, ns):
    await do(v1.create_namespaced_secret(ns, named("new")))
    await do(v1.delete_namespaced_secret("new", ns))


async def create_then_raise(v1, ns):
    await do(v1.create_namespaced_secret(ns, named("new")))
    raise OSError("after the write")


NO_FINALIZERS = [{"op": "remove", "path": "/metadata/finalizers"}]
CHANGE = {"stringData": {"v": "2"}}
# Before each: "old" and "held" are selected, "dying" too and is being deleted, and "other" is not.
# Each write comes with the names that the informer must hold by the next call.
SHOWN = {
    "create": (lambda v1, ns: v1.create_namespaced_secret(ns, named("new")), "+new"),
    "create, then raise": (create_then_raise, "+new"),
    "patch": (lambda v1, ns: v1.patch_namespaced_secret("old", ns, CHANGE), ""),
    "enter": (lambda v1, ns: v1.patch_namespaced_secret("other", ns, named("other")), "+other"),
    "leave": (lambda v1, ns: v1.patch_namespaced_secret("old", ns, named("old", THEIRS)), "-old"),
    "create, then leave": (create_then_leave, ""),
    "create, then delete": (create_then_delete, ""),
    "delete": (lambda v1, ns: v1.delete_namespaced_secret("old", ns), "-old"),
    "begin to delete": (lambda v1, ns: v1.delete_namespaced_secret("held", ns), ""),
    "delete all": (lambda v1, ns: v1.delete_collection_namespaced_secret(ns), "-old"),
    "last finalizer": (
        lambda v1, ns: v1.patch_namespaced_secret("dying", ns, NO_FINALIZERS),
        "-dying",
    ),
}
HIDDEN = {
    "read": lambda v1, ns: v1.read_namespaced_secret("old", ns),
    "no change": lambda v1, ns: v1.patch_namespaced_secret("old", ns, named("old")),
    "dry run": lambda v1, ns: v1.create_namespaced_secret(ns, named("new"), dry_run="All"),
    "dry deletion": lambda v1, ns: v1.delete_namespaced_secret("old", ns, body={"dryRun": ["All"]}),
    "not selected": lambda v1, ns: v1.create_namespaced_secret(ns, named("new", THEIRS)),
    "not of the type": lambda v1, ns: v1.create_namespaced_secret(ns, named("x") | {"type": "a/b"}),
    "delete unselected": lambda v1, ns: v1.delete_namespaced_secret("other", ns),
    "other kind": lambda v1, ns: v1.create_namespaced_service_account(ns, named("new")),
    "other namespace": lambda v1, ns: v1.create_namespaced_secret("kube-public", named(ns)),
    "refused": lambda v1, ns: v1.create_namespaced_secret(ns, named("old")),
}


class Stage:
    """The first call of the key "writer" makes a write, while the Secrets' informer is cut off."""

    def __init__(self, rig, cluster, namespace, relay, write, **query):
        async def reconcile(key, obj):
            self.calls.append((key, {each.name for each in self.secrets.store}))
            if key == "writer" and len(self.calls) == 1:
                await do(write(rig.client.CoreV1Api(self.controller.client), namespace))
                return 0

        for name in "old", "held", "dying", "other":
            labels, finalizers = THEIRS if name == "other" else OURS, HELD * (name[0] in "hd")
            manifest = secret(name, namespace=namespace, value="1")
            cluster.apply(with_metadata(manifest, labels=labels, finalizers=finalizers))
        cluster.delete("Secret", f"{namespace}/dying")
        self.rig, self.calls = rig, []
        listing = rig.core(cluster, port=relay.port).list_namespaced_secret
        backoff = tenacity.wait_fixed(0.05)
        self.secrets = rig.Informer(listing, namespace, backoff=backoff, **query)
        primary = rig.config_maps(cluster, namespace)
        self.controller = rig.controller(primary, reconcile, backoff=tenacity.wait_none())
        self.controller.owns(self.secrets)

    def keys(self):
        return [key for key, _ in self.calls]

    async def write_and_wait(self):
        """Then another key has had two calls, so the writer would have had its second by now."""
        self.controller.enqueue("writer")
        await self.rig.until(lambda: self.controller.status.reconciles)
        for count in 1, 2:
            self.controller.enqueue("bystander")
            await self.rig.until(lambda count=count: self.keys().count("bystander") == count)


SELECTORS = {"label_selector": "app=test", "field_selector": "type!=a/b"}


@pytest.mark.parametrize("case", SHOWN)
@both_drivers
async def test_a_key_waits_until_the_informer_shows_its_write(rig, real, namespace, case):
    write, difference = SHOWN[case]
    with Relay(real.port) as relay:
        stage = Stage(rig, real, namespace, relay, write, **SELECTORS)
        async with rig.entered(stage.controller):
            relay.freeze()
            await stage.write_and_wait()
            assert stage.keys() == ["writer", "bystander", "bystander"]
            relay.reset()
            await rig.until(lambda: len(stage.calls) == 4)
    assert stage.calls[-1] == ("writer", {"old", "held", "dying"} ^ ({difference[1:]} - {""}))


@pytest.mark.parametrize("case", HIDDEN)
@on(DRIVERS[:1])
async def test_a_key_does_not_wait_for_what_the_informer_would_not_show(rig, real, namespace, case):
    with Relay(real.port) as relay:
        stage = Stage(rig, real, namespace, relay, HIDDEN[case], **SELECTORS)
        async with rig.entered(stage.controller):
            relay.freeze()
            stage.controller.enqueue("writer")
            await rig.until(lambda: len(stage.calls) == 2, 10)
    assert stage.controller.status.failures == (case == "refused")


@on(DRIVERS[:1])
async def test_a_key_waits_for_the_deletion_of_an_object_that_the_informer_never_had(
    rig, real, namespace
):
    def write(v1, namespace):
        real.apply(secret("unseen", namespace=namespace))
        v1.delete_namespaced_secret("unseen", namespace)

    with Relay(real.port) as relay:
        stage = Stage(rig, real, namespace, relay, write)
        async with rig.entered(stage.controller):
            relay.freeze()
            await stage.write_and_wait()
            assert stage.keys().count("writer") == 1
            relay.reset()
            await rig.until(lambda: stage.keys().count("writer") == 2)
    assert "unseen" not in stage.calls[-1][1]


def test_evicting_binding_and_scaling_are_writes(real, namespace):
    def reconcile(key, obj):
        if write := writes.pop(key, None):
            write()
            return 0

    spec = {"containers": [{"name": "c", "image": "i"}]}
    for name in "evict", "bind":
        metadata = {"name": name, "namespace": namespace}
        real.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    template = {"metadata": {"labels": OURS}, "spec": spec}
    scalable = {"apiVersion": "v1", "kind": "ReplicationController", "spec": {"template": template}}
    real.apply(scalable | {"metadata": {"name": "scale", "namespace": namespace}})
    controller = Controller(config_maps(real, namespace), calls := Recorder(reconcile))
    v1, binding = CoreV1Api(controller.client), named("bind") | {"target": {"name": "node"}}
    scale = v1.patch_namespaced_replication_controller_scale
    writes = {
        "evict": lambda: v1.create_namespaced_pod_eviction(
            "evict", namespace, named("evict"), _preload_content=False
        ),
        "bind": lambda: v1.create_namespaced_pod_binding(
            "bind", namespace, binding, _preload_content=False
        ),
        "scale": lambda: scale("scale", namespace, {"spec": {"replicas": 3}}),
    }
    with Relay(real.port) as relay:
        behind = CoreV1Api(real.client(port=relay.port))
        for listing in behind.list_namespaced_pod, behind.list_namespaced_replication_controller:
            controller.owns(Informer(listing, namespace))
        with controller:
            relay.freeze()
            for key in list(writes):
                controller.enqueue(key)
            eventually(lambda: controller.status.reconciles >= 3)
            assert not controller.wait_idle(0.3)
            assert len(calls.calls) == 3
            relay.reset()
            eventually(lambda: len(calls.calls) == 6)
    assert controller.status.failures == 0


@pytest.mark.client
@on(PACKAGES)
async def test_a_write_through_another_controllers_client_is_seen_until_a_listing_shows_it(
    rig, fake
):
    async def reconcile(key, obj):
        seen.append(obj and obj["data"]["v"])
        if len(seen) == 1:
            await do(v1.replace_namespaced_config_map("a", "default", config_map("a", "2")))
            return 0

    seen = []
    other = rig.controller(rig.config_maps(fake, "kube-system"), reconcile)
    v1 = rig.client.CoreV1Api(other.client)
    fake.apply(config_map("a"))
    async with rig.entered(other):
        with fake.lag(60):
            controller = rig.controller(rig.config_maps(fake), reconcile)
            async with rig.entered(controller):
                await rig.until(lambda: controller.status.reconciles)
                assert not await do(controller.wait_idle(0.1))
                fake.apply(config_map("a", "3"))
                fake.expire()
                await rig.settle(controller)
    assert seen[0] == "1"
    assert set(seen[1:]) == {"3"}


@pytest.mark.client
def test_a_write_of_the_dynamic_client_is_seen_and_its_answer_can_be_read(fake, tmp_path):
    def reconcile(key, obj):
        if obj.data["v"] == "1":
            answers.append(resource.replace(config_map("a", "2")).data.v)
            raw = v1.read_namespaced_config_map("a", "default", _preload_content=False)
            answers.append(json.load(raw)["data"]["v"])
            return 0

    answers = []
    fake.apply(config_map("a"))
    controller = Controller(config_maps(fake), calls := Recorder(reconcile))
    v1 = CoreV1Api(controller.client)
    dynamic = DynamicClient(controller.client, cache_file=str(tmp_path / "discovery"))
    resource = dynamic.resources.get(api_version="v1", kind="ConfigMap")
    with fake.lag(0.2), controller:
        assert calls.wait("a", 2).data["v"] == "2"
    assert answers == ["2", "2"]


def test_an_informer_of_another_cluster_is_not_waited_for(fake):
    def reconcile(key, obj):
        if len(calls.calls) == 1:
            CoreV1Api(controller.client).create_namespaced_config_map("default", named("new"))
            return 0

    with FakeCluster() as other:
        controller = Controller(
            config_maps(fake), calls := Recorder(reconcile), api_client=other.client()
        )
        with fake.lag(60), controller:
            for step in range(20):  # So that its versions are ahead.
                other.apply(config_map("busy", str(step)))
            controller.enqueue("writer")
            calls.wait("writer", 2)
        assert other.get("ConfigMap", "new")


def test_a_write_that_a_healthy_informer_never_shows_is_given_up_on(fake, monkeypatch, caplog):
    def reconcile(key, obj):
        if len(calls.calls) == 1:
            CoreV1Api(controller.client).create_namespaced_config_map("default", named("new"))
            return 0

    monkeypatch.setattr(_own_writes, "_CHECK_SECONDS", 0.01)
    controller = Controller(config_maps(fake), calls := Recorder(reconcile))
    with fake.lag(60), controller:
        controller.enqueue("writer")
        calls.wait("writer", 2)
    assert "has not shown its write to 'default/new'" in caplog.text


@pytest.mark.parametrize("error", [OSError, PermanentError])
@both_drivers
async def test_a_key_that_counts_its_failures_in_an_annotation_is_not_called_for_that(
    rig, real, namespace, error
):
    async def reconcile(key, obj):
        calls.append(obj["data"]["v"])
        patch = {"metadata": {"annotations": {"failures": str(len(calls))}}}
        await do(v1.patch_namespaced_config_map(key.name, namespace, patch))
        owner = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "name": "a",
            "uid": obj["metadata"]["uid"],
        }
        child = {"metadata": {"name": "child", "ownerReferences": [owner]}}
        await do(v1.create_namespaced_secret(namespace, child))
        await do(v1.delete_namespaced_secret("child", namespace))
        raise error("out of tune")

    calls = []
    real.apply(config_map("a", namespace=namespace))
    informer = rig.config_maps(real, namespace, resync=0.05)
    controller = rig.controller(informer, reconcile, backoff=tenacity.wait_fixed(600))
    v1 = rig.client.CoreV1Api(controller.client)
    controller.owns(rig.Informer(v1.list_namespaced_secret, namespace))
    async with rig.entered(controller):
        await rig.settle(controller, controller)
        await rig.sleep(0.1)  # A resync.
        assert calls == ["1"]
        real.apply(config_map("a", "2", namespace))
        await rig.settle(controller, controller)
    assert (calls, controller.status.failures) == (["1", "2"], 2)


def test_anothers_change_is_not_taken_for_a_write_that_changed_nothing(real, namespace):
    def reconcile(key, obj):
        if obj.data["v"] == "broken":
            real.apply(config_map("a", "mended", namespace))
            CoreV1Api(controller.client).patch_namespaced_config_map("a", namespace, named("a"))
            raise PermanentError("broken")

    real.apply(config_map("a", "broken", namespace))
    with (controller := Controller(config_maps(real, namespace), calls := Recorder(reconcile))):
        assert calls.wait("a", 2).data["v"] == "mended"


@pytest.mark.client
@on(PACKAGES)
async def test_a_request_times_out_in_all_unless_told_otherwise(rig, fake, monkeypatch):
    monkeypatch.setattr(_client, "REQUEST_SECONDS", 0.3)
    controller = rig.controller(rig.config_maps(fake), do_nothing)
    v1 = rig.client.CoreV1Api(controller.client)
    for options, seconds in ({}, 0.3), ({"_request_timeout": 0.6}, 0.6):
        began = time.monotonic()
        with fake.freeze(), pytest.raises(Exception, match=r"within|timed out|^$") as raised:
            await do(v1.list_namespaced_secret("default", **options))
        assert seconds <= time.monotonic() - began < 10
        assert "Timeout" in str(type(raised.value).__mro__) or "timed out" in str(raised.value)
    assert len(fake.requests) <= 2
    watch = getattr(v1, "list_namespaced_secret_without_preload_content", None)
    options = {} if watch else {"_preload_content": False}
    watch = watch or v1.list_namespaced_secret
    response = await do(watch("default", watch=True, timeout_seconds=1, **options))
    assert await do(response.read()) == b""
    await do(controller.client.close())


@pytest.mark.client
@on(PACKAGES)
async def test_an_answer_that_trickles_on_an_open_connection_times_out_too(rig, monkeypatch):
    def trickle(exchange):
        exchange.accept()
        while True:
            exchange.send(b" ")
            exchange.tick()

    with ScriptedServer() as server:
        api = rig.adopt(server.configure(rig.client.Configuration()))
        informer = rig.Informer(rig.client.CoreV1Api(api).list_namespaced_config_map, "default")
        controller = rig.controller(informer, do_nothing)
        v1 = rig.client.CoreV1Api(controller.client)
        for _ in range(2):  # The second sets a later deadline than the one that is to be met.
            await do(v1.list_namespaced_config_map("default"))
        server.when(lambda exchange: True, trickle)
        monkeypatch.setattr(_client, "REQUEST_SECONDS", 0.5)
        began = time.monotonic()
        with pytest.raises(Exception, match="did not answer within"):
            await do(v1.list_namespaced_config_map("default"))
        assert 0.5 <= time.monotonic() - began < 10
        assert len({request.connection for request in server.requests}) == 1
        monkeypatch.undo()
        assert (await do(v1.list_namespaced_config_map("default"))).items == []
        await do(controller.client.close())


async def do_nothing(key, obj):
    return None


@pytest.mark.client
@on(PACKAGES)
async def test_the_client_has_the_informers_credentials_and_raises_the_packages_errors(rig, fake):
    api = rig.api(fake, token="mine")
    api.set_default_header("Impersonate-User", "tuner")
    listing = rig.client.CoreV1Api(api).list_namespaced_config_map
    controller = rig.controller(rig.Informer(listing, "default"), do_nothing)
    assert isinstance(controller.client, rig.client.ApiClient)
    read = rig.client.CoreV1Api(controller.client).read_namespaced_secret
    with pytest.raises(rig.client.ApiException, match="not found") as raised:
        await do(read("none", "default"))
    headers = fake.requests[-1].headers
    assert (raised.value.status, headers["authorization"]) == (404, "Bearer mine")
    assert headers["impersonate-user"] == "tuner"
    with fake.fail(401), pytest.raises(rig.client.ApiException) as raised:
        await do(read("none", "default"))
    assert (raised.value.status, len(fake.requests)) == (401, 3)
    await do(controller.client.close())
    assert (await do(listing("default"))).items == []


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_uses_the_client_on_a_connection_of_its_own(fake):
    v1 = CoreV1Api(Controller(config_maps(fake), Recorder()).client)
    v1.read_namespace("default")
    fork = multiprocessing.get_context("fork")
    (child := fork.Process(target=v1.read_namespace, args=["default"], daemon=True)).start()
    child.join(20)
    assert (child.exitcode, v1.read_namespace("default").metadata.name) == (0, "default")
    v1.api_client.close()


def test_the_controller_closes_its_client(fake):
    controller = Controller(config_maps(fake), Recorder())
    with no_leaks(), controller:
        CoreV1Api(controller.client).list_namespaced_secret("default")


@pytest.mark.client
def test_an_exec_through_the_client_disturbs_no_other_call(fake):
    def websocket(configuration, method, url, **options):
        calls(url, None)
        raise ConnectionError("the exec has ended")

    def reconcile(key, obj):
        if key == "exec":
            with pytest.raises(ConnectionError, match="has ended"):
                stream.func(websocket, None, v1.connect_get_namespaced_pod_exec, "pod", "default")
        read.append((key, v1.read_namespace("default").metadata.name))

    read, calls = [], Recorder(gate := Gate())
    websocket.__module__ = stream.args[0].__module__
    controller = Controller(config_maps(fake), reconcile)
    v1 = CoreV1Api(controller.client)
    with controller:
        controller.enqueue("exec")
        eventually(lambda: calls.calls)
        controller.enqueue("other")
        eventually(lambda: read)
        gate.open()
        assert controller.wait_idle(20)
    assert (read, len(calls.calls)) == ([("other", "default"), ("exec", "default")], 1)
