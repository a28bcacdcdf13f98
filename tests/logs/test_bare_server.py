"""Pod logs from a server that knows little more than the log's URL."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.logs.stage import PACKAGES, Follower, side_by_side

SIX = "one\n\nsame\nsame\n42\nlast"
ENDED = {"status": {"containerStatuses": [{"name": "app", "state": {"terminated": {}}}]}}
FRACTIONS = {
    "one second": [".1", ".25", ".3", ".400000001", ".5", ".6"],
    "one timestamp": [".123456789"] * 6,
    "no fraction": [""] * 6,
    "no timestamps": None,
}


class Handler(BaseHTTPRequestHandler):
    """Honours `timestamps` and `sinceSeconds`, and no other option."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if not url.path.endswith("/log"):
            body = json.dumps(server.pod).encode()
            self.send_response(200 if server.pod else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        query, lines = dict(parse_qsl(url.query)), SIX.splitlines(keepends=True)
        if query.get("timestamps", "").lower() == "true" and server.fractions:
            second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(server.written))
            pairs = zip(server.fractions, lines, strict=True)
            lines = [f"{second}{fraction}Z {line}" for fraction, line in pairs]
        if time.time() - server.written > float(query.get("sinceSeconds", "inf")):
            lines = []
        body, end = "".join(lines).encode(), b"0\r\n\r\n"
        cut, server.cut = server.cut, None
        if cut:
            body = body[: body.rindex(b"same") + 2]
        if cut == "abruptly":
            end, self.close_connection = b"", True
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write((b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + end)


@contextmanager
def serve(**settings):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(settings, written=time.time())
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()

        def configure(configuration):
            configuration.host = f"http://127.0.0.1:{server.server_port}"
            configuration.proxy = None
            return configuration

        try:
            yield configure
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "cut", [None, pytest.param("abruptly", marks=pytest.mark.client), "cleanly"]
)
def test_six_lines_come_once_each_and_the_loop_ends(cut):
    def play(package, stamps, pod):
        with serve(fractions=FRACTIONS[stamps], pod=pod, cut=cut) as configure:
            log = Follower(package, configure, ("web", "default"), {})
            try:
                log.ends_with(SIX)
            finally:
                log.stop()
            assert len(log.retried) == (cut == "abruptly")

    pods = [None, {"kind": "Pod", "metadata": {"name": "web"}}, ENDED]
    side_by_side(play, [(p, stamps, pod) for p in PACKAGES for stamps in FRACTIONS for pod in pods])
