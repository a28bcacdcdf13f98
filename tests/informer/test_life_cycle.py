"""Starts, stops, forks, signals and the garbage collector."""

import asyncio
import contextlib
import itertools
import math
import subprocess
import sys
import threading

import pytest
import tenacity
from kubernetes import client
from kubernetes_asyncio import client as aio_client

from resilient_watch import Informer, aio, wait_for
from tests.informer.tools import in_asyncio, until
from tests.support.leaks import no_leaks
from tests.support.objects import names
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("cluster", ["real"], indirect=True)


def flags(informer):
    status = informer.status
    return informer.running, status.healthy, status.alive


def test_a_stopped_informer_is_alive_but_not_healthy(maps):
    with Informer(*maps) as informer:
        assert flags(informer) == (True, True, True)
    assert (flags(informer), informer.status.synced) == ((False, False, True), True)


def test_stop_cancels_a_handler_of_a_run_that_failed_before_this_one(fake, cluster):
    async def main():
        async with aio_client.ApiClient(fake.configure(aio_client.Configuration())) as api:
            func = aio_client.CoreV1Api(api).list_namespace
            informer = aio.Informer(func, give_up=tenacity.stop_after_attempt(1))
            blocked = asyncio.get_running_loop().create_future()
            called = []
            informer.subscribe(on_add=lambda obj: called.append(obj) or blocked)
            await informer.start()
            await until(lambda: called)
            with fake.fail(503):
                await until(lambda: not informer.running)
            await informer.start()
            await informer.stop()
            return blocked.cancelled()

    assert asyncio.run(main())


def test_a_system_exit_on_the_informers_thread_is_no_clean_end(put, maps):
    with Informer(*maps, indexes={"exit": sys.exit}) as informer:
        events = informer.events()
        put("a")
        with pytest.raises(RuntimeError, match="ended by SystemExit") as caught:
            next(events)
        assert (flags(informer), informer.status.last_error) == ((False,) * 3, caught.value)


def test_a_system_exit_in_a_handler_is_logged_and_its_subscription_goes_on(put, maps, caplog):
    put("a")
    put("b")
    with Informer(*maps) as informer:
        informer.subscribe(on_add=lambda obj: sys.exit(1))
        eventually(lambda: caplog.text.count("a handler failed") == 2)


def test_subscribers_that_come_between_a_stop_and_a_start_get_the_next_run(put, maps):
    put("a")
    with Informer(*maps) as informer:
        pass
    added = []
    informer.subscribe(added.append)
    events = informer.events()
    assert len(informer.store) == 1
    assert list(informer.events()) == []  # A reader that lost a race with stop() must not hang.
    with informer:
        assert names([next(events)]) == [("ADDED", "a")]
        eventually(lambda: added)
    assert list(events) == []


