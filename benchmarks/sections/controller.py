"""An operator that does nothing but read each custom object, beside the same in kopf."""

import logging
import threading

from ..bench import Subject
from ..paced import Follower, follow
from ..report import Row, version

_INTERVAL = 0.02


def run(bench):
    count, writes = bench.size(5000, 1000), bench.size(100, 40)
    subjects = {"ours": Subject(ours), "kopf": Subject(operator)}
    few, guitars = bench.custom_objects(3), bench.custom_objects(count)
    results = bench.measure_paced(subjects, few, guitars, writes, _INTERVAL)
    for label, figure, scale, unit, target in (
        ("CPU until each has been handled once", "listing cpu", count / 1e6, "s", 5),
        ("Time until then", "listing wall", count / 1e6, "s", None),
        ("Memory per object", "listing memory", 1, "kB", None),
        ("Memory of the process", "resident", 1e-3, "MB", None),
        ("From a write to its reconcile, median", "median", 1, "ms", None),
        ("The same, 95th percentile", "p95", 1, "ms", None),
    ):
        mine, theirs = (results[each][figure] * scale for each in subjects)
        yield Row(label, mine, unit, "kopf", theirs, target)
    yield f"{count:,} custom objects"
    yield version("kopf")


def ours(load):
    from resilient_watch import Controller, Informer

    function, follower = load.connect(), Follower(load, "dict")
    with Controller(Informer(function, **load.arguments), lambda key, obj: follower.see(obj)):
        return follow(load, [follower])


def operator(load):
    """kopf at its cheapest: an async event handler, which keeps no state in the cluster."""
    import kopf

    logging.getLogger("kopf").setLevel(logging.ERROR)
    registry, settings, stop = kopf.OperatorRegistry(), kopf.OperatorSettings(), threading.Event()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    kopf.on.login(registry=registry)(kopf.login_with_kubeconfig)
    resource = {name: load.arguments[name] for name in ("group", "version", "plural")}

    @kopf.on.event(**resource, registry=registry)
    async def handle(event, **_):
        follower.see(event["object"])

    follower = Follower(load, "dict")
    options = {"registry": registry, "settings": settings, "stop_flag": stop, "standalone": True}
    options["namespaces"] = [load.arguments["namespace"]]
    thread = threading.Thread(target=kopf.run, kwargs=options, daemon=True)
    thread.start()
    try:
        return follow(load, [follower])
    finally:
        stop.set()
        thread.join()
