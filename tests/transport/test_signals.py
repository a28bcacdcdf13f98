"""An exception from a signal handler is raised, whatever its type and wherever it lands."""

import functools
import signal
import threading
import time

import pytest
import urllib3
from kubernetes import client

from resilient_watch import ResilientWatch, wait_for
from resilient_watch._client.models import _tolerant
from resilient_watch._protocol.signals import from_signal_handler
from tests.support.model import status
from tests.support.waiting import eventually

TYPES = [TimeoutError, OSError, ConnectionError, ValueError, urllib3.exceptions.ProtocolError]
STAGES = {
    "reading": lambda exchange: (exchange.accept(), exchange.hang()),
    "awaiting-headers": lambda exchange: exchange.hang(),
    "backing-off": lambda exchange: exchange.answer(503, status(503), [("Retry-After", 60)]),
}
LOOPS = {
    "watch": lambda func: list(ResilientWatch().stream(func)),
    "wrapper": lambda func: list(ResilientWatch().stream(lambda **kwargs: func(**kwargs))),
    "shared": lambda func: list(ResilientWatch(shared=True).stream(func)),
    "all": lambda func: list(ResilientWatch().stream_all({"one": func})),
    "wait_for": lambda func: wait_for(func, until=lambda obj: False, timeout=30),
}


@pytest.fixture
def handle():
    """Installs a handler. SIGALRM itself belongs to the test runner."""
    previous = signal.getsignal(signal.SIGUSR1)
    yield functools.partial(signal.signal, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)


def interrupted(handle, kind, ready, loop):
    """Whether `loop` raises the very exception of a handler that runs once `ready()` is true."""
    mine = kind("time is up")

    def handler(number, frame):
        raise mine

    def send():
        eventually(ready)
        time.sleep(0.03)  # For the client to block; it has no condition that shows this.
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    handle(handler)
    sender = threading.Thread(target=send)
    sender.start()
    with pytest.raises(kind) as raised:
        loop()
    sender.join()
    return raised.value is mine


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("stage", STAGES)
def test_it_is_raised_from_every_wait(server, scripted_list, handle, stage, loop):
    func = functools.partial(scripted_list, "default")
    if (stage, loop) == ("backing-off", "wrapper"):  # Or urllib3 would sleep on its own thread.
        scripted_list.__self__.api_client.rest_client.pool_manager.connection_pool_kw["retries"] = 0
    for kind in TYPES if loop == "watch" else TYPES[:1]:
        server.when(lambda exchange: exchange.is_watch, STAGES[stage])
        assert interrupted(handle, kind, lambda: not server.rules[-1][2], lambda: LOOPS[loop](func))


@pytest.mark.parametrize("kind", TYPES[:3])
def test_it_is_raised_though_urllib3_has_wrapped_it(server, scripted_list, handle, kind):
    server.chunked = False
    func = functools.partial(scripted_list, "default")
    assert interrupted(handle, kind, lambda: server.watching, lambda: LOOPS["watch"](func))


@pytest.mark.client
@pytest.mark.parametrize("loop", ["watch", "wait_for"])
def test_it_is_raised_from_a_quiet_read_of_a_real_server(real, namespace, handle, loop):
    func = functools.partial(client.CoreV1Api(real.client()).list_namespaced_config_map, namespace)
    ready = time.monotonic() + 0.3
    assert interrupted(
        handle, TimeoutError, lambda: time.monotonic() > ready, lambda: LOOPS[loop](func)
    )


def plain(number, frame):
    del number, frame
    raise OSError


def starred(*args):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    raise OSError


class Limit:
    def __call__(self, number, frame):
        self.expire()

    def expire(self):
        raise OSError


@pytest.mark.parametrize("handler", [plain, starred, functools.partial(starred, 1), Limit()])
def test_a_handler_of_any_shape_is_recognised_even_while_a_field_is_converted(handle, handler):
    handle(handler)
    with pytest.raises(OSError):
        _tolerant(signal.raise_signal)(signal.SIGUSR1)


def test_an_error_raised_while_one_from_a_handler_is_handled_is_not_taken_for_it(handle):
    handle(plain)
    try:
        signal.raise_signal(signal.SIGUSR1)
    except OSError:
        with pytest.raises(OSError) as raised:
            Limit().expire()
        assert from_signal_handler(raised.value) is None
