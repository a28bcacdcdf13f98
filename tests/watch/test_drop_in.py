"""With no fault, a caller gets what the stock `Watch` gives."""

import copy
import functools
import pickle
import subprocess
import sys
from unittest import mock

import pytest
from kubernetes import client, dynamic
from kubernetes.watch import Watch

from resilient_watch import ResilientWatch
from tests.support.objects import config_map, names, widget, widget_definition
from tests.support.observers import DRIVERS, Observer
from tests.support.scripted import ScriptedServer

pytestmark = pytest.mark.client
GROUP = "drop-in.test"


def pod(name, namespace):
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 5}
    container = {
        "name": "app",
        "image": "app",
        "livenessProbe": probe,
        "readinessProbe": {"httpGet": {"port": "http"}},
        "resources": {"limits": {"cpu": "500m"}},
    }
    metadata = {"name": name, "namespace": namespace, "labels": {"app": "web"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container]},
    }


@pytest.fixture
def v1(real, namespace):
    for name in "ab":
        real.apply(pod(name, namespace))
    return client.CoreV1Api(real.client())


def both(call):
    stock, ours = list(call(Watch())), list(call(ResilientWatch()))
    by_name = lambda event: event["raw_object"]["metadata"]["name"]  # noqa: E731
    return sorted(stock, key=by_name), sorted(ours, key=by_name)


class Wrapper:
    def __init__(self, v1):
        self.api_client, self._v1 = v1.api_client, v1

    def list_pods(self, *args, **kwargs):
        return self._v1.list_namespaced_pod(*args, **kwargs)


def wrapped(func):
    return functools.wraps(func)(lambda *args, **kwargs: func(*args, **kwargs))


def narrow(func):
    def list_pods(namespace, watch, _preload_content, resource_version=None, timeout_seconds=None):
        return func(
            namespace,
            watch=watch,
            _preload_content=_preload_content,
            resource_version=resource_version,
            timeout_seconds=timeout_seconds,
        )

    return list_pods


FORMS = {
    "method": lambda v1: v1.list_namespaced_pod,
    "partial": lambda v1: functools.partial(v1.list_namespaced_pod, label_selector="app=web"),
    "lambda": lambda v1: lambda *args, **kwargs: v1.list_namespaced_pod(*args, **kwargs),
    "wraps": lambda v1: wrapped(v1.list_namespaced_pod),
    "narrow": lambda v1: narrow(v1.list_namespaced_pod),
    "own-class": lambda v1: Wrapper(v1).list_pods,
}


@pytest.mark.parametrize("form", FORMS)
def test_listed_events_equal_those_of_watch(v1, namespace, form):
    func = FORMS[form](v1)
    stock, ours = both(lambda w: w.stream(func=func, namespace=namespace, timeout_seconds=1))
    assert len(stock) == 2
    assert ours == stock
    assert [(list(e), type(e), type(e["object"])) for e in ours] == [
        (list(e), dict, type(e["object"])) for e in stock
    ]


def test_live_events_equal_those_of_watch(real, v1, namespace):
    version = real.apply(pod("c", namespace))["metadata"]["resourceVersion"]
    real.apply(pod("d", namespace))
    v1.patch_namespaced_pod("a", namespace, {"metadata": {"labels": {"new": "1"}}})
    real.delete("Pod", f"{namespace}/b")
    kwargs = {"resource_version": version, "timeout_seconds": 1}
    stock, ours = both(lambda w: w.stream(v1.list_namespaced_pod, namespace, **kwargs))
    assert {event["type"] for event in stock} == {"ADDED", "MODIFIED", "DELETED"}
    assert ours == stock


def test_custom_and_dynamic_events_equal_those_of_watch(real, namespace, tmp_path):
    real.apply(widget_definition(GROUP))
    real.apply(widget(GROUP, "a", namespace=namespace))
    real.apply(config_map("a", namespace=namespace))
    func = client.CustomObjectsApi(real.client()).list_namespaced_custom_object
    stock, ours = both(
        lambda w: w.stream(func, GROUP, "v1", namespace, "widgets", timeout_seconds=1)
    )
    assert ours == stock != []
    assert ours[0]["object"] is not ours[0]["raw_object"]

    cluster = dynamic.DynamicClient(real.client(), cache_file=tmp_path / "cache")
    resource = cluster.resources.get(api_version="v1", kind="ConfigMap")
    stock, ours = both(lambda w: cluster.watch(resource, namespace, timeout=1, watcher=w))
    assert [e["object"].to_dict() for e in ours] == [e["object"].to_dict() for e in stock] != []


def first_event(v1, namespace, watch=None):
    return next((watch or ResilientWatch()).stream(v1.list_namespaced_pod, namespace))


def test_a_model_copies_pickles_takes_assignment_and_goes_back_to_the_server(v1, namespace):
    obj = first_event(v1, namespace)["object"]
    assert obj == v1.read_namespaced_pod("a", namespace)
    assert copy.deepcopy(obj) == copy.copy(obj) == pickle.loads(pickle.dumps(obj)) == obj
    assert obj.spec.containers[0].liveness_probe._exec.command == ["true"]
    with pytest.raises(ValueError, match=r"(?i)containers"):
        obj.spec.containers = None
    obj.metadata.labels = {"edited": "yes"}
    assert v1.replace_namespaced_pod("a", namespace, obj).metadata.labels == {"edited": "yes"}


