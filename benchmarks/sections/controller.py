"""Two operators beside the same in kopf: one only reads, and one makes a child and a status."""

import asyncio
import contextlib
import copy
import itertools
import logging
import threading

from .. import kinds
from ..bench import Subject
from ..collection import Collection
from ..paced import Follower, follow
from ..report import Row, version
from ..subject import Meter, expect

_INTERVAL = 0.02
_ASYNC_PACKAGE = "kubernetes.aio"
_TIMEOUT = 300
_STATUS = {"phase": "Ready"}


def run(bench):
    yield from _reading(bench)
    yield from _writing(bench)
    yield version("kopf")


def _reading(bench):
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
    yield f"{count:,} custom objects are read"


def _writing(bench):
    count, numbers = bench.size(2000, 200), itertools.count()
    definition = copy.deepcopy(kinds.GUITARS)
    definition["metadata"]["name"] = f"amps.{definition['spec']['group']}"
    definition["spec"]["names"] = {"plural": "amps", "kind": "Amp"}
    definition["spec"]["versions"][0]["subresources"] = {"status": {}}
    bench.cluster.apply(definition)

    def amp(number, namespace):
        return kinds.guitar(number, namespace) | {"kind": "Amp"}

    def loads():
        """A run changes its objects, so each needs new ones."""
        sizes = 3, count
        return [Collection(bench.cluster, f"amps-{next(numbers)}", amp, n).listing() for n in sizes]

    for driver, mine, theirs in (
        ("threads", ours_on_threads, kopf_on_threads),
        ("asyncio", ours_on_asyncio, kopf_on_asyncio),
    ):
        subjects = {"ours": Subject(mine), "kopf": Subject(theirs)}
        results = bench.measure(subjects, loads, repeats=1)
        for label, figure in ("CPU", "cpu"), ("time", "wall"):
            figures = [results[each]["listing"][figure] * count / 1e6 for each in subjects]
            measure = f"A child and a status for each, {driver}: {label}"
            yield Row(measure, figures[0], "s", "kopf", figures[1], 2)
    yield f"{count:,} get a child and a status, in one run"


def ours(load):
    from resilient_watch import Controller, Informer

    function, follower = load.connect(), Follower(load, "dict")
    with Controller(Informer(function, **load.arguments), lambda key, obj: follower.see(obj)):
        return follow(load, [follower])


def operator(load):
    """kopf at its cheapest: an async event handler, which keeps no state in the cluster."""

    def register(kopf, **where):
        @kopf.on.event(**where)
        async def handle(event, **_):
            follower.see(event["object"])

    with _kopf(load, register) as start:
        follower = Follower(load, "dict")
        start()
        return follow(load, [follower])


@contextlib.contextmanager
def _kopf(load, register):
    """Gives a function that starts kopf, with peering, event posting and scanning off."""
    import kopf

    logging.getLogger("kopf").setLevel(logging.ERROR)
    registry, settings, stop = kopf.OperatorRegistry(), kopf.OperatorSettings(), threading.Event()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    kopf.on.login(registry=registry)(kopf.login_with_kubeconfig)
    resource = {name: load.arguments[name] for name in ("group", "version", "plural")}
    register(kopf, **resource, registry=registry)
    options = {"registry": registry, "settings": settings, "stop_flag": stop, "standalone": True}
    options["namespaces"] = [load.arguments["namespace"]]
    thread = threading.Thread(target=kopf.run, kwargs=options, daemon=True)
    try:
        yield thread.start
    finally:
        stop.set()
        thread.join()


