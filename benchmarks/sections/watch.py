"""CPU per pod, in each mode and on each client."""

import json
from contextlib import closing

from ..bench import Subject
from ..report import Row, version
from ..streams import STOCK, ours, stock
from ..subject import Meter, Tally, expect

_TARGETS = {"37": 4.5, "36": 8, "35": 18}


def run(bench):
    subjects, pairs = {}, []
    for client, python in bench.pythons.items():
        label, peer = f"Models, client {client}", f"{STOCK} {client}"
        subjects |= {label: Subject(ours, python), peer: Subject(stock, python)}
        pairs.append((label, peer, _TARGETS[client]))
    default, dicts = pairs[0][0], f"{STOCK}, same flag"
    subjects |= {dicts: Subject(stock, deserialize=False), "lightkube": Subject(lightkube)}
    subjects["lightkube's list"] = Subject(lightkube, by_list=True)
    subjects[keeping := f"{STOCK}, same loop"] = Subject(stock, keep=True)
    for label, subject, peer, target in (
        ("Models, kept in a dict", Subject(ours, keep=True), keeping, 2.7),
        ("`deserialize=False`", Subject(ours, deserialize=False), dicts, 1.25),
        ("Struct", Subject(struct), "lightkube", 2),
        ("`transform`", Subject(transformed), default, None),
        ("`metadata_only`", Subject(ours, metadata_only=True), default, None),
    ):
        subjects[label] = subject
        pairs.append((label, peer, target))

    few, pods = bench.few_pods(), bench.pods()
    live = pods.live()
    loads = [few.listing(), pods.listing(), live]
    # The stock Watch of an older client takes many times as long as any other subject.
    older = {
        label: subjects.pop(label) for pair in pairs[1 : len(bench.pythons)] for label in pair[:2]
    }
    results = bench.measure(subjects, loads.copy) | bench.measure(older, loads.copy, repeats=1)
    # lightkube can open with either, and gets the cheaper.
    openings = (results[each]["listing"] for each in ("lightkube", "lightkube's list"))
    results["lightkube"]["listing"] = min(openings, key=lambda figures: figures["cpu"])
    for label, peer, target in pairs:
        for load in ("listing", "live"):
            mine, theirs = (results[each][load]["cpu"] for each in (label, peer))
            beside = "our default" if peer == default else peer
            yield Row(f"{label}: {load}", mine, "µs", beside, theirs, target)

    results = bench.measure({"relist": Subject(relist)}, lambda: [few.listing(), pods.listing()])
    cpu = results["relist"]["listing"]
    yield Row("Unchanged relist", cpu["again"], "µs", "our first listing", cpu["first"], 3)

    sample = pods.read(limit=live.count)["items"]
    size = len(json.dumps(sample, separators=(",", ":"))) / len(sample)
    yield f"{live.count:,} pods of {size / 1000:.1f} kB on average"
    yield "one run with each older client"
    yield version("lightkube")
    yield from (version("kubernetes", python) for python in list(bench.pythons.values())[1:])


def struct(load):
    from .. import structs

    return ours(load, return_type=structs.Pod)


def transformed(load):
    def without_managed_fields(pod):
        del pod["metadata"]["managedFields"]
        return pod

    return ours(load, transform=without_managed_fields)


def lightkube(load, by_list=False):
    from lightkube import Client, KubeConfig
    from lightkube.resources.core_v1 import Pod

    client = Client(KubeConfig.from_file(load.kubeconfig))
    tally = Tally(load, "camel")
    if by_list and not load.version:
        return tally.read(client.list(Pod, **load.arguments))
    with closing(client.watch(Pod, **load.watch_arguments)) as events:
        return tally.take(pod for _, pod in events)


def relist(load):
    """From a 410, which is injected into the first watch, until the second watch is asked for."""
    from kubernetes import client, config

    from resilient_watch import ResilientWatch

    watch, meters, figures = ResilientWatch(), [], {}

    class Expiring(client.ApiClient):
        def call_api(self, method, url, *args, **kwargs):
            if "watch=" in url and not meters:
                meters.append(Meter())
                raise client.ApiException(status=410, reason="Gone")
            if "watch=" in url:
                figures["again"] = meters[0].per(load.count)["cpu"]
                watch.stop()
            return super().call_api(method, url, *args, **kwargs)

    function = load.function(Expiring(config.new_client_from_config(load.kubeconfig).configuration))
    tally = Tally(load)
    events = watch.stream(function, **load.arguments)
    figures["first"] = tally.consume(events)["cpu"]
    expect("events of the relist", sum(1 for _ in events), 0)
    expect("relists", watch.status.relists, 1)
    return figures
