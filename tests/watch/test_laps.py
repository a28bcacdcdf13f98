"""A program that calls `stream()` again and again, often on a new object."""

import asyncio
import contextlib
import functools
import gc
import importlib
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import tenacity
from kubernetes import client

from resilient_watch import ResilientWatch, aio
from resilient_watch._stream import laps
from tests.support.objects import config_map, facts, names
from tests.support.observers import ASYNC_PACKAGES
from tests.support.relay import Relay

CAUGHT_UP, AFRESH = [("DELETED", "a"), ("ADDED", "b")], [("ADDED", "b")]


class Program:
    """Runs laps on one thread, or in one task, through one of the interfaces."""

    def __init__(self, interface, configure, namespace):
        self.name, _, self.package = interface.partition(":")
        self.configure, self.namespace = configure, namespace

    def new_watch(self):
        cls = aio.ResilientWatch if self.package else ResilientWatch
        return cls(shared=self.name == "shared", backoff=tenacity.wait_fixed(0.3))

    async def lap(self, watch, body=lambda event: None, **kwargs):
        """With a new client each time. It ends early if `body` returns something."""
        module = importlib.import_module(f"{self.package or 'kubernetes'}.client")
        api, seen = module.ApiClient(self.configure(module.Configuration())), []
        func = functools.partial(module.CoreV1Api(api).list_namespaced_config_map, self.namespace)
        events = (watch.stream_all if self.name == "all" else watch.stream)(
            {"maps": func} if self.name == "all" else func, **kwargs
        )
        if not self.package:
            with contextlib.closing(events):
                any(seen.append(event) or body(event) for event in events)
            return seen
        async with api:
            async for event in events:
                if seen.append(event) or body(event):
                    break
        return seen


async def fail(program, watch, relay):
    with contextlib.ExitStack() as stack, pytest.raises(Exception, match=r"(?i)connect"):

        def body(event):
            stack.enter_context(relay.refuse())

        await program.lap(watch, body, timeout_seconds=1)


async def fall_silent(program, watch, relay):
    threading.Timer(0.7, relay.freeze).start()
    await program.lap(watch, timeout_seconds=3)


async def time_out(program, watch, relay):
    await program.lap(watch, timeout_seconds=2)


async def leave(program, watch, relay):
    await program.lap(watch, lambda event: facts(event["object"])[0] == "b")


async def stop(program, watch, relay):
    await program.lap(watch, lambda event: facts(event["object"])[0] == "b" and watch.stop())


ROWS = {  # What the next lap gives with no version: on the same object, and on a new one.
    fail: (CAUGHT_UP, CAUGHT_UP),
    fall_silent: (CAUGHT_UP, CAUGHT_UP),
    time_out: (CAUGHT_UP, AFRESH),
    leave: (AFRESH, AFRESH),
    stop: (AFRESH, AFRESH),
}
INTERFACES = ["watch", "shared", "all", *(f"watch:{package}" for package in ASYNC_PACKAGES)]


@pytest.mark.parametrize("end", ROWS, ids=lambda end: end.__name__)
def test_a_lap_with_no_version_follows_the_table(real, namespace, end):
    def case(interface, same_object, index):
        home = f"{namespace}-{index}"
        real.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}})
        for name in "ab":
            real.apply(config_map(name, namespace=home))

        async def main():
            watch = program.new_watch()
            await end(program, watch, relay)
            real.delete("ConfigMap", f"{home}/a")
            watch = watch if same_object else program.new_watch()
            return names(await program.lap(watch, lambda event: event["type"] == "ADDED"))

        with Relay(real.port) as relay:
            program = Program(interface, functools.partial(real.configure, port=relay.port), home)
            return asyncio.run(main())

    cases = [(interface, same) for interface in INTERFACES for same in (True, False)]
    with ThreadPoolExecutor(4) as pool:
        results = [pool.submit(case, *each, index) for index, each in enumerate(cases)]
    assert {each: result.result() for each, result in zip(cases, results, strict=True)} == {
        (interface, same): ROWS[end][not same] for interface, same in cases
    }


