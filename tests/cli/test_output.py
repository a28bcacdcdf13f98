"""Rows, JSON lines, colour and escaping."""

import json
import re
import ssl
from datetime import datetime, timezone
from urllib.request import Request, urlopen

import pytest

from resilient_watch.cli._columns import age
from resilient_watch.testing import _fake, _http
from tests.cli.command import definition, manifest

HOSTILE = "a\x1b[2J\x07\x7f\x85\x9b31m\u202e\r\n\tz"


@pytest.fixture
def watch(fake, start):
    return lambda *argv, **options: start(*argv, "--kubeconfig", fake.kubeconfig(), **options)


def starts(line):
    return [found.end() for found in re.finditer(" {3,}", line)]


def test_rows_line_up_under_their_headings(fake, watch):
    fake.apply(manifest("ConfigMap", "a"))
    fake.apply(manifest("ConfigMap", "a-name-that-is-much-longer-than-the-first", "kube-system"))
    command = watch("cm", "-A").synced()
    fake.apply(manifest("ConfigMap", "a", data={"k": "v"}))

    heading, *rows = command.lines(4)
    assert heading.split() == ["TIME", "EVENT", "NAMESPACE", "NAME", "DATA", "AGE"]
    assert [starts(row) for row in rows] == [starts(heading)] * 3


def container(name, ready=False, restarts=0, **state):
    fields = {"name": name, "image": "i", "imageID": "", "started": ready}
    return {**fields, "ready": ready, "restartCount": restarts, "state": state}


def test_a_pod_reads_as_in_the_servers_own_table(real, namespace, start):
    up, done = {"running": {}}, {"terminated": {"exitCode": 0, "reason": "Completed"}}
    crashing = {"waiting": {"reason": "CrashLoopBackOff"}}
    initialized = [container("init", **done)]
    cases = {
        "new": ("Pending", [], []),
        "initializing": ("Pending", [container("init", **up)], []),
        "stuck": ("Pending", [container("init", restarts=4, **crashing)], []),
        "ready": ("Running", initialized, [container(n, True, 1, **up) for n in "ab"]),
        "half": ("Running", initialized, [container("a", True, **up), container("b", **crashing)]),
        "killed": ("Running", initialized, [container("a", terminated={"exitCode": 137})]),
        "done": ("Succeeded", initialized, [container(n, **done) for n in "ab"]),
        "leaving": ("Running", initialized, [container(n, True, **up) for n in "ab"]),
    }
    for name, (phase, first, main) in cases.items():
        spec = {"containers": [{"name": n, "image": "i"} for n in "ab"]}
        spec["initContainers"] = [{"name": "init", "image": "i"}]
        status = {"phase": phase, "initContainerStatuses": first, "containerStatuses": main}
        held = {"finalizers": ["cli.test/hold"]}
        real.apply(manifest("Pod", name, namespace, metadata=held, spec=spec, status=status))
    real.delete("Pod", f"{namespace}/leaving")

    headers = {"Authorization": f"Bearer {real.token}"}
    headers["Accept"] = "application/json;as=Table;g=meta.k8s.io;v=v1"
    request = Request(f"{real.url}/api/v1/namespaces/{namespace}/pods", headers=headers)
    with urlopen(request, context=ssl.create_default_context(cafile=real.ca_file)) as response:
        expected = [list(map(str, row["cells"][:4])) for row in json.load(response)["rows"]]
    command = start("pods", "-n", namespace, "--kubeconfig", real.kubeconfig())
    assert [row[1:5] for row in command.rows(len(cases))] == expected


