import pytest

from resilient_watch.testing._kinds import BUILT_IN
from tests.fake_cluster.wire import (
    ANYTHING,
    JSON_PATCH,
    MERGE,
    POD_SPEC,
    STRATEGIC,
    definition,
    take,
    version,
)
from tests.support.waiting import eventually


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
        {"op": "replace", "path": "/metadata/annotations", "value": {"was": "missing"}},
    ]
    for bad in [
        {"op": "test", "path": "/data/b", "value": "2"},
        {"op": "remove", "path": "/data/a"},
        {"op": "test", "path": "/data/absent", "value": "2"},
        {"op": "add", "path": "/absent/a", "value": "1"},
        {"op": "add", "path": "/metadata/finalizers/9", "value": "x.io/9"},
    ]:
        assert wire.code("PATCH", "configmaps/a", [*operations, bad], JSON_PATCH) == 422, bad
    patched = wire("PATCH", "configmaps/a", operations, JSON_PATCH)
    assert patched["data"] == {"b": "3", "c": "1"}
    assert patched["metadata"]["labels"] == {"x.io/a": "1"}
    assert patched["metadata"]["annotations"] == {"was": "missing"}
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


@pytest.mark.parametrize("kind", ["Deployment", "Widget"])
def test_generation_follows_the_spec_and_status_has_its_own_door(wire, kind):
    custom = kind == "Widget"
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
    path = f"/apis/{group}/v1/namespaces/{wire.namespace}/widgets"
    assert wire.code("GET", path) == 404
    properties = {"strings": {"type": "integer", "default": 5}, "maker": {"type": "string"}}
    spec = {"type": "object", "properties": properties}
    schema = {"type": "object", "properties": {"spec": spec, "notes": ANYTHING}}
    wire.cluster.apply(definition(group, schema))
    content = {"spec": {"maker": None, "typo": 1}, "notes": {"free": None}, "extra": 1}
    stored = wire.put("a", None, "Widget", f"{group}/v1", **content)
    assert (stored["spec"], stored["notes"]) == ({"strings": 5}, {"free": None})
    assert "extra" not in stored
    assert wire("GET", path)["items"] == [stored]
    assert wire.code("PATCH", f"{path}/a", {}, STRATEGIC) == 415
    assert wire.code("PUT", f"{path}/a", {**stored, "metadata": {"name": "a"}}) == 422

    events = wire.watch(path, resourceVersion=version(stored))
    wire.cluster.apply(definition(group, schema, shortNames=["wd"]))
    assert list(events) == []

    eventually(lambda: wire.code("GET", path, resourceVersion=0) == 200)
    events = wire.watch(path, resourceVersion=version(wire("GET", path)))
    wire.cluster.delete("CustomResourceDefinition", f"widgets.{group}")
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
