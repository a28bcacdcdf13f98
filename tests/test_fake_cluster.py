"""A test that takes `cluster` runs on the fake and on a real server, which keeps the fake true."""

import asyncio
import http.client
import importlib
import json
import socket
import ssl
import threading
from contextlib import ExitStack, closing
from urllib.parse import urlencode

import psutil
import pytest
from kubernetes import client, config, dynamic, watch

from resilient_watch.testing import FakeCluster, StatusError
from resilient_watch.testing._kinds import BUILT_IN
from tests.support.waiting import eventually

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
PARTIAL = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
POD_SPEC = {"containers": [{"name": "main", "image": "a"}]}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class Wire:
    """Raw HTTP to a cluster. A path with no leading slash is a core one within the namespace."""

    def __init__(self, cluster, namespace, stack):
        self.cluster, self.namespace, self._stack = cluster, namespace, stack
        self._shared = self._connect()

    def open(self, method, path, body=None, style=None, accept="*/*", connection=None, **query):
        if not path.startswith("/"):
            path = f"/api/v1/namespaces/{self.namespace}/{path}"
        headers = {
            "Authorization": f"Bearer {getattr(self.cluster, 'token', '')}",
            "Content-Type": style or (MERGE if method == "PATCH" else "application/json"),
            "Accept": accept,
        }
        connection = connection or self._shared
        data = None if body is None else json.dumps(body)
        connection.request(method, f"{path}?{urlencode(query)}", data, headers)
        return connection.getresponse()

    def __call__(self, *args, **kwargs):
        response = self.open(*args, **kwargs)
        body = json.load(response)
        assert response.status < 300, body
        return body

    def code(self, *args, **kwargs):
        response = self.open(*args, **kwargs)
        response.read()
        return response.status

    def watch(self, path, **options):
        response = self.open("GET", path, connection=self._connect(), watch="true", **options)
        assert response.status == 200, response.read()
        return map(json.loads, response)

    def put(self, name, labels=None, kind="ConfigMap", api_version="v1", meta=None, **content):
        metadata = {"name": name, "namespace": self.namespace, "labels": labels, **(meta or {})}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}
        return self.cluster.apply(manifest)

    def is_recent(self):
        """The fake follows recent servers, and old ones differ from those in a few details."""
        return int(self("GET", "/version")["minor"].rstrip("+")) >= 34

    def _connect(self):
        address = {"host": "127.0.0.1", "port": self.cluster.port, "timeout": 10}
        if isinstance(self.cluster, FakeCluster):
            connection = http.client.HTTPConnection(**address)
        else:
            tls = ssl.create_default_context(cafile=self.cluster.ca_file)
            connection = http.client.HTTPSConnection(**address, context=tls)
        return self._stack.enter_context(closing(connection))


@pytest.fixture
def wire(cluster, namespace):
    with ExitStack() as stack:
        yield Wire(cluster, namespace, stack)


@pytest.fixture
def fake_wire(fake):
    with ExitStack() as stack:
        yield Wire(fake, "default", stack)


def definition(group, schema=ANYTHING, **names):
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"banjos.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Banjo", "plural": "banjos", **names},
            "versions": [{**version, "schema": {"openAPIV3Schema": schema}}],
        },
    }


def version(obj):
    return obj["metadata"]["resourceVersion"]


def names(page):
    return sorted(item["metadata"]["name"] for item in page["items"])


def take(events, count):
    taken = [next(events) for _ in range(count)]
    return [f"{event['type']} {event['object']['metadata']['name']}" for event in taken]


# Lists


def test_pages_show_one_moment_and_their_items_have_no_kind(wire):
    for name in "cab":
        wire.put(name)
    first = wire("GET", "configmaps", limit=2)
    assert (first["kind"], names(first)) == ("ConfigMapList", ["a", "b"])
    assert first["metadata"]["remainingItemCount"] == 1
    assert first["items"][0].keys() == {"metadata"}
    wire("DELETE", "configmaps/c")
    wire.put("d")
    second = wire("GET", "configmaps", limit=2, **{"continue": first["metadata"]["continue"]})
    assert (names(second), second["metadata"]) == (["c"], {"resourceVersion": version(first)})


