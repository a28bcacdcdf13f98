"""A `LocalCluster` with what only this project's tests need."""

import http.client
import secrets
import shutil
import signal
from contextlib import closing
from pathlib import Path

import trustme

from resilient_watch.testing import LocalCluster, StatusError
from tests.support.assets import find_assets
from tests.support.waiting import eventually

__all__ = ["RealCluster", "StatusError", "find_assets"]

_RBAC = "rbac.authorization.k8s.io"


class RealCluster(LocalCluster):
    """Clients reach kube-apiserver directly, since it is shared and benchmarked.

    To break connections, a test puts a `Relay` of its own in front:

        with RealCluster(find_assets()) as cluster, Relay(cluster.port) as relay:
            v1 = CoreV1Api(cluster.client(port=relay.port))
    """

    def __init__(self, assets, extra_flags=()):
        super().__init__()
        self._assets, self._extra_flags = Path(assets), list(extra_flags)
        # Without split streams, the server ignores a log request's `stream`.
        self._feature_gates["PodLogsQuerySplitStreams"] = True
        self.client_ca = trustme.CA()  # The server accepts the certificates that this issues.

    @property
    def port(self):
        return self._control_plane.port

    @property
    def token(self):
        return self._token

    @property
    def ca_file(self):
        return self._ca_file

    @property
    def request(self):
        return self._control_plane.request

    def drop(self):
        raise TypeError("Clients of a RealCluster bypass its relay: use a Relay of your own.")

    refuse = freeze = drop

    def start_server(self):
        """Start kube-apiserver, unless it runs, and return once it is ready."""
        if "kube-apiserver" not in self._control_plane.processes.running:
            self._start_server()

    def stop_server(self):
        """Kill kube-apiserver. Its port refuses connections until `start_server`."""
        self._control_plane.stop_server()

    def etcd_metrics(self):
        """In Prometheus' text format."""
        port = self._control_plane._etcd_port
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as etcd:
            etcd.request("GET", "/metrics")
            return etcd.getresponse().read().decode()

    def snapshot(self):
        """Copy etcd's data, for `restore`. No connection is disturbed."""
        copy = self._directory / f"snapshot-{secrets.token_hex(4)}"
        etcd = self._control_plane.processes.running["etcd"]
        etcd.send_signal(signal.SIGSTOP)
        try:
            shutil.copytree(self._directory / "etcd", copy, ignore=shutil.ignore_patterns("*.tmp"))
        finally:
            etcd.send_signal(signal.SIGCONT)
        return copy

    def restore(self, snapshot):
        """Put etcd back as it was, versions included, and restart the server."""
        with self._server_down():
            self._control_plane.processes.kill("etcd")
            shutil.rmtree(self._directory / "etcd")
            shutil.copytree(snapshot, self._directory / "etcd")
            self._control_plane.start_etcd()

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

    def _find(self, program):
        return str(self._assets / program)

    def _start_server(self):
        self.client_ca.cert_pem.write_to_path(self._directory / "clients.crt")
        self._server_flags = [
            f"--client-ca-file={self._directory / 'clients.crt'}",
            "--kubelet-preferred-address-types=InternalIP",
            *self._extra_flags,
        ]
        super()._start_server()