@pytest.mark.parametrize("outlasts_a_lap", [False, True])
def test_an_outage_that_begins_as_a_healthy_lap_ends_hides_no_deletion(
    real, namespace, outlasts_a_lap
):
    def case(interface):
        home = f"{namespace}-{INTERFACES.index(interface)}"
        real.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}})
        for name in "ab":
            real.apply(config_map(name, namespace=home))

        async def main(outage):
            await time_out(program, program.new_watch(), relay)
            outage.callback(relay.reset)  # Or a frozen list would take 65 s to be replaced.
            outage.enter_context(relay.blackhole())
            real.delete("ConfigMap", f"{home}/a")
            if outlasts_a_lap:
                with outage, pytest.raises(TimeoutError):
                    await program.lap(program.new_watch(), timeout_seconds=1)
            else:
                threading.Timer(laps._PROMPT + 2, outage.close).start()
            lap = program.lap(program.new_watch(), lambda event: event["type"] == "ADDED")
            return names(await lap)

        with Relay(real.port) as relay, contextlib.ExitStack() as outage:
            program = Program(interface, functools.partial(real.configure, port=relay.port), home)
            return asyncio.run(main(outage))

    with ThreadPoolExecutor(len(INTERFACES)) as pool:
        assert list(pool.map(case, INTERFACES)) == [CAUGHT_UP] * len(INTERFACES)


@pytest.mark.parametrize("interface", [each for each in INTERFACES if each != "all"])
@pytest.mark.parametrize("given", ["position", "last", "highest"])
def test_a_lap_on_a_new_object_goes_on_through_lost_history(fake, interface, given):
    """The last of a listing is b, its highest is a, and its position is beyond both."""
    for name in "cba":
        fake.apply(config_map(name))
    fake.apply(config_map("elsewhere", namespace="kube-system"))
    program = Program(interface, fake.configure, "default")

    async def main():
        watch = program.new_watch()
        events = await program.lap(watch, timeout_seconds=0.3)
        versions = [facts(event["object"])[2] for event in events]
        version = {"last": versions[-1], "highest": max(versions, key=int)}.get(given)
        fake.delete("ConfigMap", "default/a")
        fake.expire()
        version = version or watch.resource_version
        return await program.lap(program.new_watch(), resource_version=version, timeout_seconds=0.5)

    assert names(asyncio.run(main())) == [("DELETED", "a")]


def test_the_textbook_loop_hears_of_a_deletion_in_an_outage(real, namespace):
    real.apply(config_map("a", namespace=namespace))
    with Relay(real.port) as relay:
        func = client.CoreV1Api(real.client(port=relay.port)).list_namespaced_config_map
        version = func(namespace).metadata.resource_version

        def lap():
            events = ResilientWatch().stream(
                func, namespace, resource_version=version, timeout_seconds=1
            )
            return names(events)

        assert lap() == []
        with relay.refuse():
            real.delete("ConfigMap", f"{namespace}/a")
            for _ in range(2):
                with pytest.raises(Exception, match=r"(?i)connect"):
                    lap()
            real.expire()
        assert lap() == [("DELETED", "a")]


@pytest.fixture
def failed_lap(fake):
    """Returns the list function of a lap that saw a and failed. a has since been deleted."""
    func = client.CoreV1Api(fake.client(token="ours")).list_namespaced_config_map

    def run():
        fake.apply(config_map("a"))
        events = ResilientWatch().stream(func, "default", timeout_seconds=0.3)
        next(events)
        with fake.fail(503), pytest.raises(client.ApiException):
            next(events)
        fake.delete("ConfigMap", "default/a")

    return func, run


def brief(watch, func, **kwargs):
    return names(watch.stream(func, "default", timeout_seconds=0.2, **kwargs))


def test_a_lap_that_fails_before_it_has_synced_hands_on_what_it_inherited(fake, failed_lap):
    func, run = failed_lap
    run()
    with fake.fail(503), pytest.raises(client.ApiException):
        brief(ResilientWatch(), func)
    watch = ResilientWatch(on_error=print, give_up=tenacity.stop_never)
    assert brief(watch, func, _request_timeout=9) == [("DELETED", "a")]