def test_a_list_at_a_version_is_exact_only_when_asked_or_paged(wire):
    at = {"resourceVersion": version(wire.put("a"))}
    newest = version(wire.put("b"))
    assert names(wire("GET", "configmaps", resourceVersion=newest)) == ["a", "b"]
    assert names(wire("GET", "configmaps", **at)) == ["a", "b"]
    assert names(wire("GET", "configmaps", **at, resourceVersionMatch="NotOlderThan")) == ["a", "b"]
    assert names(wire("GET", "configmaps", **at, resourceVersionMatch="Exact")) == ["a"]
    assert names(wire("GET", "configmaps", **at, limit=5)) == ["a"]
    assert names(wire("GET", "configmaps", resourceVersion=0, limit=1)) == ["a", "b"]


def test_bad_options_are_refused(wire):
    for code, options in [
        (400 if wire.is_recent() else 500, {"resourceVersion": "x"}),
        (500, {"resourceVersion": "x", "watch": 1}),
        (400, {"limit": "x"}),
        (400, {"continue": "zz"}),
        (400, {"labelSelector": "a in b"}),
        (400, {"fieldSelector": "a"}),
        (400, {"fieldSelector": "data.a=b"}),
        (422, {"resourceVersionMatch": "NotOlderThan"}),
        (422, {"resourceVersionMatch": "Exact", "resourceVersion": 0}),
        (422, {"resourceVersionMatch": "Newest", "resourceVersion": 1}),
        (422, {"resourceVersionMatch": "NotOlderThan", "resourceVersion": 1, "watch": 1}),
        (406, {"accept": PARTIAL.format("")}),
    ]:
        assert wire.code("GET", "configmaps", **options) == code, options


def test_a_future_version_fails_a_list_but_leaves_a_watch_silent(wire):
    future = {"resourceVersion": 10**12}
    events = wire.watch("configmaps", **future, timeoutSeconds=1)
    wire.put("a")
    response = wire.open("GET", "configmaps", **future, resourceVersionMatch="NotOlderThan")
    status = json.load(response)
    assert status["code"] == 504
    assert status["details"]["causes"][0]["reason"] == "ResourceVersionTooLarge"
    assert list(events) == []


def test_expired_history_is_gone_for_lists_tokens_and_watches(cluster, namespace):
    with ExitStack() as stack:
        wire = Wire(cluster, namespace, stack)
        wire.put("a")
        old = {"resourceVersion": version(wire.put("b"))}
        token = {"continue": wire("GET", "configmaps", limit=1)["metadata"]["continue"]}
        cluster.expire()
        wire = Wire(cluster, namespace, stack)
        eventually(lambda: wire.code("GET", "configmaps", resourceVersion=0) == 200)
        assert wire.code("GET", "configmaps", **old, resourceVersionMatch="Exact") == 410
        assert wire.code("GET", "configmaps", **token) == 410
        (event,) = wire.watch("configmaps", **old)
        status = event["object"]
        assert (event["type"], status["code"], status["reason"]) == ("ERROR", 410, "Expired")
        events = wire.watch("configmaps", resourceVersion=version(wire("GET", "configmaps")))
        wire.put("c")
        assert take(events, 1) == ["ADDED c"]


