"""What is watched, and what is said about the connection."""

import threading

import pytest

from resilient_watch.cli import _progress
from resilient_watch.testing import _fake
from tests.cli.command import definition, manifest
from tests.support.relay import Relay

CONFIG_MAPS = {"apiGroups": [""], "resources": ["configmaps"]}


def names(command, count):
    return [event["object"]["metadata"]["name"] for event in command.events(count)]


@pytest.mark.client
def test_every_change_in_the_contexts_namespace_is_a_row(cluster, namespace, start):
    cluster.apply(manifest("ConfigMap", "a", namespace))
    command = start("cm", "--kubeconfig", cluster.kubeconfig(namespace=namespace)).synced()
    cluster.apply(manifest("ConfigMap", "a", namespace, data={"k": "v"}))
    cluster.delete("ConfigMap", f"{namespace}/a")

    rows = [row[:3] for row in command.rows(3)]
    assert rows == [["ADDED", "a", "0"], ["MODIFIED", "a", "1"], ["DELETED", "a", "1"]]
    assert command.err.lines == [f"Watching configmaps in namespace {namespace}: 1 now."]


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        ("cm", ["a", "b"]),
        ("-n kube-public cm", ["c"]),
        ("cm -nkube-public -w", ["c"]),
        ("cm --namespace=kube-public", ["c"]),
        ("cm -A -n kube-public", ["a", "b", "c"]),
        ("cm -A -l app=shop", ["b", "c"]),
        ("cm --field-selector metadata.name!=a", ["b"]),
        ("cm/b", ["b"]),
        ("cm -n default b", ["b"]),
        ("ns/kube-system -n ignored", ["kube-system"]),
    ],
)
def test_objects_are_picked_as_kubectl_picks_them(fake, start, argv, expected):
    shop = {"labels": {"app": "shop"}}
    fake.apply(manifest("ConfigMap", "a"))
    fake.apply(manifest("ConfigMap", "b", metadata=shop))
    fake.apply(manifest("ConfigMap", "c", "kube-public", metadata=shop))
    command = start(*argv.split(), "-ojson", "--kubeconfig", fake.kubeconfig())
    command.says(f": {len(expected)} now.")
    assert names(command, len(expected)) == expected


def test_a_name_cannot_change_the_selector_and_need_not_exist_yet(real, namespace, start):
    argv = ("role", "a,b=c", "-n", namespace, "-o", "json", "--kubeconfig", real.kubeconfig())
    command = start(*argv).says(": 0 now.")
    for name in ("a", "a,b=c"):
        real.apply(manifest("Role", name, namespace, "rbac.authorization.k8s.io/v1"))
    assert names(command, 1) == ["a,b=c"]


def test_resource_names_resolve_as_in_kubectl(cluster, namespace, start):
    cluster.apply(definition("names.cli.test", "Banjo", ["bjo"]))
    cluster.apply(manifest("Banjo", "a", namespace, "names.cli.test/v2"))
    options = ("-n", namespace, "-o", "json", "--kubeconfig", cluster.kubeconfig())
    for typed, resource in {
        "po": "pods",
        "Pod": "pods",
        "pods.v1.": "pods",
        "events": "events",
        "Deployment": "deployments.apps",
        "deploy.apps": "deployments.apps",
        "deployments.v1.apps": "deployments.apps",
        "lease.coordination": "leases.coordination.k8s.io",
    }.items():
        start(typed, *options).says(f"Watching {resource} in")
    for typed, version in {
        "bjo": "v2",
        "banjos.names.cli.test": "v2",
        "Banjo.v1.names.cli.test": "v1",
    }.items():
        (event,) = start(typed, *options).events(1)
        assert event["object"]["apiVersion"] == f"names.cli.test/{version}"


@pytest.mark.parametrize(
    ("typed", "asked"), [("po", ["/api/v1"]), ("jobs.batch", ["/apis", "/apis/batch/v1"])]
)
def test_discovery_asks_only_for_the_group_that_it_needs(fake, start, typed, asked):
    start(typed, "--kubeconfig", fake.kubeconfig()).synced()
    assert [each.path for each in fake.requests if "/namespaces/" not in each.path] == asked


