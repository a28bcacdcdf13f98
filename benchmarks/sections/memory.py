"""Resident memory per pod, and the CPU of a first sync, beside the client's SharedInformer."""

import threading

from .. import objects
from ..bench import Subject
from ..report import Row
from ..streams import STOCK, ours, stock
from ..subject import Meter, Tally, expect

_PEER = "`SharedInformer`"


def run(bench):
    subjects = {"watch": Subject(ours), "informer": Subject(informer), _PEER: Subject(shared)}
    subjects[STOCK] = Subject(stock)
    count = bench.size(20_000, 2000)
    few, pods = bench.few_pods(), bench.collection(objects.pod, count)
    results = bench.measure(subjects, lambda: [few.listing(), pods.listing()], repeats=1)
    watch, mine, theirs, plain = (results[each]["listing"] for each in subjects)
    yield Row("Watch: memory per pod", watch["memory"], "kB", _PEER, theirs["memory"], at_most=1.5)
    yield Row("Watch: CPU per pod of this listing", watch["cpu"], "µs", STOCK, plain["cpu"], 4)
    yield Row("Informer: memory per pod", mine["memory"], "kB", _PEER, theirs["memory"], 50)
    yield Row("Informer: CPU per pod, to sync", mine["cpu"], "µs", _PEER, theirs["cpu"], 10)
    yield Row("The same, and to read each pod once", mine["read"], "µs", _PEER, theirs["read"])
    yield f"{count:,} pods, one run"


def informer(load):
    from resilient_watch import Informer

    function, meter = load.connect(), Meter()
    with Informer(function, **load.arguments) as pods:
        return _synced(load, meter, pods.store.values)


def shared(load):
    """It says when it has synced only by calling a handler, once its cache is full."""
    from kubernetes.informer import SharedInformer

    function, full, meter = load.connect(), threading.Event(), Meter()
    pods = SharedInformer(function, **load.arguments)
    pods.add_event_handler("ADDED", lambda pod: full.is_set() or full.set())
    pods.start()
    expect("synced", full.wait(300), True)
    return _synced(load, meter, pods.cache.list)


def _synced(load, meter, contents):
    figures = meter.per(load.count)
    return {**figures, "read": figures["cpu"] + Tally(load).read(contents())["cpu"]}
