"""Ends a connect, a handshake or a read that another thread is blocked in."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from typing import Any


class SocketCanceller:
    """Keeps a socket's descriptor open until `release`, so that its number is never another's.

    Any thread may cancel, and so may a signal handler, since the lock is reentrant.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process = os.getpid()
        self._handle: Any = None
        self._cancelled = False

    def hold_new(self, sock: socket.socket) -> None:
        """For a socket that is about to connect. TLS will take over its own descriptor."""
        self._hold(sock.dup())

    def hold(self, sock: Any) -> None:
        """For a connected socket. It stays open while it has a file, which costs no descriptor."""
        self._hold(sock.makefile("rb", 0))

    def _hold(self, handle: Any) -> None:
        self._replace(handle)
        if self._cancelled:
            self.release()
            raise ConnectionAbortedError("the request was abandoned")

    def cancel(self) -> None:
        self._cancelled = True
        if self._process == os.getpid():  # A forked child must not cut its parent's connection.
            with self._lock, contextlib.suppress(OSError):
                if self._handle is not None:
                    with borrowed(self._handle) as sock:
                        sock.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        self._replace(None)

    def _replace(self, handle: Any) -> None:
        with self._lock if self._process == os.getpid() else contextlib.nullcontext():
            old, self._handle = self._handle, handle
        if old is not None:
            old.close()


@contextlib.contextmanager
def borrowed(holder: Any) -> Iterator[socket.socket]:
    """The plain socket under anything that has its descriptor."""
    sock = socket.socket(fileno=holder.fileno())
    try:
        yield sock
    finally:
        sock.detach()
