import base64
import json
import re

import pytest

from resilient_watch.cli._diff import describe
from tests.cli.command import manifest

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
WEB, LOG = {"name": "web", "image": "v1"}, {"name": "log"}


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 2}}, ["~ a.b: 1 -> 2"]),
        ({"a": 1}, {"b": {"c": None}}, ["- a: 1", "+ b.c: null"]),
        ({}, {"a": {}, "b": []}, ["+ a: {}", "+ b: []"]),
        ({"a": "1"}, {"a": {"b": 1}}, ['~ a: "1" -> {"b": 1}']),
        ({"a": ["x"]}, {"a": ["x", "y"]}, ['~ a: ["x"] -> ["x", "y"]']),
        ({"a": {"b.c/d": 1}}, {"a": {}}, ['- a["b.c/d"]: 1']),
        (
            {"c": [WEB]},
            {"c": [LOG, {**WEB, "image": "v2"}]},
            ['~ c[web].image: "v1" -> "v2"', '+ c[log].name: "log"'],
        ),
        ({"c": [WEB, LOG]}, {"c": [LOG, WEB]}, ['~ c: ["web", "log"] -> ["log", "web"]']),
        ({"c": [LOG, LOG]}, {"c": [LOG, {"name": "x"}]}, ['~ c[1].name: "log" -> "x"']),
        ({"f": "a\nb\nc"}, {"f": "a\n--\nc"}, ["~ f:", "    - b", "    + --"]),
    ],
)
def test_each_changed_field_is_named_by_its_path(old, new, lines):
    assert describe(old, new) == lines


def test_a_long_value_is_cut_around_its_first_difference():
    (line,) = describe(*({"a": "x" * 5000 + word + "y" * 5000} for word in ("old", "new")))
    assert "xxoldyy" in line and "xxnewyy" in line and len(line) < 250


def test_bookkeeping_is_left_out(real, namespace, start):
    def lease(holder):
        applied = {"annotations": {LAST_APPLIED: holder}}
        spec = {"holderIdentity": holder}
        return manifest("Lease", "a", namespace, "coordination.k8s.io/v1", applied, spec=spec)

    real.apply(lease("one"))
    command = start("leases", "-n", namespace, "--diff", "--kubeconfig", real.kubeconfig()).synced()
    changed = lease("two")
    changed["spec"]["leaseTransitions"] = 1  # A new field changes managedFields too.
    real.apply(changed)
    real.delete("Lease", f"{namespace}/a")

    *details, deletion = command.lines(6)[3:]
    assert details == [
        '    ~ spec.holderIdentity: "one" -> "two"',
        "    + spec.leaseTransitions: 1",
    ]
    assert "DELETED" in deletion


def test_a_change_during_an_outage_is_compared_with_the_last_state_shown(fake, start):
    fake.apply(manifest("ConfigMap", "a", data={"k": "1"}))
    fake.apply(manifest("ConfigMap", "a", "kube-public", data={"k": "other"}))
    command = start("cm", "-A", "--diff", "--kubeconfig", fake.kubeconfig()).synced()
    with fake.refuse():
        for value in "23":
            fake.apply(manifest("ConfigMap", "a", data={"k": value}))
        fake.expire()
    assert command.lines(5)[4] == '    ~ data.k: "1" -> "3"'


def test_a_secrets_values_are_never_printed(cluster, namespace, start):
    def secret(label, **values):
        data = {key: base64.b64encode(value.encode()).decode() for key, value in values.items()}
        copies = dict.fromkeys((LAST_APPLIED, "tool.test/copy"), json.dumps([values, data]))
        metadata = {"labels": {"step": label}, "annotations": copies if values else {}}
        return manifest("Secret", "a", namespace, metadata=metadata, data=data)

    cluster.apply(secret("1"))
    argv = ("secret", "-n", namespace, "--diff", "--kubeconfig", cluster.kubeconfig())
    command = start(*argv).synced()
    cluster.apply(secret("2", key="hunter2"))
    cluster.apply(secret("2", key="hunter\n3\n4"))
    cluster.apply(secret("2"))

    details = [line.strip() for line in command.lines(12) if line.startswith(" ")]
    hidden = [
        f"{sign} {path}: (hidden)"
        for sign in "+~-"
        for path in ("data.key", 'metadata.annotations["tool.test/copy"]')
    ]
    assert sorted(details) == sorted([*hidden, '~ metadata.labels.step: "1" -> "2"'])
    assert not re.search("hunter|aHVudGVy", command.out.text + command.err.text)
