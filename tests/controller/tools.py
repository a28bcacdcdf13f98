"""What the controller's tests share."""

import secrets
import threading
import time
from typing import Any, NamedTuple

from kubernetes.client import CoreV1Api, CustomObjectsApi

from resilient_watch import Informer
from tests.support.objects import config_map, widget_definition
from tests.support.waiting import eventually


class Call(NamedTuple):
    key: str
    obj: Any
    time: float


class Recorder:
    """A reconcile or cleanup function that notes its calls, and then does `then`."""

    def __init__(self, then=lambda key, obj: None):
        self.calls = []
        self._then = then

    def __call__(self, key, obj):
        self.calls.append(Call(key, obj, time.monotonic()))
        return self._then(key, obj)

    def of(self, name):
        return [call for call in self.calls if call.key.name == name]

    def wait(self, name, count=1):
        """The object of that call."""
        eventually(lambda: len(self.of(name)) >= count)
        return self.of(name)[count - 1].obj

    def names(self):
        return [call.key.name for call in self.calls]


class Gate:
    """Holds calls until it is opened."""

    def __init__(self):
        self._event = threading.Event()
        self.open = self._event.set

    def __call__(self, key, obj):
        assert self._event.wait(30)


def config_maps(cluster, namespace="default", port=None, **options):
    api = CoreV1Api(cluster.client(port=port))
    return Informer(api.list_namespaced_config_map, namespace, **options)


def secrets_in(cluster, namespace="default", **options):
    return Informer(CoreV1Api(cluster.client()).list_namespaced_secret, namespace, **options)


def define_widgets(cluster, status=True, scope="Namespaced"):
    """Returns the group of a new kind."""
    definition = widget_definition(group := f"g{secrets.token_hex(4)}.example.com")
    definition["spec"]["scope"] = scope
    if status:
        definition["spec"]["versions"][0]["subresources"] = {"status": {}}
    cluster.apply(definition)
    return group


def widgets(cluster, group, **options):
    api = CustomObjectsApi(cluster.client())
    return Informer(api.list_cluster_custom_object, group, "v1", "widgets", **options)


def with_metadata(manifest, **fields):
    return {**manifest, "metadata": {**manifest["metadata"], **fields}}


def secret(name, *owners, namespace="default", value=""):
    references = [
        {"apiVersion": o["apiVersion"], "kind": o["kind"]}
        | {"name": o["metadata"]["name"], "uid": o["metadata"]["uid"]}
        for o in owners
    ]
    metadata = {"name": name, "namespace": namespace, "ownerReferences": references}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"v": value}}


def lease(holder, namespace="default"):
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 3600}
    names = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    return {**names, "metadata": {"name": "lock", "namespace": namespace}, "spec": spec}


def flush(cluster, recorder, make=config_map):
    """With one worker, all that the primary's earlier changes bring has happened after this.

    The keys of the first listing may come later.
    """
    name = f"flush-{secrets.token_hex(4)}"
    cluster.apply(make(name))
    recorder.wait(name)


def writes(fake):
    return [request for request in fake.requests if request.method != "GET"]
