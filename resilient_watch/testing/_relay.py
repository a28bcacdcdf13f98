"""A TCP relay between clients and a real server, whose connections can be broken on demand."""

import asyncio
import socket
from contextlib import suppress
from dataclasses import dataclass

from ._listener import Connection, Listener


@dataclass
class _Traffic:
    """All that a relay can know about a TLS connection."""

    awaits_answer: bool = True  # The client was the last to send.
    lost_data: bool = False  # The server sent something, or closed, during a freeze.
    released: bool = False  # It was frozen, and `release_frozen` has been called since.


class Relay(Listener):
    """Forwards `port` to `target_port`, both on loopback."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self._traffic: dict[Connection, _Traffic] = {}
        super().__init__(self._serve)

    def release_frozen(self) -> None:
        """Let no ordinary call hang on a frozen connection, and leave watches silent.

        A connection that awaits an answer is reset. Any other is a watch or is idle, and only on an
        idle one does the client ever send again. It then thaws, or is reset if it has lost data.
        """

        def must_reset(client: Connection) -> bool:
            traffic = self._traffic.get(client, _Traffic())
            traffic.released = client.frozen
            return client.frozen and traffic.awaits_answer

        self.reset(must_reset)

    async def _serve(self, client: Connection) -> None:
        traffic = self._traffic[client] = _Traffic()
        with socket.socket() as sock:
            server = Connection(sock)
            pumps = []
            try:
                if not client.frozen:
                    address = ("127.0.0.1", self.target_port)
                    await asyncio.get_running_loop().sock_connect(sock, address)
                    pumps.append(asyncio.create_task(self._down(server, client, traffic)))
                pumps.append(asyncio.create_task(self._up(client, server, traffic)))
                done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                del self._traffic[client]
                for pump in pumps:
                    pump.cancel()
                await asyncio.gather(*pumps, return_exceptions=True)

    async def _up(self, client: Connection, server: Connection, traffic: _Traffic) -> None:
        while data := await client.read():
            traffic.awaits_answer = True
            if traffic.released and not self.is_blackhole:
                if traffic.lost_data:
                    raise ConnectionResetError
                client.frozen = traffic.released = False
            if not client.frozen:
                with suppress(OSError):  # The other pump reports it, after the server's last bytes.
                    await server.send(data)

    async def _down(self, server: Connection, client: Connection, traffic: _Traffic) -> None:
        try:
            while (data := await server.read()) and not client.frozen:
                traffic.awaits_answer = False
                await self._pass_down(data, client)
        except OSError:
            if not client.frozen:
                raise
        if client.frozen:  # Not even the server's close gets through.
            traffic.lost_data = True
            await asyncio.Event().wait()

    async def _pass_down(self, data: bytes, client: Connection) -> None:
        await client.send(data)