def test_changing_an_event_changes_nothing_else(real, v1, namespace):
    watch = ResilientWatch()
    event, _ = watch.stream(v1.list_namespaced_pod, namespace, timeout_seconds=1)
    pristine = copy.deepcopy(event)
    event["object"].metadata.labels["app"] = "spoiled"
    event["object"].spec.containers[0].liveness_probe._exec.command.clear()
    assert event["raw_object"] == pristine["raw_object"]
    event["object"].metadata.managed_fields[0].fields_v1.clear()
    event["raw_object"]["metadata"].clear()
    real.delete("Pod", f"{namespace}/a")
    assert first_event(v1, namespace, watch) == {**pristine, "type": "DELETED", "inferred": True}


def test_integer_versions_and_string_timeouts_are_taken(real, namespace):
    version = int(real.apply(config_map("a", namespace=namespace))["metadata"]["resourceVersion"])
    real.apply(config_map("b", namespace=namespace))
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    events = ResilientWatch().stream(
        func, namespace, resource_version=version, timeout_seconds="1", _request_timeout="9"
    )
    assert names(events) == [("ADDED", "b")]


def test_it_is_a_watch_and_a_subclass_chooses_the_type(v1, namespace):
    class Metadata(ResilientWatch):
        def get_return_type(self, func):
            return "V1Namespace"

    assert isinstance(Metadata(), Watch)
    assert isinstance(Metadata()._api_client, client.ApiClient)
    assert type(first_event(v1, namespace, Metadata())["object"]) is client.V1Namespace
    assert (
        type(first_event(v1, namespace, ResilientWatch(client.V1Node))["object"]) is client.V1Node
    )


def test_a_subclass_shapes_events_but_cannot_move_the_position(server, scripted_list):
    class Tagged(ResilientWatch):
        def unmarshal_event(self, data, return_type):
            event = Watch.unmarshal_event(self, data, return_type)
            assert event == super().unmarshal_event(data, return_type)
            return None if event["object"].metadata.name == "b" else {**event, "tag": 1}

    server.model.expire()
    watch = Tagged()
    events = list(watch.stream(scripted_list, "default", timeout_seconds=0.3))
    assert (names(events), events[0]["tag"]) == ([("ADDED", "a"), ("ADDED", "c")], 1)
    assert watch.resource_version == "104"


def test_the_callers_client_is_left_as_it_was(v1, namespace):
    api = v1.api_client

    def snapshot():
        parts = (v1, api, api.rest_client, api.rest_client.pool_manager, api.configuration)
        pool = api.rest_client.pool_manager
        return (
            [dict(vars(p)) for p in parts],
            dict(api.default_headers),
            len(pool.pools),
            dict(pool.connection_pool_kw),
        )

    before = snapshot()
    list(
        ResilientWatch(metadata_only=True).stream(
            v1.list_namespaced_pod, namespace, timeout_seconds=0.2
        )
    )
    assert snapshot() == before


def test_the_callers_proxy_is_used(server, fake):
    configuration = server.configure(client.Configuration())
    configuration.proxy, configuration.host = server.url, fake.url
    configuration.no_proxy = None
    func = client.CoreV1Api(client.ApiClient(configuration)).list_namespaced_config_map
    with mock.patch.dict("os.environ", {"no_proxy": "", "NO_PROXY": ""}):
        assert len(list(ResilientWatch().stream(func, "default", timeout_seconds=0.3))) == 3
    assert {request.headers["Host"] for request in server.requests} == {f"127.0.0.1:{fake.port}"}


@pytest.mark.parametrize("interface", [*DRIVERS, "wrapper"])
def test_a_server_with_an_ipv6_address_is_watched(interface):
    try:
        server = ScriptedServer(ipv6=True)
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    server.model.put("a")
    with server, Observer(interface, server.configure) as observer:
        assert [seen.name for seen in observer.take(1)] == ["a"]


def test_importing_loads_no_extras_and_a_stream_changes_no_global_state():
    program = """
import gc, random, sys
import kubernetes
def state():
    model = kubernetes.client.V1ConfigMap
    collector = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    return collector, dict(vars(model)), random.getstate()
before = state()
had_asyncio = "asyncio" in sys.modules
from resilient_watch import ResilientWatch
assert ("asyncio" in sys.modules) == had_asyncio
from resilient_watch import *
extras = {"cli", "testing", "aio", "metrics"}
assert not [name for name in extras if f"resilient_watch.{name}" in sys.modules]
from resilient_watch.testing import FakeCluster
with FakeCluster({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}) as cluster:
    func = kubernetes.client.CoreV1Api(cluster.client()).list_namespaced_config_map
    assert list(ResilientWatch().stream(func, "default", timeout_seconds=0.1))
assert state() == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
