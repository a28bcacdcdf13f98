"""A loopback TCP server whose connections can be broken on demand.

Every connection is a task on one private event loop, so whatever they share needs no lock. Other
threads reach that state through `Listener.call`. A fault is active once its method returns.
"""

import asyncio
import socket
import struct
import sys
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_SHARE_PORT = getattr(socket, "SO_REUSEPORT", socket.SO_REUSEADDR)
_NO_LINGER = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


class Connection:
    """One TCP connection. Once `frozen`, it drops all data but still notices the peer's close."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock = sock
        self.frozen = False
        self._buffer = memoryview(bytearray(1 << 16))  # Reused, or the heap would fragment.

    async def read(self) -> bytes:
        """Return the next bytes, even if frozen, or none once the peer has closed."""
        await asyncio.sleep(0)  # A socket that always has data would starve the others.
        size = await asyncio.get_running_loop().sock_recv_into(self.sock, self._buffer)
        return bytes(self._buffer[:size])

    async def receive(self) -> bytes:
        """Like `read`, but drop whatever arrives while frozen."""
        while (data := await self.read()) and self.frozen:
            pass
        return data

    async def send(self, data: bytes) -> None:
        if not self.frozen:
            await asyncio.get_running_loop().sock_sendall(self.sock, data)


class Listener:
    """Runs `serve` for each connection. If that returns the connection is closed, or else reset."""

    def __init__(self, serve: Callable[[Connection], Coroutine[Any, Any, None]]) -> None:
        self._handler = serve
        # Bound for as long as we live, so that the port stays ours while nothing listens on it.
        self._reservation = _bind(0)
        self.port: int = self._reservation.getsockname()[1]
        self.accepted = 0
        self.connections: dict[Connection, asyncio.Task[None]] = {}
        self._socket: socket.socket | None = None
        self._faults: Counter[str] = Counter()  # How many blocks of each are active.
        self._loop = asyncio.SelectorEventLoop()
        self._listen()
        self._thread = threading.Thread(
            target=self._loop.run_forever, name=f"listener-{self.port}", daemon=True
        )
        self._thread.start()

    @property
    def is_blackhole(self) -> bool:
        return self._faults["blackhole"] > 0

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the connections' thread, and return its result."""

        async def run() -> T:
            return function()

        return self._wait(run)

    @contextmanager
    def during(self, begin: Callable[[], object], end: Callable[[], object]) -> Iterator[None]:
        """Run one function before a block and one after it, both on the connections' thread."""
        self.call(begin)
        try:
            yield
        finally:
            self.call(end)

    def reset(self, which: Callable[[Connection], bool] = lambda _: True) -> None:
        """Send a TCP reset on open connections."""

        async def cancel() -> None:
            self._accept()
            tasks = [task for each, task in self.connections.items() if which(each)]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        self._wait(cancel)

    def freeze(self) -> None:
        """Make the connections that are open now pass nothing more."""

        def mark() -> None:
            self._accept()
            for connection in self.connections:
                connection.frozen = True

        self.call(mark)

    @contextmanager
    def blackhole(self) -> Iterator[None]:
        """Freeze the open connections, and each one that opens during the block."""
        with self._active("blackhole"):
            self.freeze()
            yield

    @contextmanager
    def refuse(self) -> Iterator[None]:
        """Reset the open connections, and refuse new ones during the block."""
        with self._active("refuse"):
            self.reset()
            yield

    def close(self) -> None:
        self.call(partial(self._count, "refuse", 1))
        self.reset()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._reservation.close()

    def _wait(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._loop.is_closed():
            raise RuntimeError("This server has stopped: use it inside its `with` block.")
        return asyncio.run_coroutine_threadsafe(work(), self._loop).result()

    def _active(self, fault: str) -> AbstractContextManager[None]:
        return self.during(partial(self._count, fault, 1), partial(self._count, fault, -1))

    def _count(self, fault: str, step: int) -> None:
        self._accept()
        self._faults[fault] += step
        if self._socket and self._faults["refuse"]:
            self._loop.remove_reader(self._socket)
            self._socket.close()
            self._socket = None
        elif not (self._socket or self._faults["refuse"]):
            self._listen()

    def _listen(self) -> None:
        self._socket = _bind(self.port)
        self._socket.listen(1024)
        self._socket.setblocking(False)
        self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        """Accept the whole backlog. Its clients consider themselves connected, so faults apply."""
        while self._socket:
            try:
                connection = Connection(self._socket.accept()[0])
            except OSError:
                return
            connection.frozen = self.is_blackhole
            self.accepted += 1
            task = self.connections[connection] = self._loop.create_task(self._handler(connection))
            task.add_done_callback(partial(self._finish, connection))

    def _finish(self, connection: Connection, task: asyncio.Task[None]) -> None:
        del self.connections[connection]
        with connection.sock as sock:
            error = None if task.cancelled() else task.exception()
            if error or task.cancelled():
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        if error and not isinstance(error, OSError):
            raise error  # For the loop to log: this is a bug, not a broken connection.


def _bind(port: int) -> socket.socket:
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, _SHARE_PORT, 1)
    sock.bind(("127.0.0.1", port))
    return sock
