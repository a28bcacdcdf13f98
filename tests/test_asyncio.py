"""What is particular to asyncio. The fault scenarios and wire cases run on it too."""

import asyncio
import contextlib
import functools
import gc
import importlib
import json
import warnings

import pytest
from kubernetes import client

import resilient_watch
from resilient_watch.aio import Informer, ResilientWatch, wait_for
from tests.support.leaks import no_leaks, sockets
from tests.support.objects import config_map, names
from tests.support.observers import ASYNC_PACKAGES
from tests.support.relay import Relay
from tests.support.scripted import ScriptedServer

pytestmark = pytest.mark.parametrize("package", ASYNC_PACKAGES)


def run(package, configure, test):
    """Await `test(list function)`, and demand that it leaves no task."""

    async def main():
        module = importlib.import_module(f"{package}.client")
        async with module.ApiClient(configure(module.Configuration())) as api:
            await test(module.CoreV1Api(api).list_namespaced_config_map)
            await until(lambda: len(asyncio.all_tasks()) == 1)

    asyncio.run(main())


async def until(condition):
    for _ in range(2000):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("the condition never held")


@pytest.mark.client
def test_events_equal_those_of_the_packages_own_watch_and_use_no_thread(real, namespace, package):
    stock = pytest.importorskip(f"{package}.watch")
    real.apply(config_map("a", namespace=namespace))

    async def test(func):
        async def events(watch):
            async with watch.stream(func, namespace, timeout_seconds=1) as stream:
                return [event async for event in stream]

        with no_leaks():  # The loop's executor keeps any thread that it has started.
            ours = await events(ResilientWatch())
        assert ours == await events(stock.Watch()) != []

    run(package, real.configure, test)


@pytest.mark.client
def test_the_dynamic_client_takes_it_as_its_watcher(real, namespace, package, tmp_path):
    dynamic = pytest.importorskip(f"{package}.dynamic")
    real.apply(config_map("a", namespace=namespace))

    async def test(func):
        cluster = await dynamic.DynamicClient(
            func.__self__.api_client, cache_file=str(tmp_path / "c")
        )
        resource = await cluster.resources.get(api_version="v1", kind="ConfigMap")
        events = cluster.watch(resource, namespace, timeout=1, watcher=ResilientWatch())
        assert names([event async for event in events]) == [("ADDED", "a")]

    run(package, real.configure, test)


@pytest.mark.client
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("ending", ["break", "cancel", "close", "exit"])
def test_however_the_loop_ends_even_a_frozen_socket_is_closed(
    real, namespace, package, ending, shared
):
    real.apply(config_map("a", namespace=namespace))

    async def test(func):
        watch, seen = ResilientWatch(shared=shared), []

        async def loop():
            async with watch if ending == "exit" else contextlib.nullcontext():
                async for event in watch.stream(func, namespace):
                    seen.append(event)
                    if len(seen) == 1:
                        real.apply(config_map("b", namespace=namespace))
                    elif relay.freeze() or ending in ("break", "exit"):
                        break

        task = asyncio.create_task(loop())
        await until(lambda: len(seen) == 2)
        if ending == "cancel":
            task.cancel()
        elif ending == "close":
            await watch.close()
        await asyncio.wait([task], timeout=1)
        assert task.cancelled() if ending == "cancel" else task.result() is None
        await until(lambda: relay.open == 0)

    with Relay(real.port) as relay:
        run(package, lambda c: real.configure(c, port=relay.port), test)


@pytest.mark.client
@pytest.mark.parametrize("form", ["next", "async for", "shared", "all"])
def test_a_wait_that_times_out_does_not_end_the_stream(real, namespace, package, form):
    """The waits are shorter than any request, and go on through a dead link to the deadline."""
    real.apply(config_map("a", namespace=namespace))

    async def test(func):
        errors, seen, timeouts = [], [], 0
        watch = ResilientWatch(shared=form == "shared", on_error=errors.append)
        options = {"timeout_seconds": 6, "_request_timeout": 2}
        if form == "all":
            watch.stream_all({"ours": functools.partial(func, namespace)}, **options)
        else:
            watch.stream(func, namespace, **options)
        async with contextlib.nullcontext() if form == "next" else watch:
            while True:
                try:
                    reader = aiter(watch) if form == "async for" else watch
                    seen.append(await asyncio.wait_for(anext(reader), 0.001))
                except asyncio.TimeoutError:
                    timeouts += 1
                except StopAsyncIteration:
                    break
                if len(seen) == 1 and not real.get("ConfigMap", f"{namespace}/b"):
                    relay.freeze()
                    real.apply(config_map("b", namespace=namespace))
        assert names(seen) == [("ADDED", "a"), ("ADDED", "b")]
        assert [str(error) for error in errors] == ["the API server sent nothing for 1.8 s"]
        assert timeouts > 10 and relay.accepted == 2

    with Relay(real.port) as relay:
        run(package, lambda c: real.configure(c, port=relay.port), test)


