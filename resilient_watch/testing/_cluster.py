"""What both clusters have: a life cycle, network faults, and calls to connect, read and write.

Those calls use the REST API, so they suit any server.
"""

import builtins
import json
import os
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from kubernetes.client import ApiClient, Configuration

from ._listener import Listener
from ._status import Json, StatusError

AnyCluster = TypeVar("AnyCluster", bound="Cluster")
AnyConfiguration = TypeVar("AnyConfiguration")

CRD = "CustomResourceDefinition"
_IDENTITY = ("uid", "resourceVersion")
_SETTLE_SECONDS = 30


class _Endpoint(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool
    has_status: bool

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        scope = f"/namespaces/{quote(namespace)}" if namespace and self.namespaced else ""
        item = "" if name is None else f"/{quote(name)}"
        return f"{_root(self.api_version)}{scope}/{self.plural}{item}"


class Cluster(ABC):
    """A cluster on loopback. Its own reads and writes bypass its faults."""

    def __init__(self, *manifests: Mapping[str, Any]) -> None:
        self._manifests = manifests
        self._started: Listener | None = None
        self._token: str | None = None
        self._ca_file: str | None = None
        self._endpoints: dict[tuple[str, str | None], _Endpoint] = {}

    def __enter__(self: AnyCluster) -> AnyCluster:
        if self._started:
            raise RuntimeError(f"A {type(self).__name__} runs only once: make a new one.")
        with ExitStack() as stack:
            self._started = self._start(stack)
            stack.callback(self._started.close)
            self._populate()
            self._cleanup, self._pid = stack.pop_all(), os.getpid()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if os.getpid() == self._pid:  # A forked child leaves its parent's cluster alone.
            self._cleanup.close()

    @property
    def port(self) -> int:
        """The loopback port that the cluster listens on."""
        return self._listener.port

    @property
    def url(self) -> str:
        """The cluster's address, such as `http://127.0.0.1:40123`."""
        return self._url(None)

    def client(self, token: str | None = None, port: int | None = None) -> Any:
        """Return a new `ApiClient` with its own configuration. `port` names a proxy of yours.

        v1 = CoreV1Api(cluster.client())
        """
        return ApiClient(self.configure(Configuration(), token, port))

    def configure(
        self, configuration: AnyConfiguration, token: str | None = None, port: int | None = None
    ) -> AnyConfiguration:
        """Point the `Configuration` of any client package at this cluster, and return it.

        client = kubernetes_asyncio.client
        api = client.ApiClient(cluster.configure(client.Configuration()))
        """
        target: Any = configuration
        target.host = self._url(port)
        target.ssl_ca_cert = self._ca_file
        target.proxy = None
        if token := token or self._token:
            # Clients disagree on the name of this entry.
            target.api_key = dict.fromkeys(("authorization", "BearerToken"), f"Bearer {token}")
        return configuration

    def kubeconfig(
        self, token: str | None = None, port: int | None = None, namespace: str | None = None
    ) -> str:
        """Write a kubeconfig file that lasts as long as the cluster, and return its path.

        monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig(namespace="web"))
        """
        sections = {
            "cluster": {"server": self._url(port), "certificate-authority": self._ca_file},
            "user": {"token": token or self._token},
            "context": {"cluster": "test", "user": "test", "namespace": namespace},
        }
        config: Json = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        for name, fields in sections.items():
            config[f"{name}s"] = [{"name": "test", name: {k: v for k, v in fields.items() if v}}]
        with tempfile.NamedTemporaryFile(
            "w", prefix="kubeconfig-", dir=self._directory, delete=False
        ) as file:
            json.dump(config, file)
        return file.name

    def apply(self, manifest: Mapping[str, Any]) -> Json:
        """Create or replace an object, and return it as stored.

        The namespace defaults to "default". Where the kind has a status subresource, a `status`
        is a second write. A CustomResourceDefinition's kind is served when this returns.

            cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})
        """
        if missing := {"apiVersion", "kind", "metadata"} - manifest.keys():
            raise ValueError(f"This manifest needs {' and '.join(sorted(missing))}.")
        kind = manifest["kind"]
        endpoint = self._endpoints[kind, None] = self._endpoint(kind, manifest["apiVersion"])
        metadata = {k: v for k, v in manifest["metadata"].items() if k not in _IDENTITY}
        namespace = metadata.get("namespace") or "default"
        wanted = {**manifest, "metadata": metadata}
        try:
            stored = self._send("POST", endpoint.path(namespace), wanted)
        except StatusError as error:
            if error.reason != "AlreadyExists":
                raise
            stored = self._replace(endpoint.path(namespace, metadata["name"]), wanted)
        if kind == CRD:
            self._await_served(stored["spec"])
        elif "status" in manifest and endpoint.has_status:
            path = endpoint.path(namespace, stored["metadata"]["name"]) + "/status"
            stored = self._replace(path, {**stored, "status": manifest["status"]})
        return stored

    def get(self, kind: str, key: str) -> Json | None:
        """Return the object at "namespace/name" or "name", or None if there is none.

        assert cluster.get("ConfigMap", "default/a")["data"] == {"size": "2"}
        """
        path = self._path(kind, key)
        try:
            return self._send("GET", path)
        except StatusError as error:
            if error.code != 404:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = None, label_selector: str | None = None
    ) -> builtins.list[Json]:
        """Return a kind's objects, each as `get` would, from one namespace or from all.

        assert len(cluster.list("Pod", "default", "app=web")) == 3
        """
        endpoint = self._endpoint(kind)
        query = "?" + urlencode({"labelSelector": label_selector}) if label_selector else ""
        items = self._send("GET", endpoint.path(namespace) + query)["items"]
        return [{"kind": kind, "apiVersion": endpoint.api_version, **item} for item in items]

    def delete(self, kind: str, key: str) -> None:
        """Delete an object with no grace period. Finalizers still hold it.

        cluster.delete("Pod", "default/web-0")
        """
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        self._send("DELETE", self._path(kind, key), options)

    def drop(self) -> None:
        """Reset every open connection, as a load balancer that restarts does."""
        self._listener.reset()

    def refuse(self) -> AbstractContextManager[None]:
        """Be down for a block: reset the open connections, and refuse new ones.

        with cluster.refuse():
            cluster.apply(changed)
        """
        return self._listener.refuse()

    @contextmanager
    def freeze(self) -> Iterator[None]:
        """Pass nothing on any connection for a block, and close none.

        A watch caught by this stays open and silent for ever. An ordinary call caught by it gets a
        reset when the block ends, so that one with no timeout does not hang.

            with cluster.freeze():
                cluster.apply(changed)
        """
        listener = self._listener
        try:
            with listener.blackhole():
                yield
        finally:
            self._release_frozen()

    @property
    @abstractmethod
    def _directory(self) -> Path:
        """A folder that lasts as long as the cluster."""

    @abstractmethod
    def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        """Make one request as an administrator, and raise `StatusError` if it is refused."""

    @abstractmethod
    def _start(self, stack: ExitStack) -> Listener:
        """Start the server, and return the listener that clients connect to."""

    @abstractmethod
    def _release_frozen(self) -> None:
        """End a freeze for every connection but the watches."""

    def _populate(self) -> None:
        # Namespaces and CRDs first, since other objects may need them.
        for each in sorted(self._manifests, key=lambda m: m.get("kind") not in ("Namespace", CRD)):
            self.apply(each)

    @property
    def _listener(self) -> Listener:
        if not self._started:
            usage = f"with {type(self).__name__}() as cluster"
            raise RuntimeError(f"This cluster has not started: use `{usage}`.")
        return self._started

    def _url(self, port: int | None) -> str:
        return f"{'https' if self._ca_file else 'http'}://127.0.0.1:{port or self.port}"

    def _path(self, kind: str, key: str) -> str:
        namespace, _, name = key.rpartition("/")
        if not name:
            raise ValueError(f'A key is "namespace/name" or "name", not {key!r}.')
        return self._endpoint(kind).path(namespace or "default", name)

    def _replace(self, path: str, wanted: Json) -> Json:
        while True:
            current = self._send("GET", path)["metadata"]
            metadata = {**wanted["metadata"], **{field: current[field] for field in _IDENTITY}}
            try:
                return self._send("PUT", path, {**wanted, "metadata": metadata})
            except StatusError as error:
                if error.reason != "Conflict":
                    raise

    def _endpoint(self, kind: str, api_version: str | None = None) -> _Endpoint:
        """Find a kind. With no `api_version`, the one last applied wins, then the core group."""
        if known := self._endpoints.get((kind, api_version)):
            return known
        versions = [api_version or "v1"]
        if not api_version:
            groups = self._send("GET", "/apis")["groups"]
            versions += [each["groupVersion"] for group in groups for each in group["versions"]]
        for version in versions:
            if found := self._discover(kind, version):
                self._endpoints[kind, api_version] = found
                return found
        raise StatusError(
            404,
            f"this cluster has no kind {kind!r} in {api_version or 'any API group'}; "
            f"apply a {CRD} for it first",
        )

    def _discover(self, kind: str, api_version: str) -> _Endpoint | None:
        try:
            resources = {r["name"]: r for r in self._send("GET", _root(api_version))["resources"]}
        except StatusError as error:
            if error.code not in (404, 503):
                raise
            return None
        for plural, resource in resources.items():
            if resource["kind"] == kind and "/" not in plural:
                has_status = f"{plural}/status" in resources
                return _Endpoint(api_version, plural, resource["namespaced"], has_status)
        return None

    def _await_served(self, spec: Json) -> None:
        kind = spec["names"]["kind"]
        deadline = time.monotonic() + _SETTLE_SECONDS
        for version in filter(lambda each: each["served"], spec["versions"]):
            endpoint = _Endpoint(
                f"{spec['group']}/{version['name']}",
                spec["names"]["plural"],
                spec["scope"] == "Namespaced",
                "status" in (version.get("subresources") or {}),
            )
            while not self._serves(kind, endpoint):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"The cluster accepted {kind}, but does not serve it.")
                time.sleep(0.02)
            self._endpoints[kind, endpoint.api_version] = self._endpoints[kind, None] = endpoint

    def _serves(self, kind: str, endpoint: _Endpoint) -> bool:
        try:
            # Only the watch cache can answer at "0", so this also proves that watches work.
            self._send("GET", endpoint.path("default") + "?resourceVersion=0")
        except StatusError:
            return False
        return self._discover(kind, endpoint.api_version) == endpoint


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