def test_selectors_pick_by_label_and_by_field(wire):
    wire.put("a", {"app": "web"}, "Pod", spec={**POD_SPEC, "nodeName": "n"})
    wire.put("b", {"app": "db"}, "Pod", spec=POD_SPEC, status={"phase": "Running"})
    assert names(wire("GET", "pods", labelSelector="app notin (web)")) == ["b"]
    for selector, expected in {
        "metadata.name=a": ["a"],
        "spec.nodeName=": ["b"],
        "status.phase!=Running,spec.nodeName==n": ["a"],
        "spec.restartPolicy=Always": ["a", "b"],
    }.items():
        assert names(wire("GET", "pods", fieldSelector=selector)) == expected, selector
    everywhere = wire("GET", "/api/v1/pods", fieldSelector=f"metadata.namespace={wire.namespace}")
    assert names(everywhere) == ["a", "b"]


def test_only_metadata_is_sent_when_asked(wire):
    metadata = wire.put("a", data={"k": "v"})["metadata"]
    item = {"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": metadata}
    page = wire("GET", "configmaps", accept=PARTIAL.format("List"))
    assert (page["kind"], page["items"]) == ("PartialObjectMetadataList", [item])
    assert next(wire.watch("configmaps", accept=PARTIAL.format("")))["object"] == item


# Watches


def test_a_watch_opens_with_current_objects_or_with_the_changes_since_its_version(wire):
    start = version(wire.put("a"))
    wire.put("b")
    changed = wire.put("a", data={"k": "v"})
    fresh, resumed = wire.watch("configmaps"), wire.watch("configmaps", resourceVersion=start)
    assert sorted(take(fresh, 2)) == ["ADDED a", "ADDED b"]
    assert take(resumed, 1) == ["ADDED b"]
    assert next(resumed) == {"type": "MODIFIED", "object": changed}
    wire("DELETE", "configmaps/a")
    event = next(fresh)
    assert event == next(resumed)
    assert (event["type"], event["object"]["data"]) == ("DELETED", {"k": "v"})
    assert int(version(event["object"])) > int(version(changed))


def test_entering_and_leaving_a_selector_look_like_creation_and_deletion(wire):
    events = wire.watch("configmaps", labelSelector="on", resourceVersion=version(wire.put("a")))
    wire.put("a", {"on": "1"})
    left = wire.put("a", {"off": "1"})
    assert take(events, 1) == ["ADDED a"]
    event = next(events)
    assert (event["type"], version(event["object"])) == ("DELETED", version(left))
    assert event["object"]["metadata"]["labels"] == {"on": "1"}


def test_a_watch_ends_at_its_timeout_with_a_bookmark_if_asked(wire):
    options = {
        "labelSelector": "on",
        "resourceVersion": version(wire.put("a")),
        "timeoutSeconds": 3,
    }
    asked = wire.watch("configmaps", allowWatchBookmarks="true", **options)
    unasked = wire.watch("configmaps", **options)
    unseen = wire.put("b")
    *_, last = asked
    assert (last["type"], last["object"]["kind"]) == ("BOOKMARK", "ConfigMap")
    assert int(version(last["object"])) >= int(version(unseen))
    assert list(unasked) == []


# Writes


def test_creation_names_and_checks_an_object(wire):
    made = wire(
        "POST", "configmaps", {"metadata": {"generateName": "a-", "labels": {}}, "data": {}}
    )
    name = made["metadata"]["name"]
    assert (name[:2], len(name)) == ("a-", 7)
    assert made.keys() == {"kind", "apiVersion", "metadata"}
    assert made["metadata"].keys() - {"managedFields"} == {
        *("name", "generateName", "namespace", "uid", "resourceVersion", "creationTimestamp")
    }
    for code, metadata, rest in [
        (409, {"name": name}, {}),
        (422, {}, {}),
        (422, {"name": "Upper"}, {}),
        (422, {"name": "b", "labels": {"a": "b c"}}, {}),
        (400, {"name": "b", "labels": {"a": 1}}, {}),
        (400, {"name": "b", "namespace": "other"}, {}),
        (400, {"name": "b"}, {"kind": "Secret"}),
        (400, {"name": "b"}, {"data": {"a": 1}}),
        (500, {"name": "b", "resourceVersion": "1"}, {}),
    ]:
        assert wire.code("POST", "configmaps", {"metadata": metadata, **rest}) == code, metadata
    assert (
        wire.code("POST", "/api/v1/namespaces/absent/secrets", {"metadata": {"name": "b"}}) == 404
    )


