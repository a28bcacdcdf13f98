"""`LocalCluster`: a real control plane behind a relay."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ._cluster import CRD, Cluster
from ._control_plane import ControlPlane, find_program
from ._processes import PortClash
from ._relay import Relay
from ._status import Json

_COLLECTOR = "kube-controller-manager"
# An object whose owner does not exist, of a kind that few programs watch.
_ORPHAN = {
    "apiVersion": "v1",
    "kind": "LimitRange",
    "metadata": {
        "generateName": "garbage-collector-probe-",
        "namespace": "kube-system",
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "none", "uid": "none"}],
    },
}


class LocalCluster(Cluster):
    """A real etcd and kube-apiserver on loopback, which start with `manifests` applied.

    It finds those programs in `KUBEBUILDER_ASSETS` or on the `PATH`, and downloads nothing. No
    server outlives this process. `apply`, `get`, `list` and `delete` work through any fault.

        with LocalCluster(crd, garbage_collector=True) as cluster:
            v1 = CoreV1Api(cluster.client())
            cluster.restart()

    :param garbage_collector: Also run kube-controller-manager, only to delete the objects whose
        owners are gone.
    """

    def __init__(self, *manifests: Mapping[str, Any], garbage_collector: bool = False) -> None:
        super().__init__(*manifests)
        self._garbage_collector = garbage_collector
        self._server_flags: list[str] = []
        # With streaming lists and an old etcd, every watch without a version fails.
        self._feature_gates = {"WatchList": False}
        self._running: ControlPlane | None = None

    def apply(self, manifest: Mapping[str, Any]) -> Json:
        """Create or replace an object, and return it as stored, as `FakeCluster.apply` does."""
        stored = super().apply(manifest)
        # A running collector would learn of a new kind up to 30 s late.
        if manifest["kind"] == CRD and _COLLECTOR in self._control_plane.processes.running:
            self._restart_collector()
        return stored

    def restart(self) -> None:
        """Kill kube-apiserver, and return once a new one is ready. Objects are kept.

        Meanwhile clients are refused. The new server's watch cache is empty, so some may get 410.
        """
        with self._server_down():
            pass

    def expire(self) -> None:
        """Answer 410 to all versions and continue tokens so far. This restarts the server."""
        with self._server_down():  # Its watch cache would go on serving what etcd has forgotten.
            self._control_plane.compact()

    def _start(self, stack: ExitStack) -> Relay:
        etcd, apiserver = self._find("etcd"), self._find("kube-apiserver")
        self._collector = self._garbage_collector and self._find(_COLLECTOR)
        for attempts_left in (2, 1, 0):
            try:
                with ExitStack() as attempt:
                    self._running = ControlPlane(attempt, etcd, apiserver)
                    self._running.start_etcd()
                    self._start_server()
                    stack.push(attempt.pop_all())
                    break
            except PortClash:
                if not attempts_left:
                    raise
        self._token, self._ca_file = self._control_plane.token, self._control_plane.ca_file
        self._relay = Relay(self._control_plane.port)
        stack.callback(setattr, self, "_running", None)
        return self._relay

    def _populate(self) -> None:
        super()._populate()
        self._restart_collector()

    def _find(self, program: str) -> str:
        return find_program(program)

    def _start_server(self) -> None:
        self._control_plane.start_server(self._server_flags, self._feature_gates)

    @contextmanager
    def _server_down(self) -> Iterator[None]:
        with self._listener.refuse():
            self._control_plane.stop_server()
            try:
                yield
            finally:
                self._start_server()
            self._restart_collector()  # The old one has backed off, for up to 30 s.

    def _restart_collector(self) -> None:
        """Return once a new collector has proved that it works."""
        if not self._collector:
            return
        processes = self._control_plane.processes
        processes.kill(_COLLECTOR)
        command = [
            self._collector,
            f"--kubeconfig={self.kubeconfig(port=self._control_plane.port)}",
            "--controllers=garbagecollector",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
        ]
        key = f"kube-system/{self.apply(_ORPHAN)['metadata']['name']}"
        processes.start(_COLLECTOR, command, lambda: not self.get("LimitRange", key))

    def _release_frozen(self) -> None:
        self._relay.release_frozen()

    def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        answer: Json = self._control_plane.request(method, path, body)
        return answer

    @property
    def _directory(self) -> Path:
        return self._control_plane.directory

    @property
    def _control_plane(self) -> ControlPlane:
        if not self._running:
            raise RuntimeError("This cluster is not running: use it inside its `with` block.")
        return self._running
