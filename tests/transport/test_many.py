"""What each of many streams costs, and how they share a server."""

import asyncio
import contextlib
import errno
import functools
import os
import socket
import ssl
import threading
import time
import types

import pytest
from kubernetes import client

from resilient_watch import Informer, ResilientWatch, aio
from resilient_watch._transport import base
from resilient_watch._transport.asyncio import pacing as asyncio_pacing
from resilient_watch._transport.blocking import chunks, pacing
from resilient_watch._transport.blocking.waker import Waker
from resilient_watch._transport.tls import with_shared_context
from tests.support.leaks import no_leaks
from tests.support.objects import config_map
from tests.support.observers import DRIVERS
from tests.support.relay import Relay
from tests.support.scripted import Hangup, ScriptedServer
from tests.support.waiting import eventually
from tests.transport.tools import lease_client, run_async

MANY = 3 * base.AT_ONCE


def descriptors_to(port):
    """Each of this process's descriptors that is connected to `port`."""
    found = []
    for name in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            sock = socket.socket(fileno=int(name))
            try:
                found += [int(name)] * (sock.getpeername()[1:2] == (port,))
            finally:
                sock.detach()
    return found


@pytest.mark.client
def test_each_connection_is_one_descriptor_with_a_keepalive_under_30_s(real, namespace, observe):
    def configure(configuration):
        configuration.keep_alive = True  # Client 37's own, which takes minutes.
        return real.configure(configuration, port=relay.port)

    with Relay(real.port) as relay:
        observers = observe(DRIVERS, configure, namespace)
        for value in "12":  # The second comes from an open watch.
            real.apply(config_map("a", value, namespace))
            eventually(lambda v=value: all(each.state.get("a", "?")[-1] == v for each in observers))
        with contextlib.closing(lease_client(real.client(port=relay.port))) as rest:
            rest.request("GET", "/api", None, 20)
            descriptors = descriptors_to(relay.port)
            assert len(descriptors) == len(observers) + 1
            for descriptor in descriptors:
                with socket.socket(fileno=os.dup(descriptor)) as sock:
                    option = functools.partial(sock.getsockopt, socket.IPPROTO_TCP)
                    idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
                    assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
                    assert (
                        option(idle) + option(socket.TCP_KEEPINTVL) * option(socket.TCP_KEEPCNT)
                        < 30
                    )
        for observer in observers:
            observer.stop()


def test_a_link_that_tcp_gave_up_on_is_no_quiet_end(server, scripted_list, monkeypatch):
    def dead(sock):
        monkeypatch.undo()
        raise TimeoutError(errno.ETIMEDOUT, "Connection timed out")

    monkeypatch.setattr("resilient_watch._transport.blocking.response.arrivals", dead)
    server.actions.append(lambda exchange: exchange.send(b"\n"))
    errors = []
    watch = ResilientWatch(on_error=lambda error: (errors.append(error), watch.stop()))
    list(watch.stream(scripted_list, "default", timeout_seconds=10))
    assert "Connection timed out" in str(errors[0])


@pytest.mark.client
def test_streams_share_a_tls_context_until_its_files_change(real, namespace, tmp_path, monkeypatch):
    loads, load = [], ssl.SSLContext.load_verify_locations
    ca_file = tmp_path / "ca.pem"

    def counted(context, file=None, *args):
        loads.extend([file] * (file == str(ca_file)))
        return load(context, file, *args)

    real.apply(config_map("a", namespace=namespace))
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", counted)
    configuration = real.configure(client.Configuration())
    configuration.ssl_ca_cert = str(ca_file)
    func = client.CoreV1Api(client.ApiClient(configuration)).list_namespaced_config_map
    with open(real.ca_file) as trusted:
        ca_file.write_text(trusted.read())
    assert all(next(ResilientWatch().stream(func, namespace)) for _ in range(3))
    assert len(loads) == 1
    real.client_ca.cert_pem.write_to_path(ca_file)
    with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"):
        next(ResilientWatch().stream(func, namespace))


def test_clients_with_other_tls_settings_never_share_a_context(real, tmp_path):
    identity = tmp_path / "jane.pem"
    real.client_ca.issue_cert("jane").private_key_and_cert_chain_pem.write_to_path(identity)
    changes = [
        {},
        {"cert_reqs": "CERT_NONE"},
        {"assert_hostname": "a"},
        {"cert_file": f"{identity}"},
    ]
    settings = [{"ca_certs": real.ca_file, **change} for change in changes]
    assert len({with_shared_context(each)["ssl_context"] for each in settings * 2}) == len(changes)
    missing = {"ca_certs": str(tmp_path / "missing")}
    assert with_shared_context(missing) == missing


@contextlib.contextmanager
def informers(server, count):
    func = client.CoreV1Api(client.ApiClient(server.configure(client.Configuration())))
    started = [Informer(func.list_namespaced_config_map, "default") for _ in range(count)]
    try:
        for informer in started:
            informer.start()
        yield started
    finally:
        for informer in started:
            informer.stop()


