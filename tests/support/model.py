"""The least that an API server is: one collection of ConfigMaps, and its history. No I/O."""

import copy
import itertools
import json


def status(code, message="", **more):
    return {"kind": "Status", "status": "Failure", "code": code, "message": message, **more}


def line(kind, obj):
    text = json.dumps({"type": kind, "object": obj}, separators=(",", ":"), ensure_ascii=False)
    return text.encode() + b"\n"


class Model:
    """It holds what a selector picks, so leaving the selector is `delete`, and returning keeps
    the uid."""

    def __init__(self):
        self.revision = 100
        self.compacted = self.defaulted = 0
        self.log = []  # (revision, type, object)
        self._uids = itertools.count(1)

    def state(self, revision=None):
        objects = {}
        for at, kind, obj in self.log:
            if revision is not None and at > revision:
                break
            if kind == "DELETED":
                del objects[obj["metadata"]["name"]]
            else:
                objects[obj["metadata"]["name"]] = obj
        return objects

    def put(self, name, value="1", uid=None):
        old = self.state().get(name)
        uid = old["metadata"]["uid"] if old else uid or f"uid-{next(self._uids)}"
        metadata = {"name": name, "namespace": "default", "uid": uid}
        obj = {"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata, "data": {"v": value}}
        self.revision += 1
        self._write("MODIFIED" if old else "ADDED", obj)

    def delete(self, *names):
        """All at one version, as when the lease of several Events runs out."""
        state = self.state()
        self.revision += 1
        for name in names:
            self._write("DELETED", copy.deepcopy(state[name]))

    def _write(self, kind, obj):
        obj["metadata"]["resourceVersion"] = str(self.revision)
        self.log.append((self.revision, kind, obj))

    def add_default(self, suffix):
        """Every object changes and keeps its version, and no watch can resume."""
        self.log = copy.deepcopy(self.log)
        for _, _, obj in self.log:
            obj["data"]["v"] += suffix
        self.expire()
        self.defaulted = self.revision

    def expire(self):
        self.revision += 1
        self.compacted = self.revision

    def restore(self, revision):
        self.log = [write for write in self.log if write[0] <= revision]
        self.revision, self.compacted = revision, min(self.compacted, revision)
        self.defaulted = min(self.defaulted, revision)

    def list(self, query, cache_at=None):
        """The status code and the body. `cache_at` is how far a replica that lags has got."""
        revision, start = self.revision, 0
        if token := query.get("continue"):
            revision, start = map(int, token.split("-"))
        elif asked := int(query.get("resourceVersion") or 0):
            revision = asked if asked <= (cache_at or self.revision) else self.revision + 1
        if revision > self.revision:
            causes = [{"reason": "ResourceVersionTooLarge"}]
            return 504, status(504, details={"causes": causes, "retryAfterSeconds": 1})
        if revision < self.compacted:
            return 410, status(410, "too old resource version")
        objects = [obj for _, obj in sorted(self.state(revision).items())]
        end = start + int(query.get("limit") or len(objects))
        metadata = {"resourceVersion": str(revision)}
        if end < len(objects):
            metadata["continue"] = f"{revision}-{end}"
        items = [{"metadata": obj["metadata"], "data": obj["data"]} for obj in objects[start:end]]
        return 200, {
            "kind": "ConfigMapList",
            "apiVersion": "v1",
            "metadata": metadata,
            "items": items,
        }

    def after(self, revision):
        return [write for write in self.log if write[0] > revision]

    def bookmark(self, revision):
        metadata = {"resourceVersion": str(revision)}
        return line("BOOKMARK", {"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata})
