"""Lets a scenario be written once, as a coroutine, and run through threads and through asyncio.

With threads, `do` and the rig's methods block, and the coroutine never suspends.
"""

import asyncio
import contextlib
import functools
import importlib
import inspect
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import resilient_watch
from resilient_watch import aio
from resilient_watch._transport.asyncio.tasks import resolved as do
from resilient_watch.controller._driver import complete
from tests.support.observers import ASYNC_PACKAGES
from tests.support.relay import Relay

DRIVERS = ["kubernetes", ASYNC_PACKAGES[0]]
PACKAGES = ["kubernetes", *ASYNC_PACKAGES]


def on(packages):
    """Turns `async def test(rig, ...)` into a test for each of these client packages."""

    def decorate(scenario):
        def test(package, **fixtures):
            Rig(package).run(functools.partial(scenario, **fixtures))

        rig, *others = inspect.signature(scenario).parameters.values()
        test.__signature__ = inspect.Signature([rig.replace(name="package"), *others])
        return pytest.mark.parametrize("package", packages)(test)

    return decorate


both_drivers = on(DRIVERS)


class Rig:
    def __init__(self, package):
        self.package, self.asynchronous = package, package != "kubernetes"
        self.client = importlib.import_module(f"{package}.client")
        self.library = aio if self.asynchronous else resilient_watch
        self.Informer, self.run_all = self.library.Informer, self.library.run_all
        self._stack = contextlib.AsyncExitStack()

    def run(self, scenario):
        async def main():
            async with self._stack:
                await scenario(self)

        (asyncio.run if self.asynchronous else complete)(main())

    def api(self, cluster, **options):
        return self.adopt(cluster.configure(self.client.Configuration(), **options))

    def adopt(self, configuration):
        api = self.client.ApiClient(configuration)
        self._stack.push_async_callback(lambda: do(api.close()))
        return api

    def core(self, cluster, **options):
        return self.client.CoreV1Api(self.api(cluster, **options))

    def config_maps(self, cluster, namespace="default", port=None, **options):
        listing = self.core(cluster, port=port).list_namespaced_config_map
        return self.Informer(listing, namespace, **{"deserialize": False} | options)

    def function(self, coroutine_function):
        return coroutine_function if self.asynchronous else _blocking(coroutine_function)

    def controller(self, informer, reconcile, **options):
        return self.library.Controller(informer, self.function(reconcile), **options)

    def finalizer(self, name, cleanup, **options):
        return resilient_watch.Finalizer(name, self.function(cleanup), **options)

    @contextlib.asynccontextmanager
    async def entered(self, manager):
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context if self.asynchronous else stack.enter_context
            yield await do(enter(manager))

    def background(self, function, *args):
        """Returns a future of a blocking call on a thread, or of a coroutine's task."""
        if self.asynchronous:
            return asyncio.ensure_future(function(*args))
        pool = ThreadPoolExecutor(1)
        future = pool.submit(function, *args)
        pool.shutdown(wait=False)
        return future

    async def result(self, future):
        await self.until(future.done)
        return future.result()

    async def sleep(self, seconds):
        await do((asyncio.sleep if self.asynchronous else time.sleep)(seconds))

    async def until(self, predicate, timeout=30):
        deadline, pause = time.monotonic() + timeout, 0.002
        while not (value := predicate()):
            assert time.monotonic() < deadline, inspect.getsource(predicate)
            await self.sleep(pause := min(2 * pause, 0.05))
        return value

    async def settle(self, *controllers):
        for controller in controllers:
            assert await do(controller.wait_idle(120))


def _blocking(coroutine_function):
    return lambda *args: complete(coroutine_function(*args))


class SlowRelay(Relay):
    """Holds all that the server sends for `lag` seconds."""

    lag = 0.0

    async def _pass_down(self, data, client):
        async def send(previous, due):
            await asyncio.sleep(due - time.monotonic())
            await do(previous)
            if not client.frozen:
                with contextlib.suppress(OSError, ValueError):  # It has been closed.
                    await client.send(data)

        previous = getattr(client, "last_send", None)
        if self.lag or (previous and not previous.done()):
            client.last_send = asyncio.create_task(send(previous, time.monotonic() + self.lag))
        else:
            await super()._pass_down(data, client)
