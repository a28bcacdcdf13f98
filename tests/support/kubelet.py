"""A stand-in kubelet on loopback, to which a real API server proxies requests for pod logs.

As on a node, a log is a file of timed records, and a line may span several. `tailLines` counts
records, the two `since` options filter each record, and only the newest file is served.
A kubelet sends its 200 before it opens the log, so a later error is text at the end of the body.
"""

import math
import secrets
import select
import ssl
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from datetime import datetime, timezone
from functools import lru_cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from tests.support.relay import Relay

SECOND = 10**9
RECORD_SIZE = 16 << 10  # The runtime splits longer lines.


class Kubelet:
    """A Node of `cluster`, a `RealCluster`. Its clock is `skew` seconds ahead, in `zone`.

    with Kubelet(cluster) as node:
        app = node.run("default", "web")["app"]
        app.write("one\\ntwo\\n")
        node.link.reset()  # The Relay between the API server and the node.
        app.exit()

    A kubelet flushes each record, which `batch=0` does too. The default is much faster.
    """

    def __init__(self, cluster, skew=0.0, zone=timezone.utc, batch=32 << 10):
        self.cluster, self.skew, self.zone, self.batch = cluster, skew, zone, batch
        self.name = f"node-{secrets.token_hex(4)}"
        self.pods = {}
        self.requests = []  # The query of each.
        self.followers = 0  # Responses that have sent all there is, and wait for more.
        self.cuts = deque()  # The link breaks after so many bytes of each next followed log.
        self.starting = False  # It knows no pods yet, and answers 404.
        self.open_error = None  # The whole body, as when the runtime is down or lost the container.
        self.follow_error = None  # Ends a followed log where it would wait, as without inotify.
        self.changed = threading.Condition()
        self.closed = False

    def __enter__(self):
        with ExitStack() as stack:
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
            server.kubelet, server.tls = self, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            # The API server does not check a kubelet's certificate, so its own will do.
            certificate = Path(self.cluster.ca_file)
            server.tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            stack.callback(server.shutdown)
            self.link = stack.enter_context(Relay(server.server_port))
            status = {
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.link.port}},
            }
            metadata = {"name": self.name}
            self.cluster.apply(
                {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
            )
            stack.callback(self.cluster.delete, "Node", self.name)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self.closed = True
        self._cleanup.close()

    def now(self):
        return time.time_ns() + int(self.skew * SECOND)

    def run(self, namespace, name, containers=("app",), init_containers=()):
        """Create a pod whose containers all run. Index it by name to get one of them."""
        pod = self.create(namespace, name, containers, init_containers, self.name)
        pod.start()
        return pod

    def create(self, namespace, name, containers=("app",), init_containers=(), node_name=None):
        """Create a pod that waits for `schedule()` and `start()`."""
        pod = Pod(self, namespace, name, containers, init_containers, node_name)
        self.pods[namespace, name] = pod
        return pod


class Pod:
    def __init__(self, node, namespace, name, containers, init_containers, node_name):
        self.node, self.namespace, self.name = node, namespace, name
        self.started = False
        self._groups = {"containers": containers, "initContainers": init_containers}
        self.containers = {each: Container(self) for each in (*containers, *init_containers)}
        spec = {
            group: [{"name": each, "image": "none"} for each in names]
            for group, names in self._groups.items()
        }
        metadata = {"name": name, "namespace": namespace}
        spec["nodeName"] = node_name
        node.cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    def schedule(self):
        binding = {"metadata": {"name": self.name}, "target": {"name": self.node.name}}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}/binding"
        self.node.cluster.request("POST", path, binding)

    def start(self):
        self.started = True
        self.report()

    def __getitem__(self, name):
        return self.containers[name]

    def report(self):
        """Tell the API server the state of each container."""
        status = {
            f"{group[:-1]}Statuses": [{"name": each, **self[each].status()} for each in names]
            for group, names in self._groups.items()
        }
        self.node.cluster.request(
            "PATCH",
            f"/api/v1/namespaces/{self.namespace}/pods/{self.name}/status",
            {"status": {"phase": "Running", **status}},
            "application/merge-patch+json",
        )

    def delete(self):
        self.node.cluster.delete("Pod", f"{self.namespace}/{self.name}")
        del self.node.pods[self.namespace, self.name]
        for container in self.containers.values():
            container.exit(report=False)