def test_one_broken_group_does_not_hide_the_others(fake, start, failure, monkeypatch):
    def answer(store, request, answer=_fake.answer):
        if request.path == "/apis/apps/v1":
            raise _fake.StatusError(503, "no endpoints")
        return answer(store, request)

    monkeypatch.setattr(_fake, "answer", answer)
    monkeypatch.setenv("KUBECONFIG", fake.kubeconfig())
    start("cronjobs").says("Watching cronjobs.batch")
    assert failure("deploy").endswith("'deploy', unless in apps/v1, which did not answer")


@pytest.mark.client
def test_an_outage_goes_to_stderr_and_the_deletion_in_it_to_stdout(fake, start):
    fake.apply(manifest("ConfigMap", "a"))
    command = start("cm", "--kubeconfig", fake.kubeconfig()).synced()
    with fake.refuse():
        command.says("Disconnected, and retrying: ")
        fake.delete("ConfigMap", "a")
        fake.expire()

    deletion = command.rows(2)[1]
    assert (deletion[:2], deletion[-1]) == (["DELETED", "a"], "(inferred)")
    fake.apply(manifest("ConfigMap", "b"))  # It proves that the new watch works.
    command.says("History was lost").says("Reconnected.")
    assert len(command.err.lines) == 4


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_listing_shows_progress(fake, start, monkeypatch, terminal):
    for number in range(1001):
        fake.apply(manifest("ConfigMap", f"c{number}"))
    last_page = threading.Event()

    def answer(store, request, answer=_fake.answer):
        if sum("continue" in each.query for each in fake.requests) == 2:
            last_page.wait(30)
        return answer(store, request)

    monkeypatch.setattr(_fake, "answer", answer)
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(_progress, "_LOG_SECONDS", 0.01)
    command = start("cm", "--kubeconfig", fake.kubeconfig(), terminal=terminal)
    command.says("Listing configmaps in namespace default: 500 so far")
    last_page.set()

    assert len(command.says("1,001 now").rows(1001)) == 1001
    assert ("\r\x1b[K" in command.err.text) == terminal


def test_a_role_that_may_not_list_gets_its_rows_without_a_bookmark(real, namespace, start):
    real.apply(manifest("ConfigMap", "a", namespace))
    token = real.user([{**CONFIG_MAPS, "verbs": ["watch"]}], namespace)
    command = start("cm", "--kubeconfig", real.kubeconfig(token, namespace=namespace))
    assert command.rows(1)[0][:2] == ["ADDED", "a"]
    assert "Watching" not in command.err.text


@pytest.mark.client
def test_a_permanent_error_is_one_line_in_the_servers_words(real, namespace, failure):
    forbidden = failure("po", "-n", namespace, "--kubeconfig", real.kubeconfig(real.user([])))
    assert f"cannot watch pods in namespace {namespace}: 403 Forbidden: pods is forb" in forbidden
    assert "401 Unauthorized" in failure("po", "--kubeconfig", real.kubeconfig("wrong"))
    admin = ("--kubeconfig", real.kubeconfig())
    assert "field label not supported: x" in failure("po", "--field-selector", "x=y", *admin)
    assert failure("deploymnts", *admin).endswith("'deploymnts'; did you mean deployments.apps?")
    assert failure("bindings", *admin).endswith("does not let bindings be watched")
    assert "'../x' is no namespace" in failure("po", "-n", "../x", *admin)


@pytest.mark.client
def test_a_server_that_is_down_at_the_start_is_one_line(fake, failure):
    with Relay(fake.port) as relay, relay.refuse():
        line = failure("po", "--kubeconfig", fake.kubeconfig(port=relay.port))
    assert line.endswith(f"cannot use the server http://127.0.0.1:{relay.port}: Connection refused")


def test_a_server_of_another_sort_is_one_line(fake, failure, monkeypatch):
    monkeypatch.setattr(_fake, "answer", lambda *_: (200, {"hello": "world"}))
    assert "did not answer as a Kubernetes" in failure("po", "--kubeconfig", fake.kubeconfig())


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        ("", "name a resource"),
        ("get pods", "leave out 'get'"),
        ("pods,svc", "one type of resource"),
        ("pod/a b", "name one object"),
        ("pod/", "name one object"),
        ("pods -o yaml", "invalid choice: 'yaml'"),
        ("pods -o json --diff", "do not combine"),
        ("pods --demo", "takes no other argument"),
        ("pods --all", "unrecognized arguments: --all"),
    ],
)
def test_wrong_arguments_are_one_line(failure, argv, cause):
    assert cause in failure(*argv.split(), status=2)
