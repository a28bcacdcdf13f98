"""A proxy on loopback that speaks both HTTP CONNECT and SOCKS5, and leads to one local port."""

import asyncio
import base64
import re
import select
import socket
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress

from tests.support.relay import Relay


class Proxy(Relay):
    def __init__(self, target_port, login=None):
        super().__init__(target_port)
        self.login = login
        self.hosts = []  # What clients asked for, once they had logged in.

    async def _serve(self, client):
        greeting = await client.receive()
        handshake = self._socks if greeting.startswith(b"\5") else self._connect
        if await asyncio.wait_for(handshake(client, greeting), 30):
            await super()._serve(client)

    async def _connect(self, client, request):
        while not request.endswith(b"\r\n\r\n"):
            request += await client.receive()
        sent = re.search(rb"(?i)proxy-authorization: Basic (\S+)", request)
        if self.login != (sent and base64.b64decode(sent[1]).decode()):
            await client.send(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return False
        self.hosts.append(request.split()[1].decode().rpartition(":")[0])
        await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
        return True

    async def _socks(self, client, greeting):
        await client.send(b"\5\2" if self.login else b"\5\0")
        if self.login:
            sent = await client.receive()
            user, password = sent[2 : 2 + sent[1]], sent[3 + sent[1] :]
            accepted = (user + b":" + password).decode() == self.login
            await client.send(b"\1\0" if accepted else b"\1\1")
            if not accepted:
                return False
        request = await client.receive()
        by_name = request[3] == 3
        self.hosts.append(request[5:-2].decode() if by_name else ".".join(map(str, request[4:-2])))
        await client.send(b"\5\0\0\1" + bytes(6))
        return True


@contextmanager
def behind_tls(port, ca):
    """Yields a port that takes TLS with a certificate from `ca`, and leads to `port`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(context)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", port)) as inner,
            ):
                while True:
                    source = select.select([outer, inner], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (inner if source is outer else outer).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