@pytest.mark.filterwarnings("error")
def test_a_fatal_error_survives_a_cancellation_at_every_turn(real, namespace, package):
    async def test(func):
        real.apply(config_map("a", namespace=namespace))
        sources = {"good": functools.partial(func, namespace)}
        sources["bad"] = functools.partial(func, namespace, label_selector="!!")
        async with ResilientWatch().stream_all(sources) as watch:
            while True:
                task = asyncio.create_task(watch.next())
                await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                if not task.cancelled() and task.exception():
                    break
        assert task.exception().status == 400

    with warnings.catch_warnings():  # What earlier tests left behind is not this one's to report.
        warnings.simplefilter("ignore")
        gc.collect()
    with no_leaks():
        run(package, real.configure, test)


def test_a_cancelled_loop_that_owned_its_stream_says_that_it_is_gone(fake, package):
    async def test(func):
        async def loop():
            return [event async for event in watch]

        watch = ResilientWatch().stream(func, "default")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(loop(), 0.2)
        with pytest.raises(RuntimeError, match="no open stream"):
            await loop()

    run(package, fake.configure, test)


def test_the_events_of_an_informer_outlast_a_wait_that_times_out(real, namespace, package):
    async def test(func):
        async with Informer(func, namespace) as informer:
            events = informer.events()
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(events), 0.05)
            real.apply(config_map("a", namespace=namespace))
            assert names([await anext(events)]) == [("ADDED", "a")]

    run(package, real.configure, test)


def test_an_informer_runs_plain_and_coroutine_handlers(real, namespace, package, caplog):
    real.apply(config_map("a", namespace=namespace))

    async def test(func):
        calls = []

        async def on_update(old, new):
            await asyncio.sleep(0)
            calls.append((old.data["v"], new.data["v"]))
            raise ZeroDivisionError

        async with Informer(func, namespace, indexes={"v": lambda o: [o.data["v"]]}) as informer:
            informer.subscribe(
                lambda obj: calls.append("added"), on_update, lambda obj: calls.append("gone")
            )
            informer.subscribe(on_add=lambda obj: asyncio.Event().wait())
            assert len(informer.store.by_index("v", "1")) == 1
            real.apply(config_map("a", "2", namespace))
            real.delete("ConfigMap", f"{namespace}/a")
            assert await wait_for(func, namespace, name="a", until=lambda obj: obj is None) is None
            await until(lambda: len(calls) == 3)
        assert calls == ["added", ("1", "2"), "gone"]
        assert "a handler failed for MODIFIED" in caplog.text
        with pytest.raises(TimeoutError):
            await wait_for(func, namespace, until=bool, timeout=0.1)

    run(package, real.configure, test)


@pytest.mark.client
def test_shared_streams_hold_one_connection(real, namespace, package):
    real.apply(config_map("a", namespace=namespace))

    async def test(func):
        watches = [ResilientWatch(shared=True).stream(func, namespace) for _ in range(50)]
        assert names(await asyncio.gather(*map(anext, watches))) == [("ADDED", "a")] * 50
        assert relay.accepted == 1
        await asyncio.gather(*(watch.close() for watch in watches))
        await until(lambda: relay.open == 0)

    with Relay(real.port) as relay:
        run(package, lambda c: real.configure(c, port=relay.port), test)


def test_other_tasks_run_all_through_a_large_listing(package):
    items = [{"metadata": {"name": f"c{n}", "resourceVersion": "1"}} for n in range(60_000)]
    page = {"kind": "ConfigMapList", "metadata": {"resourceVersion": "100"}, "items": items}

    async def test(func):
        indexed, turns = [], []
        informer = Informer(func, "default", indexes={"i": lambda obj: indexed.append(1)})
        await informer.start()
        while not informer.status.synced:
            turns.append(len(indexed))
            await asyncio.sleep(0)
        await informer.stop()
        # Counted in objects, since a loaded machine stretches any time. The benchmark times it.
        assert max(b - a for a, b in zip(turns, [*turns[1:], 60_000], strict=True)) < 5000

    with ScriptedServer() as server:
        server.when(lambda e: e.is_listing, lambda e: e.answer(200, json.dumps(page).encode()))
        run(package, server.configure, test)


def test_a_thousand_starts_and_stops_leave_no_task_or_socket(real, namespace, package):
    async def test(func):
        before = sockets()
        for cycle in range(1000):
            informer = Informer(func, namespace)
            informer.subscribe(on_add=print)
            await informer.start()
            if cycle % 4:
                await asyncio.sleep(cycle % 7 / 1000)
            else:
                assert await informer.wait_for_sync(20)
            await informer.stop()
        await until(lambda: not sockets() - before)

    with no_leaks():
        run(package, real.configure, test)


@pytest.mark.client
def test_each_kind_of_client_is_sent_to_its_own_module(fake, package):
    async def test(func):
        with pytest.raises(TypeError, match=r"use resilient_watch\.aio$"):
            resilient_watch.ResilientWatch().stream(func, "default")
        with pytest.raises(TypeError, match=r"use resilient_watch$"):
            ResilientWatch().stream(client.CoreV1Api(fake.client()).list_node)

    run(package, fake.configure, test)