@pytest.mark.parametrize("other", [None, "thread", "token", "hook", "selector", "option"])
def test_a_new_object_inherits_only_from_its_like(fake, failed_lap, other):
    _, run = failed_lap
    ThreadPoolExecutor(1).submit(run).result() if other == "thread" else run()
    api = fake.client(token="other" if other == "token" else "ours")
    if other == "hook":
        api.configuration.refresh_api_key_hook = lambda c: c.api_key.update(BearerToken="other")
    watch = ResilientWatch(metadata_only=other == "option")
    kwargs = {"label_selector": "app=test"} if other == "selector" else {}
    events = brief(watch, client.CoreV1Api(api).list_namespaced_config_map, **kwargs)
    assert events == ([] if other else [("DELETED", "a")])


def test_an_error_of_one_source_lets_every_source_catch_up(fake):
    v1 = client.CoreV1Api(fake.client())
    sources = {"maps": functools.partial(v1.list_namespaced_config_map, "default")}
    fake.apply(config_map("a"))
    events = ResilientWatch().stream_all(sources | {"nodes": v1.list_node}, timeout_seconds=0.4)
    next(events)
    with fake.fail(503), pytest.raises(client.ApiException):
        next(events)
    fake.delete("ConfigMap", "default/a")
    assert names(ResilientWatch().stream_all(sources, timeout_seconds=0.2)) == [("DELETED", "a")]


@pytest.mark.parametrize("owner", ["thread", "task"])
def test_the_cache_that_is_kept_goes_with_its_thread_or_task(fake, owner):
    fake.apply(config_map("a"))
    program = Program(f"watch:{ASYNC_PACKAGES[0] * (owner == 'task')}", fake.configure, "default")

    async def lap():
        await program.lap(program.new_watch(), timeout_seconds=0.2)
        latest = laps.latest_of_task() if owner == "task" else laps.latest_of_thread()
        (kept,) = latest.ended.values()
        assert len(kept.cache.objects) == 1
        return weakref.ref(kept)

    async def main():
        task = asyncio.create_task(lap())
        await task
        await asyncio.sleep(0)
        return task

    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(asyncio.run, main()).result()
    gc.collect()
    assert task.result()() is None


def test_laps_leave_no_cache_for_the_collector(fake):
    func, kept = client.CoreV1Api(fake.client()).list_namespaced_config_map, []
    gc.disable()
    try:
        for _ in range(2):
            brief(ResilientWatch(), func)
            kept += map(weakref.ref, laps.latest_of_thread().ended.values())
        assert [reference() is None for reference in kept] == [True, False]
    finally:
        gc.enable()


def test_an_assigned_version_reads_back_until_a_stream_has_a_position(server, scripted_list):
    watch = ResilientWatch()
    for assigned, expected in ("102", [("ADDED", "c")]), ("101", [("ADDED", "b"), ("ADDED", "c")]):
        watch.resource_version = assigned
        assert brief(watch, scripted_list, resource_version=watch.resource_version) == expected
        assert watch.resource_version == "103"
    watch.resource_version = None
    assert watch.resource_version is None


def test_setting_the_stop_flag_ends_the_loop(scripted_list):
    watch = ResilientWatch()
    assert len([setattr(watch, "_stop", True) for _ in watch.stream(scripted_list, "default")]) == 1
    assert watch._stop
    watch.stream(scripted_list, "default")
    assert not watch._stop


def test_a_signal_handlers_exception_is_raised_while_credentials_are_compared(fake, failed_lap):
    def time_limit(number, frame):
        interrupted.set()
        raise TimeoutError("the job's limit")

    def slow_login(configuration):
        if not interrupted.is_set():
            time.sleep(0.2)  # So that the main thread has begun to wait.
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            interrupted.wait(5)

    failed_lap[1]()
    api, interrupted = fake.client(token="ours"), threading.Event()
    api.configuration.refresh_api_key_hook = slow_login
    before = signal.signal(signal.SIGUSR1, time_limit)
    try:
        with pytest.raises(TimeoutError, match="the job's limit"):
            brief(ResilientWatch(), client.CoreV1Api(api).list_namespaced_config_map)
    finally:
        signal.signal(signal.SIGUSR1, before)