def test_a_write_that_changes_nothing_keeps_the_version_and_sends_no_event(wire):
    stored = wire.put("a", data={"k": "v"})
    events = wire.watch("configmaps", resourceVersion=version(stored))
    assert wire.put("a", data={"k": "v"}) == stored
    assert wire("PATCH", "configmaps/a", {"data": {"k": "v", "absent": None}}) == stored
    wire.put("b")
    assert take(events, 1) == ["ADDED b"]


def test_a_stale_version_or_another_uid_stops_a_write(wire):
    stale = {"resourceVersion": version(wire.put("a"))}
    current = wire.put("a", data={"k": "v"})
    for code, method, body in [
        (409, "PUT", {"metadata": {"name": "a", **stale}}),
        (409, "PUT", {"metadata": {"name": "a", "uid": "other"}}),
        (400, "PUT", {"metadata": {"name": "b"}}),
        (409, "PATCH", {"metadata": stale}),
        (422, "PATCH", {"metadata": {"uid": "other"}}),
        (409, "DELETE", {"preconditions": stale}),
        (409, "DELETE", {"preconditions": {"uid": "other"}}),
    ]:
        assert wire.code(method, "configmaps/a", body) == code, (method, body)
    assert wire("GET", "configmaps/a") == current


def test_a_lease_is_created_by_an_update_but_never_overwritten_blindly(wire):
    path = f"/apis/coordination.k8s.io/v1/namespaces/{wire.namespace}/leases/a"
    assert wire.code("PUT", path, {"metadata": {"name": "a"}}) == 201
    assert wire.code("PUT", path, {"metadata": {"name": "a"}}) == 422
    lease = wire("GET", path)
    assert lease["spec"] == {}
    assert wire("DELETE", path)["status"] == "Success"
    assert wire.code("PUT", path, lease) == 409


def test_a_json_patch_applies_whole_or_not_at_all(wire):
    wire.put("a", data={"a": "1", "b": "2"}, meta={"finalizers": ["x.io/1", "x.io/2"]})
    operations = [
        {"op": "test", "path": "/metadata/finalizers/0", "value": "x.io/1"},
        {"op": "test", "path": "/metadata/labels", "value": None},
        {"op": "remove", "path": "/metadata/finalizers/0"},
        {"op": "add", "path": "/metadata/finalizers/-", "value": "x.io/3"},
        {"op": "add", "path": "/metadata/labels", "value": {}},
        {"op": "copy", "from": "/data/a", "path": "/metadata/labels/x.io~1a"},
        {"op": "move", "from": "/data/a", "path": "/data/c"},
        {"op": "replace", "path": "/data/b", "value": "3"},
    ]
    for bad in [
        {"op": "test", "path": "/data/b", "value": "2"},
        {"op": "remove", "path": "/data/a"},
        {"op": "add", "path": "/absent/a", "value": "1"},
        {"op": "add", "path": "/metadata/finalizers/9", "value": "x.io/9"},
    ]:
        assert wire.code("PATCH", "configmaps/a", [*operations, bad], JSON_PATCH) == 422, bad
    patched = wire("PATCH", "configmaps/a", operations, JSON_PATCH)
    assert patched["data"] == {"b": "3", "c": "1"}
    assert patched["metadata"]["labels"] == {"x.io/a": "1"}
    assert patched["metadata"]["finalizers"] == ["x.io/2", "x.io/3"]


