"""A program with a checkpoint, which a test runs again and again, in either driver."""

import asyncio
import functools
import importlib
import itertools

from kubernetes import client

from resilient_watch import ResilientWatch, aio
from tests.support.objects import config_map

BREAK = object()


class Crash(Exception):
    """The loop's body fails."""


def crash(watch):
    raise Crash


def brief(event):
    obj = event["raw_object"]
    words = [event["type"], obj["metadata"]["name"], *obj.get("data", {}).values()]
    return " ".join([*words, *["inferred"] * ("inferred" in event)])


class Program:
    """Each run is a new watch with a new client. `package` is None for the blocking one."""

    def __init__(self, cluster, namespace, path, package=None):
        self.cluster, self.namespace, self.path, self.package = cluster, namespace, path, package
        self.token = self.port = None
        self.options = {}
        self.function = lambda v1: functools.partial(v1.list_namespaced_config_map, namespace)
        self.events = []  # Of the last run.
        self._markers = itertools.count()

    def put(self, *names, value="1", **labels):
        """Returns the version of the last."""
        stored = [self.cluster.apply(config_map(n, value, self.namespace, labels)) for n in names]
        return stored[-1]["metadata"]["resourceVersion"]

    def delete(self, *names):
        for name in names:
            self.cluster.delete("ConfigMap", f"{self.namespace}/{name}")

    def take(self, count, then=ResilientWatch.stop, **kwargs):
        """Run until `count` events have come. `then` gets the watch, and may return BREAK."""
        return self.run(lambda watch: then(watch) if len(self.events) == count else None, **kwargs)

    def fail_at(self, count, **kwargs):
        """Run until the body raises with the event of this number in hand."""
        try:
            self.take(count, crash, **kwargs)
        except Crash:
            return list(map(brief, self.events))
        raise AssertionError(f"only {list(map(brief, self.events))} came")

    def drain(self, **kwargs):
        """All that is due. A new object, which is the last by both time and name, marks the end."""
        marker = f"zz-{next(self._markers)}"
        self.put(marker)

        def body(watch):
            if self.events[-1]["raw_object"]["metadata"].get("name") == marker:
                watch.stop()

        *events, last = self.run(body, **kwargs)
        assert marker in last
        return events

    def run(self, body=lambda watch: None, **kwargs):
        self.events, kwargs = [], {"timeout_seconds": 30, **kwargs}
        if self.package:
            asyncio.run(self._run_async(body, kwargs))
        else:
            self._run(body, kwargs)
        return [brief(event) for event in self.events if event["type"] != "BOOKMARK"]

    def _run(self, body, kwargs):
        with self.cluster.client(self.token, self.port) as api:
            self.watch = ResilientWatch(checkpoint=self.path, **self.options)
            for event in self._stream(client.CoreV1Api(api), kwargs):
                self.events.append(event)
                if body(self.watch) is BREAK:
                    break

    async def _run_async(self, body, kwargs):
        module = importlib.import_module(f"{self.package}.client")
        configuration = self.cluster.configure(module.Configuration(), self.token, self.port)
        self.watch = aio.ResilientWatch(checkpoint=self.path, **self.options)
        async with module.ApiClient(configuration) as api, self.watch:
            async for event in self._stream(module.CoreV1Api(api), kwargs):
                self.events.append(event)
                if body(self.watch) is BREAK:
                    break

    def _stream(self, v1, kwargs):
        function = self.function(v1)
        start = self.watch.stream_all if isinstance(function, dict) else self.watch.stream
        return start(function, **kwargs)
