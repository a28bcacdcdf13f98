"""A TCP relay that breaks connections on demand, to stand between a client and a server."""

import asyncio
import socket
from contextlib import suppress

from resilient_watch.testing._listener import Connection, Listener


class Relay:
    """Forwards `port` to `target_port`, both on loopback.

    with Relay(cluster.port) as relay:
        api = cluster.client(port=relay.port)
        relay.reset()
    """

    def __init__(self, target_port):
        self.target_port = target_port
        self.bytes_down = 0
        self.cuts = 0
        self._until_cut = None

    def __enter__(self):
        self._listener = Listener(self._serve)
        self.port = self._listener.port
        return self

    def __exit__(self, *exc_info):
        self._listener.close()

    @property
    def accepted(self):
        return self._listener.accepted

    @property
    def open(self):
        """Connections open now. A frozen one counts until its client closes it."""
        return len(self._listener.connections)

    def reset(self):
        """Send a TCP reset on every open connection."""
        self._listener.reset()

    def refuse(self):
        """Within this block, open connections are reset and new ones refused."""
        return self._listener.refuse()

    def freeze(self):
        """Connections open now stay open and never pass anything again. New ones work."""
        self._listener.freeze()

    def blackhole(self):
        """Within this block, open and new connections freeze. They stay frozen after it."""
        return self._listener.blackhole()

    def cut_after(self, n_bytes):
        """Pass `n_bytes` more to clients, then reset the connection that carried the last."""
        self._listener.call(lambda: setattr(self, "_until_cut", n_bytes))

    async def _serve(self, client):
        with socket.socket() as sock:
            server = Connection(sock)
            pumps = []
            try:
                if not client.frozen:
                    address = ("127.0.0.1", self.target_port)
                    await asyncio.get_running_loop().sock_connect(sock, address)
                    pumps.append(asyncio.create_task(self._down(server, client)))
                pumps.append(asyncio.create_task(self._up(client, server)))
                done, _ = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for pump in pumps:
                    pump.cancel()
                await asyncio.gather(*pumps, return_exceptions=True)

    async def _up(self, client, server):
        while data := await client.receive():
            with suppress(OSError):  # The other pump reports it, after the server's last bytes.
                await server.send(data)

    async def _down(self, server, client):
        try:
            while (data := await server.receive()) and not client.frozen:
                await self._pass_down(data, client)
        except OSError:
            if not client.frozen:
                raise
        if client.frozen:  # Not even the server's close gets through.
            await asyncio.Event().wait()

    async def _pass_down(self, data, client):
        cut = self._until_cut is not None and len(data) >= self._until_cut
        if cut:
            data, self._until_cut = data[: self._until_cut], None
            self.cuts += 1
        elif self._until_cut is not None:
            self._until_cut -= len(data)
        self.bytes_down += len(data)
        await client.send(data)
        if cut:
            raise ConnectionResetError
