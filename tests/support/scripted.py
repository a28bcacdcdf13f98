"""The model server on a socket, with ways to say what no real server can be made to say."""

import contextlib
import gzip
import json
import select
import socket
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.support.model import Model, line, status
from tests.support.waiting import eventually


class Hangup(Exception):
    """Ends an exchange, and its connection, without another byte."""


class End(Exception):
    """Ends a watch cleanly."""


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        server = self.server
        self.query = dict(parse_qsl(urlsplit(self.path).query))
        self.is_watch = self.query.get("watch", "").lower() == "true"
        self.is_listing = not self.is_watch and "resourceVersion" not in self.query
        self.chunked, self.zipped = server.chunked, False
        server.requests.append(Request(self))
        try:
            if not server.intercept(self):
                self.watch() if self.is_watch else self.list()
        except End:
            self.close_connection = not self.chunked
            self.send(b"")
        except (Hangup, OSError):
            self.close_connection = True

    def answer(self, code, body, headers=()):
        body = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers = gzip.compress(body, 1), [*headers, ("Content-Encoding", "gzip")]
        self.begin(code, [*headers, ("Content-Length", len(body))])
        self.wfile.write(body)
        return True

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in [("Content-Type", "application/json"), *headers]:
            self.send_header(name, str(value))
        self.end_headers()

    def accept(self):
        self.zipped = self.is_watch and "gzip" in self.headers.get("Accept-Encoding", "")
        headers = [("Transfer-Encoding", "chunked") if self.chunked else ("Connection", "close")]
        self.begin(200, headers + [("Content-Encoding", "gzip")] * self.zipped)

    def send(self, data):
        data = gzip.compress(data) if self.zipped and data else data
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if self.chunked else data)

    def stream(self, *lines):
        """Answer 200 with these lines, and end cleanly."""
        self.accept()
        for each in lines:
            self.send(each)
        raise End

    def hang(self):
        """Say nothing until the client leaves."""
        while True:
            self.tick()

    def tick(self):
        if self.server.closing or select.select([self.connection], [], [], 0.005)[0]:
            raise Hangup

    def list(self):
        with self.server.lock:
            code, body = self.server.model.list(self.query)
        self.answer(code, body)

    def watch(self):
        server, model = self.server, self.server.model
        until = time.monotonic() + float(self.query.get("timeoutSeconds", 3600))
        with server.lock:
            at = int(self.query.get("resourceVersion") or model.revision)
            if at < model.compacted:
                self.stream(line("ERROR", status(410, "too old resource version")))
            self.accept()
            for obj in () if "resourceVersion" in self.query else model.state().values():
                self.send(line("ADDED", obj))
            server.watching = self
        try:
            while time.monotonic() < until:
                with server.lock:
                    action = server.actions.popleft() if server.actions else None
                    writes = model.after(at)
                if action:
                    action(self)
                for at, kind, obj in writes:  # noqa: B007
                    tamper = server.tampers.popleft() if server.tampers else Exchange.send
                    tamper(self, line(kind, obj))
                self.tick()
            raise End
        finally:
            if server.watching is self:
                server.watching = None


class Request:
    def __init__(self, exchange):
        self.time = exchange.server.clock()
        self.query, self.headers = exchange.query, exchange.headers
        self.is_watch, self.is_listing = exchange.is_watch, exchange.is_listing
        self.connection = exchange.client_address

    def __repr__(self):
        return f"<{self.time:.2f} {self.query}>"


class ScriptedServer(ThreadingHTTPServer):
    """Serves `model` properly, but for these:

    `rules` answer requests in its place, `actions` run in the open watch, and `tampers` send that
    watch's next events.
    """

    daemon_threads = False

    def __init__(self, ipv6=False):
        self.address_family = socket.AF_INET6 if ipv6 else socket.AF_INET
        super().__init__(("::1" if ipv6 else "127.0.0.1", 0), Exchange)
        self.url = f"http://{'[::1]' if ipv6 else '127.0.0.1'}:{self.server_port}"
        self.model = Model()
        self.clock = time.monotonic  # For the times of `requests`.
        self.lock = threading.RLock()
        self.requests, self.rules = [], []
        self.actions, self.tampers = deque(), deque()
        self.chunked, self.closing = True, False
        self.watching = None
        self.connections = set()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self.closing = True
        self.shutdown()
        self._thread.join()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def finish_request(self, request, address):
        self.connections.add(request)
        try:
            with contextlib.suppress(OSError):
                super().finish_request(request, address)
        finally:
            self.connections.discard(request)

    def configure(self, configuration):
        configuration.host, configuration.proxy = self.url, None
        return configuration

    def when(self, matches, respond, times=1):
        """Let `respond(exchange)` answer the next `times` requests that match."""
        self.rules.append([matches, respond, times])

    def intercept(self, exchange):
        with self.lock:
            rule = next((rule for rule in self.rules if rule[2] > 0 and rule[0](exchange)), None)
            if rule is None:
                return False
            rule[2] -= 1
        rule[1](exchange)
        return True

    @contextlib.contextmanager
    def unseen(self, ending=End):
        """What happens inside does not reach the open watch, which then ends."""
        eventually(lambda: self.watching)

        def end(exchange):
            raise ending

        with self.lock:
            self.actions.append(end)
            yield self.model

    def busiest_second(self):
        times = [request.time for request in self.requests]
        return max((sum(t <= other < t + 1 for other in times) for t in times), default=0)