def test_a_strategic_merge_adds_to_a_list_that_a_plain_merge_replaces(wire):
    def finalizers(letters, style):
        body = {"metadata": {"finalizers": [f"x.io/{letter}" for letter in letters]}}
        return "".join(
            f[-1] for f in wire("PATCH", "pods/a", body, style)["metadata"]["finalizers"]
        )

    containers = [{"name": "one", "image": "a"}, {"name": "two", "image": "a", "args": ["x"]}]
    wire.put("a", kind="Pod", spec={"containers": containers})
    assert finalizers("abc", STRATEGIC) == "abc"
    assert finalizers("d", STRATEGIC) == "dabc"
    assert finalizers("be", STRATEGIC) == "dabec"
    assert finalizers("", STRATEGIC) == "dabec"
    assert finalizers("c", MERGE) == "c"
    body = {"spec": {"containers": [{"name": "two", "image": "b"}]}}
    one, two = wire("PATCH", "pods/a", body, STRATEGIC)["spec"]["containers"]
    assert (one["image"], two["image"], two["args"]) == ("a", "b", ["x"])


def test_a_finalizer_holds_a_deleted_object_until_it_is_removed(wire):
    stored = wire.put("a", meta={"finalizers": ["x.io/1"]})
    events = wire.watch("configmaps", resourceVersion=version(stored))
    held = wire("DELETE", "configmaps/a")
    assert held["metadata"]["deletionTimestamp"]
    assert wire("DELETE", "configmaps/a") == held
    assert wire.code("PATCH", "configmaps/a", {"metadata": {"finalizers": ["x.io/2"]}}) == 422
    wire("PATCH", "configmaps/a", {"metadata": {"finalizers": []}})
    assert take(events, 1) == ["MODIFIED a"]
    event = next(events)
    assert (event["type"], event["object"]["metadata"]["finalizers"]) == ("DELETED", ["x.io/1"])
    assert wire.cluster.get("ConfigMap", f"{wire.namespace}/a") is None


def test_only_a_pod_on_a_node_waits_out_its_grace_period(wire):
    wire.put("free", kind="Pod", spec=POD_SPEC)
    stored = wire.put("bound", kind="Pod", spec={**POD_SPEC, "nodeName": "n"})
    events = wire.watch("pods", resourceVersion=version(stored))
    wire("DELETE", "pods")
    (left,) = wire.cluster.list("Pod", wire.namespace)
    assert (left["kind"], left["metadata"]["deletionGracePeriodSeconds"]) == ("Pod", 30)
    assert sorted(take(events, 3)) == ["DELETED free", "MODIFIED bound", "MODIFIED free"]
    wire.cluster.delete("Pod", f"{wire.namespace}/bound")
    assert take(events, 2) == ["MODIFIED bound", "DELETED bound"]


def test_a_secret_stores_its_string_data_encoded(wire):
    secret = wire.put("a", kind="Secret", stringData={"k": "v"})
    assert (secret["data"], secret["type"]) == ({"k": "dg=="}, "Opaque")
    assert "stringData" not in secret


@pytest.mark.parametrize("kind", ["Deployment", "Banjo"])
def test_generation_follows_the_spec_and_status_has_its_own_door(wire, kind):
    custom = kind == "Banjo"
    group = f"{wire.namespace}.example.com" if custom else "apps"
    if custom:
        wire.cluster.apply(definition(group))
    template = {"metadata": {"labels": {"a": "b"}}, "spec": POD_SPEC}
    spec = {"replicas": 1, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    path = f"/apis/{group}/v1/namespaces/{wire.namespace}/{kind.lower()}s"

    def state(obj):
        status = obj.get("status", {})
        return obj["metadata"]["generation"], obj["spec"]["replicas"], status.get("replicas")

    def both(replicas):
        return {"spec": {"replicas": replicas}, "status": {"replicas": replicas}}

    body = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "a"}, "spec": spec}
    assert state(wire("POST", path, {**body, "status": {"replicas": 9}})) == (1, 1, None)
    assert state(wire("PATCH", f"{path}/a/status", both(2))) == (1, 1, 2)
    assert state(wire("PATCH", f"{path}/a", both(3))) == (2, 3, 2)
    assert state(wire("PATCH", f"{path}/a", {"metadata": {"finalizers": ["x.io/1"]}})) == (2, 3, 2)
    assert state(wire("DELETE", f"{path}/a")) == (3, 3, 2)
    annotated = wire("PATCH", f"{path}/a", {"metadata": {"annotations": {"a": "b"}}})
    assert state(annotated) == (3 if custom else 4, 3, 2)