class Log:
    """The output of one run of a container. It does no I/O and reads no clock."""

    def __init__(self, zone=timezone.utc):
        self.records = []  # Of every file: the time, that time as a prefix, bytes and stream.
        self.file_start = 0
        self.running = True
        self._zone = zone

    def write(self, data, now, step=1, stream="Stdout"):
        """Add records `step` nanoseconds apart. What follows the last newline is a partial one."""
        data = data.encode() if isinstance(data, str) else data
        start = 0
        while start < len(data):
            end = data.find(b"\n", start, start + RECORD_SIZE + 1) + 1 or start + RECORD_SIZE
            second, offset = _clock_face(now // SECOND, self._zone)
            stamp = b"%b.%09d%b " % (second, now % SECOND, offset)
            self.records.append((now, stamp, data[start:end], stream))
            start, now = end, now + step

    def rotate(self):
        self.file_start = len(self.records)


class Reader:
    """One request's pass through a `Log`."""

    def __init__(self, log, query, now):
        self._log = log
        self._stamped = query.get("timestamps") == "true"
        self._stream = query.get("stream", "All")
        self._room = int(query["limitBytes"]) if "limitBytes" in query else math.inf
        self._position = log.file_start
        if "tailLines" in query:
            self._position = max(log.file_start, len(log.records) - int(query["tailLines"]))
        self._end = math.inf if query.get("follow") == "true" else len(log.records)
        self._since = 0
        if "sinceSeconds" in query:
            self._since = now - int(query["sinceSeconds"]) * SECOND
        if "sinceTime" in query:
            since = datetime.fromisoformat(query["sinceTime"].replace("Z", "+00:00"))
            self._since = int(since.timestamp()) * SECOND
        self._in_line = False

    @property
    def caught_up(self):
        return self._position >= min(self._end, len(self._log.records))

    @property
    def finished(self):
        more_may_come = self._log.running and self._end == math.inf
        return not self._room or (not more_may_come and self.caught_up)

    def read(self, at_least=math.inf):
        """Return the next whole records, which are none only if there are no more for now."""
        records, data = self._log.records, bytearray()
        end = min(self._end, len(records))
        while self._position < end and len(data) <= at_least:
            when, stamp, text, stream = records[self._position]
            if when >= self._since and self._stream in ("All", stream):
                data += stamp + text if self._stamped and not self._in_line else text
            self._in_line = text[-1] != 10
            self._position += 1
        del data[min(self._room, len(data)) :]
        self._room -= len(data)
        return bytes(data)


class Container:
    """With `report=False`, the API server learns of a change only at the next `pod.report()`."""

    def __init__(self, pod):
        self.pod, self._node = pod, pod.node
        self._runs = [Log(self._node.zone)]
        self._backing_off = False

    def write(self, data, age=0.0, step=1, stream="Stdout"):
        """Log `data`, as of `age` seconds ago. With `step=0` its lines share one timestamp."""
        with self._node.changed:
            self._runs[-1].write(data, self._node.now() - int(age * SECOND), step, stream)
            self._node.changed.notify_all()

    def rotate(self):
        """Start a new file. Open responses go on into it, and new ones see nothing older."""
        with self._node.changed:
            self._runs[-1].rotate()

    def exit(self, report=True, back_off=False):
        """End the run. With `back_off` the container then waits to be restarted."""
        with self._node.changed:
            self._runs[-1].running, self._backing_off = False, back_off
            self._node.changed.notify_all()
        if report:
            self.pod.report()

    def restart(self, report=True):
        with self._node.changed:
            self.exit(report=False)
            self._runs.append(Log(self._node.zone))
        if report:
            self.pod.report()

    def log(self, previous):
        """While a container waits to be restarted, its last run is also its previous one."""
        if not previous or self._backing_off:
            return self._runs[-1]
        return self._runs[-2] if len(self._runs) > 1 else None

    def status(self):
        ended = {"terminated": {"exitCode": 1}}
        state = {"running": {}} if self._runs[-1].running else ended
        return {
            "state": {"waiting": {"reason": "CrashLoopBackOff"}} if self._backing_off else state,
            "lastState": ended if self.log(previous=True) else {},
            "restartCount": len(self._runs) - 1,
            "ready": self._runs[-1].running,
            "image": "none",
            "imageID": "none",
        }


@lru_cache(maxsize=16)
def _clock_face(second, zone):
    text = datetime.fromtimestamp(second, zone).isoformat().replace("+00:00", "Z").encode()
    return text[:19], text[19:]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        self.request = self.server.tls.wrap_socket(
            self.request, server_side=True, do_handshake_on_connect=False
        )
        self.disable_nagle_algorithm = True
        super().setup()

    def handle(self):
        with self.request, suppress(OSError):
            super().handle()

    def log_message(self, *args):
        pass

    def do_GET(self):
        node, url = self.server.kubelet, urlsplit(self.path)
        namespace, name, container = url.path.split("/")[2:]
        query = dict(parse_qsl(url.query))
        node.requests.append(query)
        with node.changed:
            pod = node.pods.get((namespace, name))
            log = pod and pod[container].log(query.get("previous") == "true")
            reader = log and Reader(log, query, node.now())
        where = f'container "{container}" in pod "{name}"'
        if not pod or node.starting:
            self._refuse(404, f'pod "{name}" does not exist')
        elif not log:
            self._refuse(400, f"previous terminated {where} not found")
        elif not pod.started:
            self._refuse(400, f"{where} is waiting to start: ContainerCreating")
        else:
            cut = node.cuts.popleft() if node.cuts and "follow" in query else math.inf
            self._stream(node, reader, cut, node.follow_error if "follow" in query else None)

    def _refuse(self, code, message):
        self.send_response(code)
        self.send_header("Content-Length", str(len(message)))
        self.end_headers()
        self.wfile.write(message.encode())

    def _stream(self, node, reader, until_cut, follow_error):
        open_error = node.open_error
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while until_cut and not reader.finished and not open_error:
            if data := reader.read(node.batch):
                data = data[: min(until_cut, len(data))]
                until_cut -= len(data)
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            elif follow_error:
                break
            else:
                self._await_news(node, reader)
        if not until_cut:
            raise ConnectionAbortedError
        if error := open_error or follow_error:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(error), error.encode()))
        self.wfile.write(b"0\r\n\r\n")

    def _await_news(self, node, reader):
        with node.changed:
            node.followers += 1
            try:
                while reader.caught_up and not reader.finished:
                    if node.closed or select.select([self.request], [], [], 0)[0]:
                        raise ConnectionAbortedError
                    node.changed.wait(0.05)
            finally:
                node.followers -= 1
