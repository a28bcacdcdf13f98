"""An HTTP gateway before a real API server, whose `rules` can throttle, cut or buffer."""

import contextlib
import http.client
import socket
import ssl

from tests.support.scripted import End, Exchange, Hangup, ScriptedServer


class Forwarded(Exchange):
    @contextlib.contextmanager
    def upstream(self):
        real = self.server.real
        tls = ssl.create_default_context(cafile=real.ca_file)
        connection = http.client.HTTPSConnection("127.0.0.1", real.port, timeout=40, context=tls)
        with contextlib.closing(connection):
            connection.request("GET", self.path, headers={"Authorization": f"Bearer {real.token}"})
            yield connection

    def list(self, cut_at=None):
        with self.upstream() as connection:
            response = connection.getresponse()
            body = response.read()
        if cut_at is None or len(body) <= cut_at:
            return self.answer(response.status, body)
        self.accept()
        self.send(body[:cut_at])
        raise Hangup

    def watch(self, buffered=False):
        """`buffered` holds everything, headers included, until the watch ends, as nginx does."""
        held = []
        with self.upstream() as connection:
            response = connection.getresponse()
            if not buffered:
                self.accept()
            self.server.upstreams.append(connection.sock)
            try:
                while data := response.read1():
                    held.append(data) if buffered else self.send(data)
            except http.client.HTTPException:
                raise Hangup from None
        if buffered:
            self.stream(*held)
        raise End


class Gateway(ScriptedServer):
    def __init__(self, real):
        super().__init__()
        self.real, self.RequestHandlerClass, self.upstreams = real, Forwarded, []

    def __exit__(self, *exc_info):
        self.hang_up_watches()
        super().__exit__(*exc_info)

    def hang_up_watches(self):
        while self.upstreams:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.upstreams.pop(), socket.SHUT_RDWR)
