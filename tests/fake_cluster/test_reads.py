import json
from contextlib import ExitStack

from tests.fake_cluster.wire import PARTIAL, POD_SPEC, Wire, names, take, version
from tests.support.waiting import eventually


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
