"""Finding threads and sockets that were left behind."""

import contextlib
import gc
import threading

import psutil

from tests.support.waiting import eventually


def sockets():
    """Both ends count, so a server of this process must have seen the client leave."""
    return {each[:5] for each in psutil.Process().net_connections("tcp")}


@contextlib.contextmanager
def no_leaks():
    """With the collector off, since clean-up must not wait for it."""
    threads, before = set(threading.enumerate()), sockets()
    gc.disable()
    try:
        yield
        eventually(lambda: not set(threading.enumerate()) - threads and not sockets() - before, 2)
    finally:
        gc.enable()
