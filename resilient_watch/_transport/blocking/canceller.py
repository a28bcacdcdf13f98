"""Ends a connect, a handshake or a read that another thread is blocked in."""

import contextlib
import socket


class SocketCanceller:
    """Holds a second descriptor of a socket, since TLS takes over the first.

    It takes no lock, so a signal handler may cancel.
    """

    def __init__(self) -> None:
        self._handle: socket.socket | None = None
        self._cancelled = False

    def hold(self, descriptor: int) -> None:
        self.release()
        self._handle = socket.socket(fileno=socket.dup(descriptor))
        if self._cancelled:
            self.release()
            raise ConnectionAbortedError("the request was abandoned")

    def cancel(self) -> None:
        self._cancelled = True
        if handle := self._handle:
            with contextlib.suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            handle.close()