def test_a_custom_kind_follows_its_definition_from_start_to_end(wire):
    group = f"{wire.namespace}.example.com"
    path = f"/apis/{group}/v1/namespaces/{wire.namespace}/banjos"
    assert wire.code("GET", path) == 404
    properties = {"strings": {"type": "integer", "default": 5}, "maker": {"type": "string"}}
    spec = {"type": "object", "properties": properties}
    schema = {"type": "object", "properties": {"spec": spec, "notes": ANYTHING}}
    wire.cluster.apply(definition(group, schema))
    content = {"spec": {"maker": None, "typo": 1}, "notes": {"free": None}, "extra": 1}
    stored = wire.put("a", None, "Banjo", f"{group}/v1", **content)
    assert (stored["spec"], stored["notes"]) == ({"strings": 5}, {"free": None})
    assert "extra" not in stored
    assert wire("GET", path)["items"] == [stored]
    assert wire.code("PATCH", f"{path}/a", {}, STRATEGIC) == 415
    assert wire.code("PUT", f"{path}/a", {**stored, "metadata": {"name": "a"}}) == 422

    events = wire.watch(path, resourceVersion=version(stored))
    wire.cluster.apply(definition(group, schema, shortNames=["bj"]))
    assert list(events) == []

    eventually(lambda: wire.code("GET", path, resourceVersion=0) == 200)
    events = wire.watch(path, resourceVersion=version(wire("GET", path)))
    wire.cluster.delete("CustomResourceDefinition", f"banjos.{group}")
    assert [event["type"] for event in events] == ["DELETED"]
    eventually(lambda: wire.code("GET", path) == 404)


def test_discovery_describes_each_built_in_kind(wire):
    for kind in BUILT_IN:
        root = f"/{'apis' if kind.group else 'api'}/{kind.api_version}"
        resources = {each["name"]: each for each in wire("GET", root)["resources"]}
        found = resources[kind.plural]
        assert (found["kind"], found["namespaced"]) == (kind.name, kind.namespaced)
        assert tuple(found.get("shortNames", ())) == kind.short_names
        assert (f"{kind.plural}/status" in resources) == (kind.status is not None)
        fields = ["metadata.name", *(kind.fields if wire.is_recent() else ())]
        selector = ",".join(f"{field}=x" for field in fields)
        assert wire("GET", f"{root}/{kind.plural}", fieldSelector=selector)["items"] == []
    assert wire("GET", f"/api/v1/namespaces/{wire.namespace}/status")["status"]["phase"] == "Active"


# Clients


@pytest.mark.client
def test_the_generated_client_writes_and_watches(cluster, namespace):
    path = cluster.kubeconfig(namespace=namespace)
    assert config.list_kube_config_contexts(path)[1]["context"]["namespace"] == namespace
    api = config.new_client_from_config(path)
    assert api.configuration.host == cluster.url
    assert client.VersionApi(api).get_code().major == "1"
    v1 = client.CoreV1Api(api)
    pod = v1.create_namespaced_pod(namespace, {"metadata": {"name": "a"}, "spec": POD_SPEC})
    pod.status.phase = "Running"
    v1.replace_namespaced_pod_status("a", namespace, pod)
    v1.patch_namespaced_pod("a", namespace, {"metadata": {"labels": {"app": "web"}}})
    with closing(watch.Watch().stream(v1.list_namespaced_pod, namespace)) as events:
        # An older server may open with the state from before the patch.
        pod = next(event["object"] for event in events if event["object"].metadata.labels)
    assert (pod.status.phase, pod.metadata.labels) == ("Running", {"app": "web"})
    assert v1.delete_namespaced_pod("a", namespace).metadata.name == "a"
    with pytest.raises(client.ApiException) as refusal:
        v1.read_namespaced_pod("a", namespace)
    assert refusal.value.status == 404


