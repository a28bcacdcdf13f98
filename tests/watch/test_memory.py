"""What would make a process grow over days."""

import asyncio.sslproto
import functools
import gc
import tracemalloc

import pytest
import urllib3

from tests.support.leaks import no_leaks
from tests.support.objects import config_map
from tests.support.observers import Observer
from tests.support.relay import Relay


def test_dead_connections_are_freed_without_the_garbage_collector(real, namespace, driver):
    def tls_connections():
        kinds = (asyncio.sslproto.SSLProtocol, urllib3.connection.HTTPSConnection)
        return sum(type(obj) in kinds for obj in gc.get_objects())

    with Relay(real.port) as relay, no_leaks():
        before, configure = tls_connections(), functools.partial(real.configure, port=relay.port)
        with Observer(driver, configure, namespace, options={"on_error": None}) as observer:
            for count in range(6):
                real.apply(config_map(f"c{count}", namespace=namespace))
                observer.take(1)
                relay.reset()
            assert tls_connections() - before <= 3


@pytest.mark.client
def test_a_small_event_takes_no_large_buffer(real, namespace, driver):
    """One that is allocated for each read and then shrunk leaves holes all over the heap."""
    real.apply(config_map("a", namespace=namespace))
    with Observer(driver, real.configure, namespace) as observer:
        observer.take(1)
        real.apply(config_map("b", namespace=namespace))
        observer.take(1)
        tracemalloc.start()
        try:
            real.apply(config_map("c", namespace=namespace))
            observer.take(1)
            assert tracemalloc.get_traced_memory()[1] < 256 << 10
        finally:
            tracemalloc.stop()