def hold_lists(server):
    release = threading.Event()
    server.when(lambda e: e.is_listing, lambda e: (release.wait(30), e.list()), times=MANY)
    return release


def test_requests_take_turns_and_hold_up_no_other_server(server, monkeypatch):
    monkeypatch.setattr(pacing, "SLOW", 600)
    release = hold_lists(server)
    with informers(server, MANY) as waiting:
        eventually(lambda: len(server.requests) == base.AT_ONCE)
        with ScriptedServer() as other, informers(other, 1) as (informer,):
            assert informer.wait_for_sync(20)
        assert len(server.requests) == base.AT_ONCE
        waiting.pop().stop()  # While it waits for its turn.
        release.set()
        assert all(each.wait_for_sync(20) for each in waiting)


def test_requests_that_get_no_answer_give_up_their_turn(server):
    release = hold_lists(server)
    with no_leaks(), informers(server, MANY):
        eventually(lambda: len(server.requests) == MANY)
        release.set()


@pytest.mark.parametrize(("slow", "at_once"), [(600, base.AT_ONCE), (base.SLOW, MANY)])
def test_asyncio_requests_take_turns_in_the_same_way(server, monkeypatch, slow, at_once):
    monkeypatch.setattr(asyncio_pacing, "SLOW", slow)
    release = hold_lists(server)

    async def test(api, func):
        started = [aio.Informer(func, "default") for _ in range(MANY)]
        for informer in started:
            await informer.start()
        await asyncio.to_thread(eventually, lambda: len(server.requests) >= at_once)
        assert not await started[-1].wait_for_sync(0.1)
        assert len(server.requests) == at_once
        release.set()
        for informer in started:
            assert await informer.wait_for_sync(20)
            await informer.stop()

    run_async("kubernetes_asyncio", server.configure, test)


def test_a_probe_whose_turn_comes_after_an_outage_gives_way_to_the_listing(server, monkeypatch):
    monkeypatch.setattr(pacing, "SLOW", 600)
    with informers(server, 1) as (informer,):
        eventually(lambda: server.watching)
        release = hold_lists(server)
        with informers(server, base.AT_ONCE):  # They take every turn.
            eventually(lambda: len(server.requests) == 2 + base.AT_ONCE)
            with server.unseen(Hangup) as model:
                model.put("d")
            eventually(lambda: informer.status.retries)
            time.sleep(2)
            release.set()
            eventually(lambda: "default/d" in informer.store)
    limits = [request.query["limit"] for request in server.requests if not request.is_watch]
    assert limits == ["500"] * (2 + base.AT_ONCE)


@pytest.mark.client
def test_the_connection_of_an_expired_watch_is_used_again(server, observe, driver):
    (observer,) = observe([driver], server.configure)
    with server.unseen() as model:
        model.put("d")
        model.expire()
    eventually(lambda: "d" in observer.state and server.watching)
    assert sum(request.is_listing for request in server.requests) >= 2
    assert len({request.connection for request in server.requests}) == 1


def test_a_failure_that_waits_behind_others_is_dated_rightly_and_can_be_stopped(server, observe):
    def broken_watch():
        (observer,) = observe(["watch"], server.configure)
        with server.unseen(Hangup):
            pass
        eventually(lambda: not server.watching)
        return observer

    with pacing.one_at_a_time(Waker(), lambda: False):
        stopped = broken_watch()
        stopped.stop()
        assert not stopped.running
        waiting = broken_watch()
        time.sleep(2.5)
        assert len(server.requests) == 4
        server.model.restore(server.model.revision - 1)
        server.model.put("d")  # The server is back at our version, so only a listing can tell.
    eventually(lambda: sorted(waiting.state) == ["a", "b", "d"])


@pytest.mark.parametrize(("gap", "pauses"), [(0.0001, True), (0.01, False)])
def test_only_a_burst_is_read_in_intervals(monkeypatch, gap, pauses):
    class Paced(socket.socket):
        """Gets a byte every `gap` seconds of virtual time."""

        now, sent = 0.0, 0

        def recv_into(self, buffer):
            due = (self.sent + 1) * gap
            if due > self.now and self.gettimeout() == 0:
                raise BlockingIOError
            self.now, self.sent = max(self.now, due), self.sent + 1
            buffer[0] = self.sent % 256
            return int(self.sent <= 1000)

        def sleep(self, seconds):
            self.now += seconds

    with Paced() as sock:
        clock = types.SimpleNamespace(monotonic=lambda: sock.now, sleep=sock.sleep)
        monkeypatch.setattr(chunks, "time", clock)
        pieces = []
        for piece in chunks.arrivals(sock):
            first_came_at = (sum(map(len, pieces)) + 1) * gap
            assert sock.now - first_came_at < (0.0011 if pauses else 1e-9)
            pieces.append(piece)
            if sock.sent >= 1000:
                break
    assert b"".join(pieces) == bytes(number % 256 for number in range(1, 1001))
    assert len(pieces) < 120 if pauses else len(pieces) == 1000
