"""Runs any of the public interfaces in the background, and folds what it reports."""

import asyncio
import functools
import importlib
import importlib.util
import tempfile
import threading
from typing import NamedTuple

from kubernetes import client, dynamic

from resilient_watch import Informer, ResilientWatch, aio
from tests.support.objects import Slim, facts
from tests.support.waiting import eventually

ASYNC_PACKAGES = [
    p for p in ("kubernetes.aio", "kubernetes_asyncio") if importlib.util.find_spec(p)
]


class Seen(NamedTuple):
    type: str
    name: str
    value: str
    inferred: bool = False


class Observer:
    """Watches ConfigMaps, or the widgets of `group`. `configure` fills a client's Configuration."""

    def __init__(self, interface, configure, namespace="default", group=None, options=(), **kwargs):
        self.interface = interface
        self.configure = configure
        self.group = group
        self.namespace = namespace
        self.kwargs = kwargs
        self.errors = []
        self.options = {"on_error": self.errors.append, **dict(options)}
        self.state = {}
        self.events = []
        self.seen = []
        self.complaints = []
        self.failure = None
        self.subject = None
        self.on_event = lambda event: None
        self._stop = None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __repr__(self):
        return repr((self.interface, self.group, self.state, self.failure, self.errors[-2:]))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        assert self.complaints == [], self

    @property
    def running(self):
        return self._thread.is_alive()

    def stop(self):
        eventually(lambda: self._stop or not self.running)
        if self.running:
            self._stop()
            self._thread.join(10)
        assert not self.running, self

    def join(self, timeout=20):
        self._thread.join(timeout)
        assert not self.running, self

    def take(self, count):
        """Wait for the next `count` events, and return them with any others that have come."""
        eventually(lambda: len(self.seen) >= count or self.failure, 45)
        assert self.failure is None, self
        taken = self.seen[:]
        del self.seen[: len(taken)]
        return taken

    def record(self, event):
        """Fold one event, and complain of any that repeats or contradicts those before it."""
        kind = event["type"]
        name, uid, version, value = facts(event["object"])
        known = self.state.get(name)
        if kind == "ADDED":
            fits = known is None
        else:
            fits = known is not None and known[0] == uid
            fits = fits and (kind == "DELETED" or known != (uid, version, value))
        if not fits:
            self.complaints.append((kind, name, version, known))
        self.events.append(event)
        self.seen.append(Seen(kind, name, value, event.get("inferred", False)))
        if kind == "DELETED":
            self.state.pop(name, None)
        else:
            self.state[name] = (uid, version, value)
        self.on_event(event)

    def _run(self):
        name, _, package = self.interface.partition(":")
        try:
            if package:
                asyncio.run(self._run_async(getattr(self, f"_async_{name}"), package))
            else:
                with client.ApiClient(self.configure(client.Configuration())) as api:
                    getattr(self, f"_{name}")(api)
        except Exception as error:
            self.failure = error

    async def _run_async(self, run, package):
        module = importlib.import_module(f"{package}.client")
        async with module.ApiClient(self.configure(module.Configuration())) as api:
            await run(self._function(api, module))

    def _function(self, api, module=client):
        if self.group:
            method = module.CustomObjectsApi(api).list_namespaced_custom_object
            return method, self.group, "v1", self.namespace, "widgets"
        return module.CoreV1Api(api).list_namespaced_config_map, self.namespace

    def _fold(self, subject, events):
        self.subject, self._stop = subject, subject.stop
        for event in events:
            self.record(event)

    def _watch(self, api, **options):
        watch = ResilientWatch(**self.options, **options)
        self._fold(watch, watch.stream(*self._function(api), **self.kwargs))

    def _struct(self, api):
        self._watch(api, return_type=Slim)

    def _shared(self, api):
        self._watch(api, shared=True)

    def _wrapper(self, api):
        watch, function = ResilientWatch(**self.options), functools.partial(*self._function(api))
        self._fold(watch, watch.stream(lambda **kwargs: function(**kwargs), **self.kwargs))

    def _all(self, api):
        watch, function = ResilientWatch(**self.options), functools.partial(*self._function(api))
        sources = {"ours": function, "other": client.CoreV1Api(api).list_namespace}
        events = watch.stream_all(sources, **self.kwargs)
        self._fold(watch, (event for event in events if event["source"] == "ours"))

    def _dynamic(self, api):
        with tempfile.TemporaryDirectory() as folder:
            # Discovery is the dynamic client's own affair, so it goes around the faults.
            with client.ApiClient(self.configure(client.Configuration(), port=None)) as direct:
                cluster = dynamic.DynamicClient(direct, cache_file=f"{folder}/cache")
                version, kind = (
                    (f"{self.group}/v1", "Widget") if self.group else ("v1", "ConfigMap")
                )
                resource = cluster.resources.get(api_version=version, kind=kind)
            cluster.client = api
            watch, selector = ResilientWatch(**self.options), self.kwargs.get("label_selector")
            events = cluster.watch(resource, self.namespace, label_selector=selector, watcher=watch)
            self._fold(watch, events)

    def _informer(self, api):
        informer = Informer(*self._function(api), **self.options, **self.kwargs)
        events = informer.events()
        informer.start()
        self._fold(informer, events)

    async def _async_watch(self, function, **options):
        async with aio.ResilientWatch(**self.options, **options) as watch:
            events = watch.stream(*function, **self.kwargs)
            self.subject, self._stop = watch, watch.stop
            async for event in events:
                self.record(event)

    async def _async_shared(self, function):
        await self._async_watch(function, shared=True)

    async def _async_all(self, function):
        async with aio.ResilientWatch(**self.options) as watch:
            events = watch.stream_all({"ours": functools.partial(*function)}, **self.kwargs)
            self.subject, self._stop = watch, watch.stop
            async for event in events:
                self.record(event)

    async def _async_informer(self, function):
        informer, loop = (
            aio.Informer(*function, **self.options, **self.kwargs),
            asyncio.get_running_loop(),
        )
        events, stopping = informer.events(), []
        await informer.start()
        self.subject = informer
        self._stop = lambda: loop.call_soon_threadsafe(
            lambda: stopping.append(loop.create_task(informer.stop()))
        )
        async for event in events:
            self.record(event)
        await asyncio.gather(*stopping)


DRIVERS = ["watch", *(f"watch:{package}" for package in ASYNC_PACKAGES)]
INTERFACES = [
    *DRIVERS,
    *["struct", "wrapper", "dynamic", "shared", "all", "informer"],
    *(f"{name}:{ASYNC_PACKAGES[0]}" for name in ("shared", "all")),
    *(f"informer:{package}" for package in ASYNC_PACKAGES),
]
