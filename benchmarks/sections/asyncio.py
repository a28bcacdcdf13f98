"""CPU per pod with each asyncio client, beside that client's own Watch."""

from importlib import import_module

from ..bench import Subject
from ..report import Row, version
from ..subject import Tally

_PACKAGES = ("kubernetes_asyncio", "kubernetes.aio")


def run(bench):
    subjects = {}
    for package in _PACKAGES:
        subjects[package, "ours"] = Subject(watch, package=package)
        subjects[package, "stock"] = Subject(watch, package=package, stock=True)
    few, pods = bench.few_pods(), bench.pods()
    live = pods.live()
    results = bench.measure(subjects, lambda: [few.listing(), pods.listing(), live])
    for package in _PACKAGES:
        for load in ("listing", "live"):
            mine, theirs = (results[package, each][load]["cpu"] for each in ("ours", "stock"))
            yield Row(f"`{package}`: {load}", mine, "µs", "its own `Watch`", theirs, 4.5)
    yield f"{live.count:,} pods"
    yield version("kubernetes_asyncio")


async def watch(load, package, stock=False):
    if stock:
        watch_class = import_module(f"{package}.watch").Watch
    else:
        watch_class = import_module("resilient_watch.aio").ResilientWatch
    async with load.connect_async(package) as function:
        tally = Tally(load)
        async with watch_class() as watcher:
            return await tally.consume_async(watcher.stream(function, **load.watch_arguments))
