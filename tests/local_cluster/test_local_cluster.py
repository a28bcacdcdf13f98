"""One `LocalCluster`, used as a user's tests would use it."""

import http.client
import json
import ssl
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from kubernetes.client import ApiException, CoreV1Api
from kubernetes.config import new_client_from_config

from resilient_watch import Informer
from resilient_watch.testing import LocalCluster, StatusError
from tests.fake_cluster.wire import definition
from tests.support import manual
from tests.support.waiting import eventually


def manifest(name, kind="ConfigMap", api_version="v1", **metadata):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}


def owned_by(owner, name):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return manifest(name, namespace=owner["metadata"]["namespace"], ownerReferences=[reference])


@pytest.fixture(scope="module")
def local(assets):
    widget = manifest("first", "Widget", "first.test/v1", namespace="shop")
    manifests = widget, manifest("shop", "Namespace"), definition("first.test")
    collects = (assets / "kube-controller-manager").exists()
    with LocalCluster(*manifests, garbage_collector=collects) as cluster:
        cluster.collects = collects
        yield cluster


@pytest.fixture
def connect(local):
    """Opens a connection that no library retries or replaces, and sends a GET on it."""
    config = json.loads(Path(local.kubeconfig()).read_text())
    tls = ssl.create_default_context(
        cafile=config["clusters"][0]["cluster"]["certificate-authority"]
    )
    headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}

    class Connection(http.client.HTTPSConnection):
        def ask(self, path="/version"):
            self.request("GET", path, headers=headers)
            return self

    with ExitStack() as stack:
        yield lambda: stack.enter_context(
            closing(Connection("127.0.0.1", local.port, timeout=20, context=tls))
        )


def test_it_checks_tokens_and_specs_and_serves_what_the_fake_does_not(local):
    with new_client_from_config(local.kubeconfig()) as api:
        assert CoreV1Api(api).list_namespaced_limit_range("shop").items == []
    with pytest.raises(ApiException) as refused:
        CoreV1Api(local.client("wrong")).list_node()
    assert refused.value.status == 401
    with pytest.raises(StatusError, match=r"422 Invalid.*spec.containers"):
        local.apply(manifest("a", "Pod"))
    assert not hasattr(local, "requests")


def test_drop_resets_and_refuse_keeps_clients_out_while_the_test_writes(local, connect):
    watch = connect().ask("/api/v1/nodes?watch=1").getresponse()
    local.drop()
    with pytest.raises((OSError, http.client.IncompleteRead)):
        watch.read()
    with local.refuse():
        local.apply(manifest("refused"))
        with pytest.raises(ConnectionRefusedError):
            connect().ask()
    path = "/api/v1/namespaces/default/configmaps/refused"
    assert connect().ask(path).getresponse().status == 200


def test_a_frozen_watch_stays_silent_and_no_ordinary_call_hangs(local, connect):
    path = "/api/v1/namespaces/default/secrets?watch=1"
    watch, caught, idle = connect(), connect(), connect()
    events = watch.ask(path).getresponse()
    for each in (caught, idle):
        each.ask().getresponse().read()
    with local.freeze():
        local.apply(manifest("frozen", "Secret"))
        caught.ask()
    with pytest.raises(OSError) as reset:
        caught.getresponse()
    assert not isinstance(reset.value, TimeoutError)
    assert idle.ask().getresponse().status == 200
    assert b'"frozen"' in connect().ask(path).getresponse().readline()
    watch.sock.settimeout(0.2)
    with pytest.raises(TimeoutError):
        events.readline()


def test_an_informer_gets_a_deletion_that_a_restart_and_an_expiry_hid(local, connect):
    version = local.apply(manifest("doomed"))["metadata"]["resourceVersion"]
    with Informer(CoreV1Api(local.client()).list_namespaced_config_map, "default") as informer:
        local.restart()
        local.apply(manifest("later"))
        eventually(lambda: "default/later" in informer.store)
        assert "default/doomed" in informer.store
        with local.refuse():
            local.delete("ConfigMap", "doomed")
            local.expire()
            with pytest.raises(ConnectionRefusedError):
                connect().ask()
        eventually(lambda: "default/doomed" not in informer.store)
    path = f"/api/v1/configmaps?resourceVersion={version}&resourceVersionMatch=Exact"
    assert connect().ask(path).getresponse().status == 410


def test_the_tests_in_the_manual_pass(fake_cluster, local_cluster):
    page = {}
    exec(manual.program(manual.ROOT / "docs" / "testing.md"), page)
    page["test_the_store_can_be_stale"](fake_cluster)
    page["test_a_pod_needs_a_container"](local_cluster)


def test_the_garbage_collector_knows_each_custom_kind_at_once(local):
    if not local.collects:
        pytest.skip("no kube-controller-manager")

    def collect(owner):
        child = local.apply(owned_by(owner, "child"))
        assert local.get("ConfigMap", "shop/child") == child
        local.delete("Widget", f"shop/{owner['metadata']['name']}")
        eventually(lambda: not local.get("ConfigMap", "shop/child"), 15)

    collect(local.get("Widget", "shop/first"))
    local.apply(definition("second.test"))
    collect(local.apply(manifest("second", "Widget", "second.test/v1", namespace="shop")))
    assert local.list("LimitRange") == []
