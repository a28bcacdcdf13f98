"""One informer over many namespaces: the time to sync, and what an idle namespace costs."""

import asyncio
import gc
import os
import time
from concurrent.futures import ThreadPoolExecutor

from ..bench import Subject
from ..report import Row
from ..subject import Load, Meter, expect

_RULES = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}]
_SETTLE_SECONDS = 2.0  # The sync does not wait for the watches to open.


def run(bench):
    cluster, names = bench.cluster, [f"tenant-{number}" for number in range(bench.size(300, 50))]

    def create(name):
        metadata = {"name": name}
        cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        cluster.request("POST", f"/api/v1/namespaces/{name}/configmaps", {"metadata": metadata})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, names))
    where = cluster.kubeconfig(cluster.user(_RULES)), ["CoreV1Api", "list_namespaced_config_map"]
    loads = [
        Load("many", *where, {"namespaces": each}, len(each), {}, "") for each in (names[:3], names)
    ]
    subjects = {"asyncio": Subject(in_asyncio), "Blocking": Subject(blocking)}
    results = bench.measure(subjects, loads.copy)
    for label, memory, descriptors in (("asyncio", 150, 1), ("Blocking", None, None)):
        mine = results[label]["many"]
        yield Row(f"{label}: time to sync", mine["wall"] * len(names) / 1e6, "s", at_most=3)
        yield Row(f"{label}: CPU per namespace, to sync", mine["cpu"] / 1e3, "ms")
        yield Row(f"{label}: memory per namespace", mine["memory"], "kB", at_most=memory)
        yield Row(f"{label}: descriptors per namespace", mine["open"], "fd", at_most=descriptors)
    yield f"{len(names)} namespaces"


async def in_asyncio(load):
    from resilient_watch.aio import Informer

    async with load.connect_async("kubernetes_asyncio") as function:
        meter, before = Meter(), _descriptors()
        async with Informer(function, **load.arguments) as informer:
            synced = meter.per(load.count)
            await asyncio.sleep(_SETTLE_SECONDS)
            return synced | _idle(load, informer, meter, before)


def blocking(load):
    from resilient_watch import Informer

    function, meter, before = load.connect(), Meter(), _descriptors()
    with Informer(function, **load.arguments) as informer:
        synced = meter.per(load.count)
        time.sleep(_SETTLE_SECONDS)
        return synced | _idle(load, informer, meter, before)


def _idle(load, informer, meter, before):
    expect("objects", len(informer.store), load.count)
    gc.collect()
    opened = (_descriptors() - before) / load.count
    expect("a connection for each namespace", opened >= 1, True)
    return {"memory": meter.per(load.count)["memory"], "open": opened}


def _descriptors():
    return len(os.listdir("/proc/self/fd"))
