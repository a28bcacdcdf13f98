import json
import socket
import threading
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import psutil
import pytest

from resilient_watch.testing import FakeCluster, StatusError
from tests.fake_cluster.wire import POD_SPEC, STRATEGIC, Wire, definition, names, take, version


def test_manifests_may_come_before_their_namespace_and_definition():
    metadata = {"name": "a", "namespace": "shop"}
    widget = {
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "metadata": metadata,
        "status": {"n": 1},
    }
    shop = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}
    with FakeCluster(widget, shop, definition("example.com")) as cluster:
        cluster.get("Widget", "shop/a")["status"]["n"] = 2
        assert cluster.get("Widget", "shop/a")["status"] == {"n": 1}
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
        frozen.sendall(b"GET /api/v1/configmaps?watch=1 HTTP/1.1\r\nHost: fake\r\n\r\n")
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


@pytest.mark.parametrize("code", [499, 520, 599])
def test_fail_takes_the_codes_that_proxies_make_up(fake, fake_wire, code):
    with fake.fail(code):
        response = fake_wire.open("GET", "configmaps")
        assert response.status == json.load(response)["code"] == code


def test_a_body_may_come_in_chunks_and_a_connection_may_ask_to_be_closed(fake):
    url = f"{fake.url}/api/v1/namespaces/default/configmaps"
    with urlopen(url, iter([b'{"metadata":', b'{"name":"a"}}'])) as response:
        assert (response.status, response.headers["Connection"]) == (201, "close")
    with pytest.raises(HTTPError, match="405"):
        urlopen(Request(url, method="HEAD"))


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
