"""Reading an informer's store, in both of its modes."""

import random
import time

from .. import objects
from ..bench import Subject
from ..replay import SMALL_NAMESPACE, SMALL_NAMESPACE_PODS, replay
from ..report import Row
from ..subject import Meter, Tally, expect

_PEER = "`compact=False`"
_LEAST_SECONDS = 0.2


def run(bench):
    subjects = {"ours": Subject(store), _PEER: Subject(store, compact=False)}
    sizes = {1000: None, bench.size(100_000, 5000): 1}  # With the number of runs.
    for size, repeats in sizes.items():
        with replay(bench, size) as loads:
            results = bench.measure(subjects, loads.copy, repeats)
        mine, theirs = (results[each][str(size)] for each in subjects)
        for label, figure, scale, unit in (
            ("`get`", "get", 1, "µs"),
            (f"`select`, finding {mine['selected']:,.0f}", "select", 1e-3, "ms"),
            (f"`by_index`, finding {mine['indexed']:,.0f}", "by_index", 1e-3, "ms"),
            ("`select`, a namespace of 10", "namespace", 1e-3, "ms"),
            ("`select_keys`, the same", "keys", 1, "µs"),
            ("iteration", "iteration", 1e-3, "ms"),
            ("CPU per pod to sync, with an index", "cpu", 1, "µs"),
            ("memory per pod", "memory", 1, "kB"),
        ):
            yield Row(
                f"{size:,}: {label}", mine[figure] * scale, unit, _PEER, theirs[figure] * scale
            )
    yield "Ours is the default mode; one run of the larger size"


def store(load, compact=True):
    from resilient_watch import Informer

    first = objects.pod(0)
    selector, node = f"app={first['metadata']['labels']['app']}", first["spec"]["nodeName"]
    indexes = {"node": lambda pod: [pod.spec.node_name]}
    function, meter = load.connect(), Meter()
    with Informer(function, **load.arguments, indexes=indexes, compact=compact) as informer:
        figures, pods = meter.per(load.count), informer.store
        figures["iteration"] = Tally(load).read(pods.values())["cpu"] * load.count

        keys = random.Random(0).choices(list(pods), k=200)
        cpu, names = _time(lambda: [pods.get(key).metadata.name for key in keys])
        expect("names", names, [key.name for key in keys])
        figures["get"] = cpu / len(keys)

        figures["select"], selected = _time(lambda: pods.select(label_selector=selector))
        selected = len(selected)  # Kept alive, the pods would slow the collector in later calls.
        expect("selected", selected, len(range(0, load.count, objects.WORKLOADS)))

        figures["namespace"], small = _time(lambda: pods.select(SMALL_NAMESPACE))
        figures["keys"], small_keys = _time(lambda: pods.select_keys(SMALL_NAMESPACE))
        expect("in the namespace", (len(small), len(small_keys)), (SMALL_NAMESPACE_PODS,) * 2)

        figures["by_index"], indexed = _time(lambda: pods.by_index("node", node))
        expect("nodes", {pod.spec.node_name for pod in indexed}, {node})
    return {**figures, "selected": selected, "indexed": len(indexed)}


def _time(call):
    """Microseconds of CPU for each call, and its result."""
    meter, calls, until = Meter(), 0, time.perf_counter() + _LEAST_SECONDS
    while not calls or time.perf_counter() < until:
        result, calls = call(), calls + 1
    return meter.per(calls)["cpu"], result
