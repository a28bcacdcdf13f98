"""A real etcd and kube-apiserver on loopback, and an administrator's connection to them."""

import base64
import http.client
import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Any

from ._processes import Processes
from ._status import StatusError

_CONNECTION_ERRORS = (OSError, http.client.HTTPException)
_RETRY_429_SECONDS = 20


def find_program(name: str) -> str:
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    if found := (assets and shutil.which(name, path=assets)) or shutil.which(name):
        return os.path.abspath(found)
    raise FileNotFoundError(
        f"LocalCluster needs {name}, which is not on the PATH or in KUBEBUILDER_ASSETS "
        f"({assets or 'not set'}). To get it, run `micromamba create -p DIR -c conda-forge "
        "kubernetes-server etcd`, and set KUBEBUILDER_ASSETS to DIR/bin. The folder that "
        "`setup-envtest use -p path` prints works too, but has no kube-controller-manager."
    )


class ControlPlane:
    """Nothing runs before `start_etcd` and `start_server`. Closing `stack` ends it all."""

    def __init__(self, stack: ExitStack, etcd: str, apiserver: str) -> None:
        self._etcd, self._apiserver = etcd, apiserver
        self.port, self._etcd_port, self._peer_port = (_reserve_port(stack) for _ in range(3))
        self.processes = stack.enter_context(closing(Processes()))
        self.directory = self.processes.directory
        self.ca_file = str(self.directory / "apiserver.crt")
        self.token = secrets.token_hex(16)
        (self.directory / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self._idle: deque[http.client.HTTPSConnection] = deque()
        stack.callback(self.stop_server)

    def start_etcd(self) -> None:
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._etcd_port, self._peer_port))
        command = [
            self._etcd,
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            f"--quota-backend-bytes={8 << 30}",
            "--unsafe-no-fsync",
            # The only member elects itself, so a short election just means a quick start.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]
        self.processes.start("etcd", command, self._etcd_is_ready)

    def start_server(self, flags: Sequence[str], feature_gates: Mapping[str, bool]) -> None:
        """Start kube-apiserver, and return once it is ready. Gates that it lacks are left out."""
        # The server writes this key for its own certificate before it reads the flags below.
        key = self.directory / "apiserver.key"
        known = {k: v for k, v in feature_gates.items() if f"{k}=" in _usage(self._apiserver)}
        command = [
            self._apiserver,
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--cert-dir={self.directory}",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self.directory / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.0.0.0/16",
            # No controller makes the default service accounts. And with default tolerations, a pod
            # could not be replaced by its own manifest.
            "--disable-admission-plugins=ServiceAccount,DefaultTolerationSeconds",
            *(f"--feature-gates={name}={str(on).lower()}" for name, on in known.items()),
            *flags,
        ]
        self.processes.start("kube-apiserver", command, self._server_is_ready)

    def stop_server(self) -> None:
        self.processes.kill("kube-apiserver")
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def compact(self) -> None:
        """Make etcd forget every version so far. One more write lets that include the latest."""
        written = self._call_etcd("kv/put", key=base64.b64encode(b"/unrelated").decode())
        self._call_etcd("kv/compaction", revision=written["header"]["revision"])

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        content_type: str = "application/json",
        token: str | None = None,
    ) -> Any:
        """Return the parsed answer, or raise `StatusError`. Safe from any thread.

        A 429 is retried for a while, since a kind gives that until its watch cache is ready.
        """
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token or self.token}", "Content-Type": content_type}
        deadline = time.monotonic() + _RETRY_429_SECONDS
        while True:
            code, text = self._exchange(method, path, body, headers)
            if code != 429 or time.monotonic() > deadline:
                break
            time.sleep(0.05)
        try:
            answer = json.loads(text)
        except ValueError:
            answer = text
        if code < 400:
            return answer
        status = answer if isinstance(answer, dict) else {}
        message = status.get("message", text)
        raise StatusError(code, message, status.get("reason"), status.get("details"))

    def _exchange(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str]
    ) -> tuple[int, str]:
        """With `http.client`, so that a test which patches urllib3 does not affect it."""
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
                result = response.status, response.read().decode(errors="replace")
            except _CONNECTION_ERRORS as error:
                connection.close()
                # The server closes connections that have been idle for long.
                if not reused or isinstance(error, TimeoutError):
                    raise
            else:
                self._idle.append(connection)
                return result

    def _call_etcd(self, call: str, **arguments: object) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port, timeout=30)) as etcd:
            etcd.request("POST", f"/v3/{call}", json.dumps(arguments))
            response = etcd.getresponse()
            if response.status != 200:
                raise http.client.HTTPException(f"etcd refused {call}: {response.read()!r}")
            return json.load(response)

    def _etcd_is_ready(self) -> bool:
        with suppress(*_CONNECTION_ERRORS):
            return bool(self._call_etcd("kv/range", key="AA=="))
        return False

    def _server_is_ready(self) -> bool:
        with suppress(StatusError, *_CONNECTION_ERRORS):
            socket.create_connection(("127.0.0.1", self.port)).close()  # Cheaper than TLS.
            self.request("GET", "/readyz")
            return bool(self.request("GET", "/api/v1/namespaces/default"))
        return False


def _reserve_port(stack: ExitStack) -> int:
    """Pick a free port and, on Linux, keep it from being handed out while its server is down."""
    sock = stack.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", 0))
    port: int = sock.getsockname()[1]
    if sys.platform != "linux":  # Elsewhere this socket would keep the server out too.
        sock.close()
    return port


@cache
def _usage(program: str) -> str:
    return subprocess.run([program, "--help"], capture_output=True, errors="replace").stdout