@pytest.mark.parametrize(
    ("kind", "api_version", "fields", "cells"),
    [
        (
            "Deployment",
            "apps/v1",
            {"spec": {"replicas": 3}, "status": {"readyReplicas": 2, "availableReplicas": 1}},
            ["2/3", "1"],
        ),
        (
            "DaemonSet",
            "apps/v1",
            {"status": {"numberReady": 4, "desiredNumberScheduled": 5}},
            ["4/5", "0"],
        ),
        (
            "Node",
            "v1",
            {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
            ["NotReady"],
        ),
        (
            "Job",
            "batch/v1",
            {"status": {"conditions": [{"type": "Complete", "status": "True"}]}},
            ["Complete"],
        ),
        (
            "Event",
            "v1",
            {"reason": "Pulled", "message": "ok", "involvedObject": {"kind": "Pod", "name": "p"}},
            ["-", "Pulled", "pod/p: ok"],
        ),
        ("Pod", "v1", {"spec": {"containers": "not a list"}}, ["?", "?", "?"]),
        ("Lute", "cli.test/v2", {"status": {"phase": "Tuned"}}, ["Tuned"]),
        ("Lute", "cli.test/v2", {"status": {"phase": 1, "conditions": [[], {"type": []}]}}, ["-"]),
        ("Lute", "cli.test/v2", {"status": "fine"}, ["-"]),
    ],
)
def test_each_kind_has_its_summary(fake, watch, kind, api_version, fields, cells):
    fake.apply(definition("cli.test", "Lute"))
    fake.apply(manifest(kind, "a", api_version=api_version, **fields))
    assert watch(kind).rows(1)[0][: 2 + len(cells)] == ["ADDED", "a", *cells]


def test_an_age_is_in_the_largest_unit_that_it_has_two_of():
    created = datetime.fromtimestamp(1e9, timezone.utc)
    ages = [age(created, 1e9 + seconds) for seconds in (-5, 119, 120, 7200, 3 * 86400)]
    assert ages == ["0s", "119s", "2m", "2h", "3d"]


@pytest.mark.client
def test_json_lines_hold_each_object_whole(cluster, namespace, start):
    listed = cluster.apply(manifest("Secret", "a", namespace, data={"k": "djE="}))
    argv = ("secrets", "-n", namespace, "-o", "json", "--kubeconfig", cluster.kubeconfig())
    command = start(*argv, terminal=True).synced()
    live = cluster.apply(manifest("Secret", "a", namespace, data={"k": "djI="}))
    assert command.events(2) == [
        {"type": "ADDED", "object": listed},
        {"type": "MODIFIED", "object": live},
    ]


def test_json_escapes_control_characters_and_keeps_their_values(real, namespace, start):
    values = {"a": HOSTILE + "é日本\U000e0001", "b": "only \x7f"}
    for name, value in values.items():
        real.apply(manifest("ConfigMap", name, namespace, data={"k": value}))
    argv = ("cm", "-n", namespace, "-o", "json", "--kubeconfig", real.kubeconfig())
    command = start(*argv, encoding="ascii")
    assert [event["object"]["data"]["k"] for event in command.events(2)] == [*values.values()]
    assert all(line.isprintable() for line in command.out.lines)
    assert "é日本" in command.out.text


def test_json_that_a_server_indented_is_still_one_line(fake, watch, monkeypatch):
    stored = fake.apply(manifest("ConfigMap", "a", data={"k": "two\nlines"}))
    monkeypatch.setattr(_http, "encode", lambda body: json.dumps(body, indent="\t").encode())
    assert watch("cm", "-o", "json").events(1) == [{"type": "ADDED", "object": stored}]


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_rows_and_diffs_escape_control_characters(fake, watch, encoding):
    fake.apply(definition("cli.test", "Lute"))
    lute = manifest("Lute", "a", api_version="cli.test/v2", spec={"text": "1\n2\n3"})
    fake.apply(lute)
    plain, diff = (watch("lutes", *flag, encoding=encoding).synced() for flag in ([], ["--diff"]))
    odd = HOSTILE + "é\ud800"
    fake.apply({**lute, "spec": {"text": f"1\n2\n3{odd}", odd: 1}, "status": {"phase": odd}})

    for lines in (plain.lines(3), diff.lines(9)):
        assert all(line.isprintable() for line in lines)
        assert r"a\x1b[2J\x07\x7f\x85\x9b31m\u202e\r\n\tz" in lines[2]


def test_an_error_from_the_server_is_escaped(fake, failure, monkeypatch):
    monkeypatch.setattr(_fake, "answer", lambda *_: (403, {"message": HOSTILE}))
    line = failure("po", "--kubeconfig", fake.kubeconfig())
    assert line.isprintable() and r"403 Forbidden: a\x1b[2J" in line


@pytest.mark.parametrize(
    ("terminal", "environment", "coloured"),
    [
        (True, {}, True),
        (True, {"NO_COLOR": ""}, True),
        (True, {"NO_COLOR": "1"}, False),
        (True, {"TERM": "dumb"}, False),
        (False, {}, False),
    ],
)
def test_colour_is_for_terminals_that_want_it(
    fake, watch, monkeypatch, terminal, environment, coloured
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    fake.apply(manifest("ConfigMap", "a"))
    command = watch("cm", terminal=terminal).synced()
    command.lines(2)
    for stream in (command.out, command.err):
        assert bool(re.search(r"\x1b\[\d+m", stream.text)) == coloured