def test_an_informer_whose_thread_cannot_start_is_not_running(maps, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    informer = Informer(*maps)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", refuse)
        informer.start()
    assert flags(informer) == (False, False, False)
    with informer:
        assert flags(informer) == (True, True, True)


@contextlib.contextmanager
def interrupted(after, interrupt):
    """Call `interrupt` as a signal handler would be, at the start of our `after`th function."""
    calls = itertools.count()

    def trace(frame, event, arg):
        if "resilient_watch/" in frame.f_code.co_filename and next(calls) == after:
            interrupt()

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def test_a_keyboard_interrupt_or_a_stop_anywhere_in_the_start_leaks_nothing(maps, monkeypatch):
    def ctrl_c():
        raise KeyboardInterrupt

    def start_then_ctrl_c(thread, start=threading.Thread.start):
        start(thread)
        if threading.current_thread() is threading.main_thread():
            ctrl_c()

    with no_leaks():
        for after, stop in itertools.product(range(25), (False, True)):
            informer = Informer(*maps)
            informer.subscribe()
            interrupt = informer.stop if stop else ctrl_c
            with contextlib.suppress(KeyboardInterrupt):
                with interrupted(after, interrupt):
                    informer.__enter__()
                informer.stop()
            assert not informer.running
        monkeypatch.setattr(threading.Thread, "start", start_then_ctrl_c)
        with pytest.raises(KeyboardInterrupt), Informer(*maps):
            pass


def test_finalizing_an_iterator_waits_for_no_lock(maps):
    """The collector may do it on a thread that holds any lock at all."""
    with Informer(*maps) as informer:
        held = [informer.events()]
        with informer._run.lock, informer._lock:
            (collector := threading.Thread(target=held.clear)).start()
            collector.join(10)
            assert (collector.is_alive(), informer._run.sinks) == (False, set())


@pytest.mark.parametrize("wrapped", [False, True])
def test_two_asyncio_handlers_may_both_stop_their_informer(cluster, namespace, put, wrapped):
    put("a")

    async def test(func):
        informer, entered, left, both = aio.Informer(func, namespace), [], [], asyncio.Event()

        async def handler(obj):
            entered.append(obj)
            if len(entered) == 2:
                both.set()
            await both.wait()
            try:
                await (asyncio.gather(informer.stop()) if wrapped else informer.stop())
            finally:
                left.append(sys.exc_info()[0])

        informer.subscribe(handler)
        informer.subscribe(handler)
        await informer.start()
        await until(lambda: len(left) == 2)
        assert set(left) <= ({None, asyncio.CancelledError} if wrapped else {None})
        assert flags(informer) == (False, False, True)

    in_asyncio(cluster.configure, test)


def test_asyncio_subscribers_outlast_a_restart_a_stray_cancellation_and_each_other(
    cluster, namespace, put
):
    put("a")
    put("b")

    async def test(func):
        async with aio.Informer(func, namespace) as informer:
            pass
        added, taken = [], []

        async def handler(obj):
            added.append(obj)
            if sys.version_info >= (3, 11):
                (future := asyncio.Future()).cancel()
                await future

        async def read(events):
            async for event in events:
                taken.append(event)

        informer.subscribe(handler)
        async with informer:
            events = informer.events()
            readers = asyncio.gather(read(events), read(events))
            await until(lambda: len(added) == 2 and len(taken) >= 2)
        await asyncio.wait_for(readers, 10)
        assert len(taken) == 2

    in_asyncio(cluster.configure, test)


def test_an_asyncio_informer_whose_task_is_cancelled_at_once_is_not_running(cluster, namespace):
    async def test(func):
        await (informer := aio.Informer(func, namespace)).start()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        assert (await informer.wait_for_sync(10), flags(informer)) == (False, (False, False, True))

    in_asyncio(cluster.configure, test)


FORKING = """
import asyncio, gc, os, sys, threading
import kubernetes, kubernetes_asyncio
from resilient_watch import Informer, NotSynced, aio

def refuses(read):
    try:
        read()
    except NotSynced as error:
        return "fork" in str(error)

namespace, loop = sys.argv[2], asyncio.new_event_loop()
v1 = kubernetes.client.CoreV1Api(kubernetes.config.new_client_from_config(sys.argv[1]))
api = loop.run_until_complete(kubernetes_asyncio.config.new_client_from_config(sys.argv[1]))
func = kubernetes_asyncio.client.CoreV1Api(api).list_namespaced_config_map
blocking, later, stopped = (Informer(v1.list_namespaced_config_map, namespace) for _ in range(3))
asynchronous = aio.Informer(func, namespace)
with stopped:
    later.subscribe(lambda obj: heard.set())
heard = threading.Event()
events, async_events = blocking.__enter__().events(), asynchronous.events()
loop.run_until_complete(asynchronous.__aenter__())
loop.run_until_complete(asyncio.sleep(0.3))
locked, forked = threading.Event(), threading.Event()
def hold():
    with blocking._lock, blocking._run.lock:
        locked.set()
        forked.wait()
threading.Thread(target=hold).start()
locked.wait()

if not (child := os.fork()):
    for each in (blocking, asynchronous):
        assert not each.running and not each.status.healthy and not each.status.synced
        assert refuses(each.store.select) and refuses(lambda: len(each.store))
    assert refuses(lambda: next(events)) and not blocking.wait_for_sync()
    blocking.stop()
    with blocking, later:
        assert len(blocking.store) == len(stopped.store) == 1 and heard.wait(20)
    async def anew():
        await asynchronous.stop()
        async with asynchronous:
            assert len(asynchronous.store) == 1
    asyncio.run(anew())
    del blocking, asynchronous, events, async_events, loop, each
    gc.collect()
    sys.exit()

forked.set()
assert os.waitpid(child, 0)[1] == 0
v1.create_namespaced_config_map(namespace, {"metadata": {"name": "b"}})
for _ in "ab":
    next(events), loop.run_until_complete(asyncio.wait_for(anext(async_events), 10))
assert blocking.status.retries == asynchronous.status.retries == 0
loop.run_until_complete(asynchronous.stop())
loop.run_until_complete(api.close())
"""


def test_a_forked_child_starts_anew_and_exits_without_touching_the_parents_connections(
    cluster, namespace, put
):
    put("a")
    command = [sys.executable, "-c", FORKING, cluster.kubeconfig(), namespace]
    result = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert result.returncode == 0, result.stderr


def test_a_resync_brings_nothing_before_every_namespace_has_synced(maps, namespace, put):
    put("a")
    released, seen = threading.Event(), []

    def list_maps(namespace, **kwargs):
        if namespace == "default":
            released.wait(20)
        return maps[0](namespace, field_selector="metadata.name=a", **kwargs)

    informer = Informer(list_maps, namespaces=[namespace, "default"], resync=0.01)
    informer.subscribe(lambda obj: seen.append("add"), lambda old, new: seen.append("resync"))
    informer.start()
    try:
        eventually(lambda: informer.status.objects == 1)
        assert not informer.wait_for_sync(0.2)  # Twenty periods.
        released.set()
        eventually(lambda: len(seen) > 1)
        assert seen[:2] == ["add", "resync"]
    finally:
        released.set()
        informer.stop()


def test_a_wait_may_have_an_infinite_timeout(maps, put):
    put("a")
    informer = Informer(*maps)
    informer.start()
    try:
        assert informer.wait_for_sync(math.inf)
    finally:
        informer.stop()
    assert wait_for(*maps, until=bool, timeout=math.inf).metadata.name == "a"


def test_blocking_code_takes_no_coroutine_function_since_nothing_would_await_it(maps, put):
    put("a")

    async def never(obj):
        return False

    with pytest.raises(TypeError, match=r"never is a coroutine function.*resilient_watch\.aio"):
        wait_for(*maps, until=never, timeout=5)
    with pytest.raises(TypeError, match="never is a coroutine function"):
        Informer(*maps).subscribe(on_delete=never)


def test_without_list_a_subscriber_that_comes_before_the_sync_misses_no_object(
    real, cluster, namespace, put
):
    put("a")
    watch_only = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["watch"]}]
    v1 = client.CoreV1Api(real.client(real.user(watch_only, namespace)))
    informer, added = Informer(v1.list_namespaced_config_map, namespace), []
    informer.start()
    try:
        eventually(lambda: informer.status.objects == 1)
        informer.subscribe(lambda obj: added.append(obj.metadata.name))
        put("b")
        eventually(lambda: "b" in added)
        assert added == ["a", "b"]
    finally:
        informer.stop()
