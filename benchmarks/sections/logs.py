"""Following a pod log, through the real API server, from a stand-in kubelet."""

import random
from contextlib import closing

from ..bench import Subject
from ..objects import WORDS, digest, timestamp
from ..report import Row
from ..streams import STOCK
from ..subject import Load, Tally, checksum


def run(bench):
    from tests.support.kubelet import Kubelet

    subjects = {"ours": Subject(follow), STOCK: Subject(follow, stock=True)}
    bench.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "logs"}})
    for label, options, count in (
        ("Sent in blocks", {}, bench.size(200_000, 50_000)),
        ("Flushed line by line", {"batch": 0}, bench.size(20_000, 5000)),
    ):
        with Kubelet(bench.cluster, **options) as node:
            loads = [_log(node, 100), _log(node, count)]
            results = bench.measure(subjects, loads.copy)
        mine, theirs = (results[each]["log"] for each in subjects)
        label = f"{label} ({count:,})"
        yield Row(label, 1e6 / mine["wall"], "lines/s", STOCK, 1e6 / theirs["wall"])
        yield Row(f"{label}: CPU per line", mine["cpu"], "µs", STOCK, theirs["cpu"])


def _log(node, count):
    rng, name = random.Random(count), f"{node.name}-{count}"
    lines = [
        f"{timestamp(1_750_000_000 + number)} INFO GET /{rng.choice(WORDS)}/{rng.randrange(10**6)} "
        f"status=200 ms={rng.randrange(900)} trace={digest(rng)[:32]}"
        for number in range(count)
    ]
    node.run("logs", name)["app"].write("\n".join(lines) + "\n", age=10, step=10_000)
    call, arguments = ["CoreV1Api", "read_namespaced_pod_log"], {"name": name, "namespace": "logs"}
    sums = {"text": sum(map(checksum, lines))}
    return Load("log", node.cluster.kubeconfig(), call, arguments, count, sums, "text")


def follow(load, stock=False):
    if stock:
        from kubernetes.watch import Watch
    else:
        from resilient_watch import ResilientWatch as Watch

    function, tally = load.connect(), Tally(load, "text")
    with closing(Watch().stream(function, **load.arguments)) as lines:
        return tally.take(lines)