@pytest.mark.client
def test_the_dynamic_and_custom_object_clients_find_a_new_kind(cluster, namespace, tmp_path):
    group = f"{namespace}.example.com"
    cluster.apply(definition(group, shortNames=["bj"]))
    api = dynamic.DynamicClient(cluster.client(), cache_file=str(tmp_path / "discovery"))
    banjos = api.resources.get(api_version=f"{group}/v1", kind="Banjo")
    assert banjos.short_names == ["bj"]
    body = {"apiVersion": f"{group}/v1", "kind": "Banjo", "metadata": {"name": "a"}}
    banjos.create(body, namespace=namespace)
    custom = client.CustomObjectsApi(cluster.client())
    custom.patch_namespaced_custom_object(group, "v1", namespace, "banjos", "a", {"spec": {"n": 1}})
    with closing(api.watch(banjos, namespace=namespace)) as events:
        # An older server may open with the state from before the patch.
        assert next(event["object"].spec for event in events if event["object"].spec).n == 1


@pytest.mark.client
@pytest.mark.parametrize("package", ["kubernetes_asyncio", "kubernetes.aio"])
def test_an_asyncio_client_writes_and_watches(cluster, namespace, package):
    aio_watch = pytest.importorskip(f"{package}.watch")
    aio = importlib.import_module(f"{package}.client")

    async def first_event():
        async with aio.ApiClient(cluster.configure(aio.Configuration())) as api:
            v1 = aio.CoreV1Api(api)
            await v1.create_namespaced_config_map(namespace, {"metadata": {"name": "a"}})
            async with aio_watch.Watch() as watcher:
                return await anext(watcher.stream(v1.list_namespaced_config_map, namespace))

    event = asyncio.run(first_event())
    assert (event["type"], event["raw_object"]["metadata"]["name"]) == ("ADDED", "a")


# What only the fake does


def test_manifests_may_come_before_their_namespace_and_definition():
    metadata = {"name": "a", "namespace": "shop"}
    banjo = {
        "apiVersion": "example.com/v1",
        "kind": "Banjo",
        "metadata": metadata,
        "status": {"n": 1},
    }
    shop = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
    with FakeCluster(banjo, shop, definition("example.com")) as cluster:
        cluster.get("Banjo", "shop/a")["status"]["n"] = 2
        assert cluster.get("Banjo", "shop/a")["status"] == {"n": 1}
        assert cluster.requests == []


def test_a_namespace_goes_once_its_objects_have(fake, fake_wire, namespace):
    fake_wire.namespace = namespace
    fake_wire.put("free")
    fake_wire.put("held", meta={"finalizers": ["x.io/1"]})
    fake.delete("Namespace", namespace)
    assert fake.get("Namespace", namespace)["status"]["phase"] == "Terminating"
    assert names(fake_wire("GET", "configmaps")) == ["held"]
    assert fake_wire.code("POST", "configmaps", {"metadata": {"name": "late"}}) == 403
    fake_wire("PATCH", "configmaps/held", {"metadata": {"finalizers": None}})
    assert fake.get("Namespace", namespace) is None


