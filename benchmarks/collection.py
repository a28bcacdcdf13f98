"""Objects written through the real server, and the loads that can be made of them."""

import time
from concurrent.futures import ThreadPoolExecutor

from .subject import READERS, STAMP, Load, checksum

_MERGE = "application/merge-patch+json"
_WRITERS = 4


def checksums(objects, fields):
    """For subjects that read `fields`, and for those that are given only metadata or names."""
    sums = dict.fromkeys((fields, "metadata", "text"), 0)
    for obj in objects:
        for name in sums:
            sums[name] += checksum(READERS[name]["dict"](obj))
    return sums


class Collection:
    """`count` objects from `make(number, name)`, in a namespace or under a label of that name."""

    def __init__(self, cluster, name, make, count):
        self._cluster = cluster
        self._kubeconfig = cluster.kubeconfig()
        sample = make(0, name)
        kind = sample["kind"]
        group, _, version = sample["apiVersion"].rpartition("/")
        plural = kind.lower() + "s"
        self._fields = "pod" if kind == "Pod" else "metadata"
        self._has_status = kind in ("Pod", "Node")
        root = f"/apis/{group}/{version}" if group else "/api/v1"
        if kind == "Node":
            self._path, self._call = f"{root}/nodes", ["CoreV1Api", "list_node"]
            self._arguments = {"label_selector": f"collection={name}"}
        else:
            cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
            self._path, self._arguments = f"{root}/namespaces/{name}/{plural}", {"namespace": name}
            method = "config_map" if kind == "ConfigMap" else kind.lower()
            self._call = ["CoreV1Api", f"list_namespaced_{method}"]
        if group:
            self._call = ["CustomObjectsApi", "list_namespaced_custom_object"]
            self._arguments |= {"group": group, "version": version, "plural": plural}
        # Of each object, only what subjects read.
        self._objects = self._in_parallel(lambda n: self._create(make(n, name)), range(count))

    def listing(self, name="listing"):
        return self._load(name, self._objects)

    def live(self, rounds=None):
        """Make changes now, to be replayed. Later writes to this kind may expire them.

        Each round is a dict of merge patches by object number. By default, each object gets one.
        """
        start = self.read(limit=1)["metadata"]["resourceVersion"]
        changed = []
        for patches in rounds or [{n: _stamped(n) for n in range(len(self._objects))}]:
            changed += self._in_parallel(lambda item: self._patch(*item), patches.items())
        return self._load("live", changed, version=start)

    def write_paced(self, count, interval):
        """Each write carries its number and the time at which it was sent."""
        for number in range(count):
            time.sleep(interval)
            self._patch(number % len(self._objects), _stamped(number))

    def read(self, limit):
        return self._cluster.request("GET", f"{self._path}?limit={limit}")

    def _load(self, name, objects, version=None):
        sums = checksums(objects, self._fields)
        where = self._kubeconfig, self._call, self._arguments
        return Load(name, *where, len(objects), sums, self._fields, version)

    def _create(self, manifest):
        request = self._cluster.request
        stored = request("POST", f"{self._path}?fieldManager=kube-controller-manager", manifest)
        if self._has_status:
            path = f"{self._path}/{stored['metadata']['name']}/status?fieldManager=kubelet"
            stored = request("PUT", path, {**stored, "status": manifest["status"]})
        return _slim(stored)

    def _patch(self, number, patch):
        path = f"{self._path}/{self._objects[number]['metadata']['name']}"
        path += "?fieldManager=kube-controller-manager"
        self._objects[number] = stored = _slim(self._cluster.request("PATCH", path, patch, _MERGE))
        return stored

    @staticmethod
    def _in_parallel(function, items):
        with ThreadPoolExecutor(_WRITERS) as pool:
            return list(pool.map(function, items))


def _stamped(number):
    return {"metadata": {"annotations": {STAMP: f"{number} {time.monotonic()}"}}}


def _slim(obj):
    return {
        "metadata": {key: obj["metadata"][key] for key in ("name", "resourceVersion")},
        "spec": {"nodeName": obj.get("spec", {}).get("nodeName")},
        "status": {"phase": obj.get("status", {}).get("phase")},
    }
