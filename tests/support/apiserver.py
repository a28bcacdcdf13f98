"""A real etcd and kube-apiserver on loopback. There is no kubelet, scheduler or controller."""

import base64
import http.client
import json
import secrets
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from functools import cache
from pathlib import Path

import trustme

from resilient_watch.testing._access import ClusterAccess
from resilient_watch.testing._status import StatusError
from tests.support.assets import find_assets
from tests.support.processes import PortClash, Processes
from tests.support.waiting import eventually

__all__ = ["RealCluster", "StatusError", "find_assets"]

_RBAC = "rbac.authorization.k8s.io"
_BROKEN = (OSError, http.client.HTTPException)


class RealCluster(ClusterAccess):
    """The real thing, with the same surface as `FakeCluster` for what both can do.

    with RealCluster(find_assets()) as cluster:
        v1 = CoreV1Api(cluster.client())
    """

    def __init__(self, assets, extra_flags=()):
        super().__init__()
        self._assets = Path(assets)
        self._extra_flags = list(extra_flags)
        self._idle = deque()
        self.token = self._token = secrets.token_hex(16)
        self.client_ca = trustme.CA()  # The server accepts the certificates that this issues.

    def __enter__(self):
        for attempts_left in (2, 1, 0):
            try:
                with ExitStack() as stack:
                    self._start(stack)
                    self._cleanup = stack.pop_all()
                    return self
            except PortClash:
                if not attempts_left:
                    raise

    def __exit__(self, *exc_info):
        self._cleanup.close()

    @property
    def port(self):
        return self._port

    @property
    def _directory(self):
        return self._processes.directory

    def request(self, method, path, body=None, content_type="application/json", token=None):
        """Return the parsed answer, or raise `StatusError`. Safe from any thread.

        A 429 is retried for a while, since a kind gives that until its watch cache is ready.
        """
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": content_type}
        deadline = time.monotonic() + 20
        while True:
            code, data = self._exchange(method, path, body, headers)
            if code != 429 or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        try:
            answer = json.loads(data.decode(errors="replace"))
        except ValueError:
            answer = data.decode(errors="replace")
        if code < 400:
            return answer
        status = answer if isinstance(answer, dict) else {"message": answer}
        raise StatusError(code, status.get("message"), status.get("reason"), status.get("details"))

    _send = request

    def start_server(self):
        """Start kube-apiserver, unless it runs, and return once it is ready."""
        if "apiserver" in self._processes.running:
            return
        # The server writes this key for its own certificate before it reads the flags below.
        key = self._directory / "apiserver.key"
        command = [
            self._assets / "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--cert-dir={self._directory}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self._directory / 'tokens.csv'}",
            f"--client-ca-file={self._directory / 'clients.crt'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.0.0.0/16",
            # Default tolerations would stop a pod from being replaced by its own manifest.
            "--disable-admission-plugins=ServiceAccount,DefaultTolerationSeconds",
            "--kubelet-preferred-address-types=InternalIP",
            *_version_flags(self._assets),
            *self._extra_flags,
        ]
        self._processes.start("apiserver", command, self._server_is_ready)

    def stop_server(self):
        """Kill kube-apiserver. Its port refuses connections until `start_server`."""
        self._processes.kill("apiserver")
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def restart(self):
        self.stop_server()
        self.start_server()

    def expire(self):
        """Make every version so far get 410. This restarts the server, to empty its caches."""
        self.stop_server()
        written = self._etcd("kv/put", key=base64.b64encode(b"/unrelated").decode())
        self._etcd("kv/compaction", revision=written["header"]["revision"])
        self.start_server()

    def snapshot(self):
        """Copy etcd's data, for `restore`. No connection is disturbed."""
        copy = self._directory / f"snapshot-{secrets.token_hex(4)}"
        etcd = self._processes.running["etcd"]
        etcd.send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(self._directory / "etcd", copy, ignore=shutil.ignore_patterns("*.tmp"))
        finally:
            etcd.send_signal(signal.SIGCONT)
        return copy

    def restore(self, snapshot):
        """Put etcd back as it was, versions included, and restart the server."""
        self.stop_server()
        self._processes.kill("etcd")
        shutil.rmtree(self._directory / "etcd")
        shutil.copytree(snapshot, self._directory / "etcd")
        self._start_etcd()
        self.start_server()

    def user(self, rules, namespace=None):
        """Return the token of a new identity with these RBAC rules, in `namespace` or in all."""
        name, home = f"user-{secrets.token_hex(4)}", namespace or "default"
        role = "Role" if namespace else "ClusterRole"
        metadata = {"name": name, "namespace": home}
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        # A right that nothing else grants, and so shows when the server has seen this role.
        marker = {"apiGroups": ["test.invalid"], "resources": ["markers"], "verbs": ["get"]}
        common = {"apiVersion": f"{_RBAC}/v1", "metadata": metadata}
        self.apply({**common, "kind": role, "rules": [*rules, marker]})
        self.apply(
            {
                **common,
                "kind": f"{role}Binding",
                "roleRef": {"apiGroup": _RBAC, "kind": role, "name": name},
                "subjects": [{"kind": "ServiceAccount", **metadata}],
            }
        )
        path = f"/api/v1/namespaces/{home}/serviceaccounts/{name}/token"
        token = self.request("POST", path, {"spec": {"expirationSeconds": 86400}})["status"][
            "token"
        ]
        right = {"group": "test.invalid", "resource": "markers", "verb": "get", "namespace": home}
        reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        review = {"spec": {"resourceAttributes": right}}
        eventually(lambda: self.request("POST", reviews, review, token=token)["status"]["allowed"])
        return token

    def _start(self, stack):
        self._port, self._etcd_port, self._peer_port = (_reserve_port(stack) for _ in range(3))
        self._processes = stack.enter_context(closing(Processes()))
        stack.callback(self.stop_server)
        self.ca_file = self._ca_file = str(self._directory / "apiserver.crt")
        (self._directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.client_ca.cert_pem.write_to_path(self._directory / "clients.crt")
        self._start_etcd()
        self.start_server()

    def _start_etcd(self):
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        command = [
            self._assets / "etcd",
            f"--data-dir={self._directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            f"--quota-backend-bytes={8 << 30}",
            "--unsafe-no-fsync",
            # The only member elects itself, so a short election is just a quick start.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        self._processes.start("etcd", command, self._etcd_is_ready)

    def _etcd(self, call, **arguments):
        with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=30)) as etcd:
            etcd.request("POST", f"/v3/{call}", json.dumps(arguments))
            response = etcd.getresponse()
            if response.status != 200:
                raise http.client.HTTPException(f"etcd refused {call}: {response.read()!r}")
            return json.load(response)

    def _etcd_is_ready(self):
        with suppress(*_BROKEN):
            return self._etcd("kv/range", key="AA==")

    def _server_is_ready(self):
        with suppress(StatusError, *_BROKEN):
            socket.create_connection(("127.0.0.1", self.port)).close()
            self.request("GET", "/readyz")
            return self.request("GET", "/api/v1/namespaces/default")

    def _exchange(self, method, path, body, headers):
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                tls = ssl.create_default_context(cafile=self.ca_file)
                connection = http.client.HTTPSConnection(
                    "127.0.0.1", self.port, timeout=120, context=tls
                )
                reused = False
            try:
                connection.request(method, path, body, headers)
                response = connection.getresponse()
                result = response.status, response.read()
            except _BROKEN as error:
                connection.close()
                # The server closes connections that have been idle for long.
                if not reused or isinstance(error, TimeoutError):
                    raise
            else:
                self._idle.append(connection)
                return result


def _reserve_port(stack):
    """Pick a free port and, on Linux, keep it from being handed out while its server is down."""
    sock = stack.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", 0))
    port = sock.getsockname()[1]
    if sys.platform != "linux":  # Elsewhere this socket would keep the server out too.
        sock.close()
    return port


@cache
def _version_flags(assets):
    """With streaming lists on and an old etcd, every watch without a version fails.

    Without split streams, the server ignores a log request's `stream`.
    """
    usage = subprocess.run([assets / "kube-apiserver", "--help"], capture_output=True).stdout
    gates = {"WatchList": "false", "PodLogsQuerySplitStreams": "true"}
    return [f"--feature-gates={k}={v}" for k, v in gates.items() if f"{k}=".encode() in usage]
