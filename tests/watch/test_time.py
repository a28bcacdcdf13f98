"""Deadlines, and `stop()` at every stage."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest
import tenacity
from kubernetes import client

from resilient_watch import ResilientWatch
from tests.support.leaks import no_leaks
from tests.support.model import status
from tests.support.observers import DRIVERS, Observer
from tests.support.scripted import End
from tests.support.waiting import eventually

pytestmark = pytest.mark.client


def hang(exchange):
    exchange.hang()


def half_a_list(exchange):
    exchange.accept()
    exchange.send(b'{"kind":"ConfigMapList","items":[')
    exchange.hang()


def dead_watch(exchange):
    exchange.accept()
    exchange.hang()


def unavailable(exchange):
    exchange.answer(503, status(503), [("Retry-After", 60)])


STAGES = {
    "awaiting-a-list": (False, hang),
    "listing": (False, half_a_list),
    "awaiting-a-watch": (True, hang),
    "reading": (True, dead_watch),
    "backing-off": (True, unavailable),
}


def stall(server, stage):
    in_watch, respond = STAGES[stage]
    server.when(lambda exchange: exchange.is_watch == in_watch, respond)
    return lambda: server.rules[0][2] == 0


def stops_in_time(observer):
    time.sleep(0.1)  # For the client to block; it has no condition that shows this.
    started = time.monotonic()
    observer.stop()
    assert time.monotonic() - started < 1
    assert observer.failure is None


@pytest.mark.parametrize(
    "interface", [*DRIVERS, "shared", "all", "informer", f"informer:{DRIVERS[1][6:]}"]
)
@pytest.mark.parametrize("stage", STAGES)
def test_stop_ends_the_loop_and_leaves_nothing(server, stage, interface):
    reached = stall(server, stage)
    with no_leaks(), Observer(interface, server.configure) as observer:
        eventually(reached)
        stops_in_time(observer)


@pytest.mark.parametrize("stage", STAGES)
def test_stop_ends_the_loop_of_a_wrapper(server, stage):
    reached = stall(server, stage)
    with Observer("wrapper", server.configure) as observer:
        eventually(reached)
        stops_in_time(observer)


@pytest.mark.parametrize("stage", ["connecting", "shaking-hands"])
def test_stop_ends_a_connection_that_is_still_being_made(driver, stage):
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        if stage == "connecting":  # With the backlog full, the kernel ignores the next.
            stack.enter_context(socket.create_connection(listener.getsockname()))

        def configure(configuration):
            configuration.host = f"https://127.0.0.1:{listener.getsockname()[1]}"
            return configuration

        with no_leaks(), Observer(driver, configure) as observer:
            eventually(lambda: observer.subject)
            time.sleep(0.3)
            stops_in_time(observer)


def test_stop_works_from_the_body_and_from_a_signal_handler(scripted_list):
    watch = ResilientWatch()
    assert len([watch.stop() for _ in watch.stream(scripted_list, "default")]) == 1
    previous = signal.signal(signal.SIGUSR1, lambda *_: watch.stop())
    main = threading.main_thread().ident
    threading.Timer(0.5, signal.pthread_kill, (main, signal.SIGUSR1)).start()
    try:
        assert len(list(watch.stream(scripted_list, "default"))) == 3
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_stream_clears_the_stop_flag_when_it_is_called(server, scripted_list):
    watch = ResilientWatch()
    watch.stop()
    assert next(watch.stream(scripted_list, "default"))["type"] == "ADDED"
    events = watch.stream(scripted_list, "default")
    watch.stop()
    assert (list(events), len(server.requests)) == ([], 1)


@pytest.mark.parametrize("shared", [False, True])
def test_break_leaves_no_socket_or_thread(server, scripted_list, shared):
    watch = ResilientWatch(shared=shared)
    with no_leaks():
        for count, _ in enumerate(watch.stream(scripted_list, "default"), 1):
            with server.lock:
                server.model.put(f"more-{count}")
            if count == 4:
                break


@pytest.mark.parametrize("interface", [*DRIVERS, "wrapper", "shared"])
@pytest.mark.parametrize("stage", STAGES)
def test_the_deadline_holds_and_only_a_dead_watch_looks_calm(server, stage, interface):
    stall(server, stage)
    with Observer(interface, server.configure, timeout_seconds=2) as observer:
        observer.join()
    assert 1.5 < time.monotonic() - server.requests[0].time < 3
    assert (observer.failure is None) == (stage == "reading")


@pytest.mark.parametrize("interface", [*DRIVERS, "shared"])
def test_a_listing_that_keeps_arriving_outlasts_the_deadline(server, interface):
    def trickle(exchange):
        body = json.dumps(server.model.list(exchange.query)[1]).encode()
        exchange.accept()
        for start in range(0, len(body), 80):
            exchange.send(body[start : start + 80])
            time.sleep(0.2)
        raise End

    server.when(lambda exchange: exchange.is_listing, trickle, times=3)
    with Observer(interface, server.configure, limit=1, timeout_seconds=1) as observer:
        observer.join()
    assert (observer.failure, len(observer.seen)) == (None, 3)


def test_status_follows_the_stream_through_an_outage(server):
    options = {"backoff": tenacity.wait_fixed(0.3)}
    observer = Observer("watch", server.configure, options=options, _request_timeout=2)
    assert ResilientWatch().status == ResilientWatch().status.__class__()
    with observer:
        eventually(lambda: observer.subject and observer.subject.status.healthy)
        healthy = observer.subject.status
        assert (healthy.synced, healthy.objects, healthy.events, healthy.retries) == (True, 3, 3, 0)
        server.when(lambda e: e.is_watch, lambda e: e.answer(500, status(500)), times=999)
        eventually(lambda: not observer.subject.status.healthy)
        failing = observer.subject.status
        assert (failing.synced, failing.alive, failing.last_error.status) == (True, True, 500)
        assert failing.seconds_since_contact > 2
        server.rules.clear()
        eventually(lambda: observer.subject.status.healthy)
    with pytest.raises(AttributeError):
        healthy.synced = False


def test_a_stopped_watch_leaves_the_other_connections_of_its_thread_working(real, namespace):
    """Only a recent OpenSSL can fail this, so the version matrix is where it counts."""
    configuration = real.configure(client.Configuration())
    configuration.retries = False
    v1, watch = client.CoreV1Api(client.ApiClient(configuration)), ResilientWatch()
    v1.read_namespace(namespace)
    threading.Timer(1, watch.stop).start()
    assert list(watch.stream(v1.list_namespaced_config_map, namespace)) == []
    slow = {"watch": True, "timeout_seconds": 1, "_request_timeout": (20, 20)}
    assert v1.list_namespaced_config_map(namespace, _preload_content=False, **slow).read() == b""


@pytest.mark.parametrize(
    "stream",
    ["ResilientWatch(shared=True).stream(func)", "ResilientWatch().stream_all({1: func})"],
)
@pytest.mark.parametrize("stalled", [True, False])
def test_a_program_exits_cleanly_while_a_stream_is_open(server, stream, stalled):
    program = f"""
import functools, sys, time
from kubernetes import client
from resilient_watch import ResilientWatch
configuration = client.Configuration(host=sys.argv[1])
v1 = client.CoreV1Api(client.ApiClient(configuration))
func = functools.partial(v1.list_namespaced_config_map, "default")
events = {stream}
next(events)
time.sleep(0.3)
"""
    if stalled:
        stall(server, "awaiting-a-watch")
    command = [sys.executable, "-c", program, server.url]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