class _Work:
    """Measures from now until the operator has seen the status on every object."""

    def __init__(self, load):
        self.namespace, self._load = load.arguments["namespace"], load
        self._ready, self._done, self._figures = set(), threading.Event(), None
        self._meter = Meter()

    def child(self, obj):
        owner = {name: obj[name] for name in ("apiVersion", "kind")} | {"controller": True}
        owner |= {name: obj["metadata"][name] for name in ("name", "uid")}
        metadata = {"name": owner["name"], "ownerReferences": [owner]}
        return {"metadata": metadata, "data": {"serial": obj["spec"]["serial"]}}

    def is_ready(self, obj):
        if ready := obj.get("status", {}).items() >= _STATUS.items():
            self._ready.add(obj["metadata"]["name"])
            if len(self._ready) == self._load.count and not self._done.is_set():
                self._figures = self._meter.per(self._load.count)
                self._done.set()
        return ready

    def figures(self):
        from kubernetes import client

        expect("finished", self._done.wait(_TIMEOUT), True)
        v1 = client.CoreV1Api(self._load.connect().__self__.api_client)
        expect(
            "children", len(v1.list_namespaced_config_map(self.namespace).items), len(self._ready)
        )
        return self._figures


def ours_on_threads(load):
    from kubernetes import client

    from resilient_watch import Controller, Informer

    def reconcile(key, obj):
        if key not in children.store:
            core.create_namespaced_config_map(work.namespace, work.child(obj))
        if not work.is_ready(obj):
            write_status(**load.arguments, name=key.name, body={"status": _STATUS})

    function, work = load.connect(), _Work(load)
    controller = Controller(Informer(function, **load.arguments), reconcile)
    core = client.CoreV1Api(controller.client)
    write_status = client.CustomObjectsApi(controller.client).patch_namespaced_custom_object_status
    controller.owns(children := Informer(core.list_namespaced_config_map, work.namespace))
    with controller:
        return work.figures()


async def ours_on_asyncio(load):
    from kubernetes.aio import client

    from resilient_watch.aio import Controller, Informer

    async def reconcile(key, obj):
        if key not in children.store:
            await core.create_namespaced_config_map(work.namespace, work.child(obj))
        if not work.is_ready(obj):
            await write_status(**load.arguments, name=key.name, body={"status": _STATUS})

    async with load.connect_async(_ASYNC_PACKAGE) as function:
        work = _Work(load)
        controller = Controller(Informer(function, **load.arguments), reconcile)
        core, custom = (
            client.CoreV1Api(controller.client),
            client.CustomObjectsApi(controller.client),
        )
        write_status = custom.patch_namespaced_custom_object_status
        controller.owns(children := Informer(core.list_namespaced_config_map, work.namespace))
        async with controller:
            return await asyncio.to_thread(work.figures)


def kopf_on_threads(load):
    from kubernetes import client

    def create(body, patch, **_):
        core.create_namespaced_config_map(work.namespace, work.child(body))
        patch.status.update(_STATUS)

    core = client.CoreV1Api(load.connect().__self__.api_client)
    with _kopf(load, _handlers(create, lambda: work)) as start:
        work = _Work(load)
        start()
        return work.figures()


def kopf_on_asyncio(load):
    from kubernetes.aio import client

    async def connect(**_):
        nonlocal core
        function = await stack.enter_async_context(load.connect_async(_ASYNC_PACKAGE))
        core = client.CoreV1Api(function.__self__.api_client)

    async def disconnect(**_):
        await stack.aclose()

    async def create(body, patch, **_):
        await core.create_namespaced_config_map(work.namespace, work.child(body))
        patch.status.update(_STATUS)

    def register(kopf, registry, **resource):
        kopf.on.startup(registry=registry)(connect)
        kopf.on.cleanup(registry=registry)(disconnect)
        _handlers(create, lambda: work)(kopf, registry=registry, **resource)

    core, stack = None, contextlib.AsyncExitStack()
    with _kopf(load, register) as start:
        work = _Work(load)
        start()
        return work.figures()


def _handlers(create, work):
    def register(kopf, **where):
        kopf.on.create(**where)(create)

        @kopf.on.event(**where)
        async def count(event, **_):
            work().is_ready(event["object"])

    return register
