"""A TLS server that replays a listing of more pods than there is time to write.

Pages are gzipped as the API server does it, and refused to a client that does not accept gzip.
"""

import functools
import gzip
import json
import random
import select
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import msgspec

from . import objects
from .collection import checksums
from .subject import Load

SMALL_NAMESPACE, SMALL_NAMESPACE_PODS = "small", 10
_PAGE = 500
_LISTED = 10_000_000  # The version of the listing.
_EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}


@contextmanager
def replay(bench, *sizes, changing=False):
    """Give a load for a warm-up, and then one for each size.

    If `changing`, a watch changes a tenth of the pods and ends in a 410. The relist undoes that.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    tls, certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), Path(bench.cluster.ca_file)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    kubeconfig = bench.cluster.kubeconfig(port=server.server_port)
    server.scripts = {
        f"pods-{size}": _Script(bench, size, size // 10 if changing else 0, kubeconfig)
        for size in (objects.WORKLOADS, *sizes)
    }
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield [script.load for script in server.scripts.values()]
        finally:
            server.shutdown()


class _Script:
    """All that is served for one collection, made before any subject is timed."""

    def __init__(self, bench, size, changes, kubeconfig):
        def load(count, sums, **extra):
            call, arguments = ["CoreV1Api", "list_namespaced_pod"], {"namespace": f"pods-{size}"}
            return Load(str(size), kubeconfig, call, arguments, count, sums, "pod", **extra)

        starts = range(0, size, _PAGE)
        pages = [_page(bench, n, min(n + _PAGE, size), last=n == starts[-1]) for n in starts]
        self.pages = [body for body, _ in pages]
        self.load = load(size, {"pod": sum(total for _, total in pages)})
        self.events = []
        if changes:
            numbers = random.Random(size).sample(range(size), changes)
            before = [_stored(bench, n, n + 1) for n in numbers]
            after = [_stored(bench, n, _LISTED + i) for i, n in enumerate(numbers, 1)]
            events = [*({"type": "MODIFIED", "object": pod} for pod in after), _EXPIRED]
            self.events = [msgspec.json.encode(event) + b"\n" for event in events]
            self.load.then = [
                load(changes, checksums(after, "pod"), version=str(_LISTED)),
                load(changes, checksums(before, "pod")),
            ]


@functools.cache
def _page(bench, start, end, last):
    """Replicas are neighbours, as they are in a listing sorted by name."""
    numbers = sorted(range(start, end), key=lambda number: number % objects.WORKLOADS)
    pods = [_stored(bench, number, number + 1) for number in numbers]
    for pod in pods:
        del pod["kind"], pod["apiVersion"]
    metadata = {
        "resourceVersion": str(_LISTED),
        **({} if last else {"continue": str(end // _PAGE)}),
    }
    page = {"kind": "PodList", "apiVersion": "v1", "metadata": metadata, "items": pods}
    return gzip.compress(msgspec.json.encode(page), 1), checksums(pods, "pod")["pod"]


def _stored(bench, number, version):
    """A generated pod, with the managedFields that the real server gave one of its replicas."""
    pod = objects.pod(number)
    metadata, born = pod["metadata"], pod["status"]["startTime"]
    if number < SMALL_NAMESPACE_PODS:
        metadata["namespace"] = SMALL_NAMESPACE
    managed, address = _managed_fields(bench)[metadata["generateName"]]
    metadata |= {
        "uid": objects.uid(random.Random(f"uid {number}")),
        "resourceVersion": str(version),
        "generation": 1,
        "creationTimestamp": born,
        "managedFields": msgspec.Raw(
            managed.replace(address, pod["status"]["podIP"]).replace("<time>", born)
        ),
    }
    return pod


@functools.cache
def _managed_fields(bench):
    """By workload: that field as JSON, and the pod address that it mentions."""
    found = {}
    for pod in bench.few_pods().read(objects.WORKLOADS)["items"]:
        entries = [{**entry, "time": "<time>"} for entry in pod["metadata"]["managedFields"]]
        text = json.dumps(entries, separators=(",", ":"))
        found[pod["metadata"]["generateName"]] = text, pod["status"]["podIP"]
    return found


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # A subject hangs up once it has its last event.
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        script, query = self.server.scripts[url.path.split("/")[-2]], dict(parse_qsl(url.query))
        if "watch" in query:
            self._watch(script.events, int(query["timeoutSeconds"]))
        elif "gzip" in self.headers.get("Accept-Encoding", ""):
            page = script.pages[int(query.get("continue", 0))]
            self._begin({"Content-Encoding": "gzip", "Content-Length": len(page)})
            self.wfile.write(page)
        else:
            self.send_error(400, "lists are served only with gzip")

    def _watch(self, events, seconds):
        self._begin({"Transfer-Encoding": "chunked"})
        for event in events:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))
        if not events:
            select.select([self.request], [], [], seconds)
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, headers):
        self.send_response(200)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
