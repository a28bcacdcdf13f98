"""The inside of a subject's process: its loads, its meter, and the check of what it got.

A subject is a function from a `Load` to a dict of figures. It is called for each load in turn.
"""

import asyncio
import dataclasses
import gc
import importlib
import inspect
import json
import sys
import time
import zlib
from contextlib import asynccontextmanager
from operator import itemgetter
from pathlib import Path

WRITE = "write"  # The line with which a subject asks for its paced writes.
STAMP = "example.com/stamp"  # The annotation that they set.


@dataclasses.dataclass
class Load:
    """What to watch, and what must come of it."""

    name: str
    kubeconfig: str
    call: list[str]  # The API class and its list method.
    arguments: dict[str, str]
    count: int
    checksums: dict[str, int]  # By the set of fields that is read.
    fields: str
    version: str | None = None  # Given for live events, which are replayed from it.
    writes: int = 0  # Paced writes that are made on request, after the listing.
    then: list["Load"] = dataclasses.field(
        default_factory=list
    )  # What the same stream brings next.

    def __post_init__(self):
        self.then = [Load(**each) if isinstance(each, dict) else each for each in self.then]

    def function(self, api_client, package="kubernetes"):
        api, method = self.call
        return getattr(
            getattr(importlib.import_module(f"{package}.client"), api)(api_client), method
        )

    def connect(self):
        """The list function of the blocking client."""
        from kubernetes import config

        return self.function(config.new_client_from_config(self.kubeconfig))

    @asynccontextmanager
    async def connect_async(self, package):
        config = importlib.import_module(f"{package}.config")
        async with await config.new_client_from_config(self.kubeconfig) as api_client:
            yield self.function(api_client, package)

    @property
    def watch_arguments(self):
        return {**self.arguments, **({"resource_version": self.version} if self.version else {})}


# By the set of fields, and then by the form of the object.
READERS = {
    "text": {"text": str, "dict": lambda o: o["metadata"]["name"]},
    "metadata": {
        "dict": lambda o: f"{o['metadata']['name']} {o['metadata']['resourceVersion']}",
        "model": lambda o: f"{o.metadata.name} {o.metadata.resource_version}",
    },
    "pod": {
        "dict": lambda o: (
            f"{o['metadata']['name']} {o['metadata']['resourceVersion']} "
            f"{o['spec']['nodeName']} {o['status']['phase']}"
        ),
        "model": lambda o: (
            f"{o.metadata.name} {o.metadata.resource_version} {o.spec.node_name} {o.status.phase}"
        ),
        "camel": lambda o: (
            f"{o.metadata.name} {o.metadata.resourceVersion} {o.spec.nodeName} {o.status.phase}"
        ),
    },
}


def checksum(text):
    """These are summed, so that the check takes no memory and ignores order."""
    return zlib.crc32(text.encode())


def expect(what, got, wanted):
    if got != wanted:
        raise AssertionError(f"{what}: expected {wanted!r}, got {got!r}")


def resident(field="VmRSS"):
    """Resident memory in kB of 1,000 bytes. `VmHWM` is its peak."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * 1.024


class Meter:
    """CPU of all threads, elapsed time and growth of resident memory, from now on."""

    def __init__(self):
        self._resident = resident()
        self.restart_clocks()

    def restart_clocks(self):
        self._cpu, self._wall = time.process_time(), time.perf_counter()

    def per(self, count):
        """Microseconds and kB for each of `count`."""
        cpu, wall = time.process_time() - self._cpu, time.perf_counter() - self._wall
        totals = {"cpu": cpu * 1e6, "wall": wall * 1e6, "memory": resident() - self._resident}
        return {name: total / count for name, total in totals.items()}


class Tally:
    """Reads the same fields of each object, and measures from now until the last of a load.

    Live events are timed from the first, which leaves out connecting and any baseline list.
    """

    def __init__(self, load, form="model", fields=None):
        self._load, self._fields = load, fields or load.fields
        self._read = READERS[self._fields][form]
        self._seen = self._sum = 0
        self._figures = None
        self._meter = Meter()

    def see(self, obj):
        """True at the last object."""
        load = self._load
        self._sum += checksum(self._read(obj))
        self._seen += 1
        if self._seen == 1 and load.version:
            self._meter.restart_clocks()
        if self._seen != load.count:
            return False
        self._figures = self._meter.per(load.count - bool(load.version))
        return True

    def take(self, objects):
        """Take the load's objects from a stream, which stays open."""
        for obj in objects:
            if self.see(obj):
                break
        return self.figures()

    def consume(self, events):
        return self.take(map(itemgetter("object"), events))

    async def consume_async(self, events):
        async for event in events:
            if self.see(event["object"]):
                break
        return self.figures()

    def read(self, objects):
        """Take all of `objects`, which must be just those of the load."""
        for obj in objects:
            self.see(obj)
        return self.figures()

    def figures(self):
        expect("objects", self._seen, self._load.count)
        expect("checksum", self._sum, self._load.checksums[self._fields])
        return self._figures


def main():
    job = json.load(sys.stdin)
    subject = getattr(importlib.import_module(job["module"]), job["function"])
    for load in job["loads"]:
        gc.collect()
        figures = subject(Load(**load), **job["options"])
        if inspect.iscoroutine(figures):
            figures = asyncio.run(figures)
        print(json.dumps(figures), flush=True)
