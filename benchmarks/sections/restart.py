"""Many streams through one restart of the server."""

import asyncio
import dataclasses
import json
import logging
import os
import resource
import tempfile
import threading
import time
from pathlib import Path

from .. import kinds
from ..bench import Subject
from ..report import Row
from ..subject import STAMP, WRITE, Meter, expect, resident

_STOCK = "stock `Watch` in a retry loop"
_PAUSE = 1  # Seconds between the tries of a stock loop.
_LIMIT = 120


def run(bench):
    collection = bench.collection(kinds.config_map, 1)
    count, most, idle = bench.size(500, 100), bench.size(2000, 400), 300

    def measure(function, streams, **options):
        def restart(load):
            bench.cluster.restart()
            collection.write_paced(1, 0)

        subject = {"it": Subject(function, streams=streams, **options)}
        warm_up, load = collection.listing(), dataclasses.replace(collection.listing(), writes=1)
        return bench.measure(subject, lambda: [warm_up, load], 1, restart)["it"]["listing"]

    for label, function, options in (
        (f"{count} informers", threads, {}),
        (f"{count} informers, no CA file", threads, {"ca_file": False}),
        (f"{count} asyncio informers", tasks, {}),
    ):
        ours, theirs = (measure(function, count, stock=each, **options) for each in (False, True))
        yield Row(f"{label}: CPU", ours["cpu"], "s", _STOCK, theirs["cpu"], 1)
        yield Row(f"{label}: all current", ours["late"], "s", _STOCK, theirs["late"], at_most=15)
        if function is threads and not options:
            first = ours
    many = measure(threads, most)
    each, before = many["cpu"] / most * 1000, first["cpu"] / count * 1000
    yield Row(f"{most:,} informers: CPU for each", each, "ms", f"{count} informers", before)
    yield Row(f"{most:,} informers: all current", many["late"], "s")
    yield Row("An idle informer: descriptors", first["descriptors"], "open")

    quiet = measure(tasks, idle, restart=False)
    yield Row(f"{idle} asyncio informers: all synced", quiet["synced"], "s", at_most=3)
    yield Row("An idle asyncio informer: memory", quiet["memory"], "kB", at_most=150)
    yield Row("An idle asyncio informer: descriptors", quiet["descriptors"], "open")
    yield "Each stream watches one ConfigMap, which is written as soon as the server is ready again"
    yield f"a stock loop pauses {_PAUSE} s after an error; one run of each"


class _Streams:
    """Notes when each stream has synced, and when it has seen the write after the restart."""

    def __init__(self, load, streams):
        self.count = streams if load.writes else 1
        self.synced, self._late = set(), {}
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
        logging.disable(logging.WARNING)
        self._began, self._descriptors, self._memory = time.monotonic(), _descriptors(), resident()

    def see(self, stream, obj):
        self.synced.add(stream)
        sent = float((obj.metadata.annotations or {}).get(STAMP, "0 0").split()[1])
        if sent > self._began:
            self._late.setdefault(stream, time.monotonic() - sent)

    def pauses(self, restart):
        """The seconds to sleep, until the measurement is over. `figures` then holds it."""
        yield from self._until(lambda: len(self.synced) == self.count, "synced")
        self.figures = {"synced": time.monotonic() - self._began}
        if self.count == 1:
            return
        yield 2  # For the watches to open.
        self.figures["memory"] = (resident() - self._memory) / self.count
        self.figures["descriptors"] = (_descriptors() - self._descriptors) / self.count
        if restart:
            meter = Meter()
            print(json.dumps(WRITE), flush=True)
            yield from self._until(lambda: len(self._late) == self.count, "current")
            self.figures |= {"cpu": meter.per(1)["cpu"] / 1e6, "late": max(self._late.values())}

    def _until(self, done, what):
        deadline = time.monotonic() + _LIMIT
        while not done() and time.monotonic() < deadline:
            yield 0.02
        expect(f"all {what}", done(), True)


def _descriptors():
    return len(os.listdir("/proc/self/fd"))


def threads(load, streams, stock=False, ca_file=True):
    import certifi
    from kubernetes import client, config
    from kubernetes.watch import Watch

    from resilient_watch import Informer

    def loop(stream):
        while True:
            try:
                for event in Watch().stream(function, **load.arguments):
                    seen.see(stream, event["object"])
                    if not load.writes:
                        return
            except Exception:
                time.sleep(_PAUSE)

    settings = client.Configuration()
    config.load_kube_config(load.kubeconfig, client_configuration=settings)
    with tempfile.NamedTemporaryFile() as store:
        if not ca_file:  # The cluster's CA is then one of many in the system's store.
            files = certifi.where(), settings.ssl_ca_cert
            Path(store.name).write_bytes(b"\n".join(Path(file).read_bytes() for file in files))
            os.environ["SSL_CERT_FILE"], settings.ssl_ca_cert = store.name, None
        function, seen = load.function(client.ApiClient(settings)), _Streams(load, streams)
        informers = []
        for stream in range(seen.count):
            if stock:
                threading.Thread(target=loop, args=(stream,), daemon=True).start()
            else:
                informers.append(_subscribed(Informer(function, **load.arguments), seen, stream))
                informers[-1].start()
        for seconds in seen.pauses(restart=True):
            time.sleep(seconds)
    if not load.writes and informers:
        informers[0].stop()
    return seen.figures


async def tasks(load, streams, stock=False, restart=True):
    from kubernetes_asyncio import client, config
    from kubernetes_asyncio.watch import Watch

    from resilient_watch.aio import Informer

    async def loop(stream):
        watch = Watch()
        try:
            while True:
                try:
                    async for event in watch.stream(function, **load.arguments):
                        seen.see(stream, event["object"])
                except Exception:
                    await asyncio.sleep(_PAUSE)
                    watch.resource_version = None
        finally:
            await watch.close()

    settings = client.Configuration()
    await config.load_kube_config(load.kubeconfig, client_configuration=settings)
    if stock:
        settings.connection_pool_maxsize = 0  # No limit, or only the first 100 would connect.
    async with client.ApiClient(settings) as api:
        function, seen = load.function(api, "kubernetes_asyncio"), _Streams(load, streams)
        running = []
        for stream in range(seen.count):
            if stock:
                running.append(asyncio.create_task(loop(stream)))
            else:
                running.append(_subscribed(Informer(function, **load.arguments), seen, stream))
                await running[-1].start()
        for seconds in seen.pauses(restart):
            await asyncio.sleep(seconds)
        for each in running:
            each.cancel() if stock else await each.stop()
    return seen.figures


def _subscribed(informer, seen, stream):
    informer.subscribe(lambda obj: seen.see(stream, obj), lambda _, obj: seen.see(stream, obj))
    return informer