def test_what_is_not_modelled_is_refused_by_name(fake, fake_wire):
    stored = fake_wire.put("a", kind="Pod", spec={**POD_SPEC, "tolerations": [{"key": "a"}]})
    for what, arguments, options in [
        ("pods/log", ("GET", "pods/a/log"), {}),
        ("limitranges", ("GET", "limitranges"), {}),
        ("Table", ("GET", "pods"), {"accept": "application/json;as=Table;g=meta.k8s.io;v=v1"}),
        ("dry runs", ("DELETE", "pods/a"), {"dryRun": "All"}),
        ("garbage collection", ("DELETE", "pods/a", {"propagationPolicy": "Foreground"}), {}),
        ("server-side apply", ("PATCH", "pods/b", {}, "application/apply-patch+yaml"), {}),
        ("tolerations", ("PATCH", "pods/a", {"spec": {"tolerations": []}}, STRATEGIC), {}),
        ("$patch", ("PATCH", "pods/a", {"spec": {"$patch": "replace"}}, STRATEGIC), {}),
    ]:
        status = json.load(fake_wire.open(*arguments, **options))
        assert status["code"] == 400, what
        assert "does not model" in status["message"] and what in status["message"]
    assert fake.get("Pod", "default/a") == stored
    with pytest.raises(StatusError, match="no kind 'Tuba'"):
        fake.get("Tuba", "a")


def test_end_watches_closes_cleanly_and_drop_does_not(fake, fake_wire):
    ended = fake_wire.watch("configmaps", labelSelector="on", allowWatchBookmarks="true")
    unseen = fake_wire.put("a")
    fake.end_watches()
    assert [(e["type"], version(e["object"])) for e in ended] == [("BOOKMARK", version(unseen))]
    dropped = fake_wire.watch("secrets")
    fake.drop()
    with pytest.raises(ConnectionResetError):
        next(dropped)
    assert [(r.path.rpartition("/")[2], r.is_watch) for r in fake.requests] == [
        ("configmaps", True),
        ("secrets", True),
    ]


def test_refuse_keeps_clients_out_while_the_test_writes(fake, fake_wire):
    with fake.refuse():
        fake_wire.put("a")
        with pytest.raises(ConnectionRefusedError):
            fake_wire.watch("configmaps")
    assert take(fake_wire.watch("configmaps"), 1) == ["ADDED a"]


def test_a_frozen_watch_stays_silent_but_other_connections_are_released(fake, fake_wire):
    fake_wire("GET", "configmaps")
    with socket.create_connection(("127.0.0.1", fake.port)) as frozen:
        frozen.sendall(b"GET /api/v1/configmaps?watch=1 HTTP/1.1\r\n\r\n")
        assert frozen.recv(1000).startswith(b"HTTP/1.1 200")
        with fake.freeze():
            fake_wire.put("a")
        fake.end_watches()
        assert take(fake_wire.watch("configmaps"), 1) == ["ADDED a"]
        frozen.setblocking(False)
        with pytest.raises(BlockingIOError):
            frozen.recv(1)
    with pytest.raises(ConnectionError):
        fake_wire("GET", "configmaps")


def test_fail_ends_watches_and_answers_with_the_error(fake, fake_wire):
    events = fake_wire.watch("configmaps")
    with fake.fail(429, retry_after=2):
        assert list(events) == []
        response = fake_wire.open("GET", "configmaps")
        assert (response.status, response.headers["Retry-After"]) == (429, "2")
        assert json.load(response)["details"] == {"retryAfterSeconds": 2}
    assert fake_wire.code("GET", "configmaps") == 200


def test_a_stopped_cluster_leaves_no_thread_or_socket():
    def held():
        return set(threading.enumerate()), set(psutil.Process().net_connections("all"))

    threads, sockets = held()
    with ExitStack() as stack, FakeCluster() as cluster:
        Wire(cluster, "default", stack).watch("pods")
    threads_after, sockets_after = held()
    assert threads_after <= threads
    assert {each.fd for each in sockets_after} <= {each.fd for each in sockets}
    with pytest.raises(RuntimeError, match="has stopped"):
        cluster.list("Pod")
