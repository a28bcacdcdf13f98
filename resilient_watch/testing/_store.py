"""The fake's etcd: objects and their history.

One counter numbers the writes to all kinds. A stored object is never changed in place, so the
history and any number of readers can share it. It has no `kind` or `apiVersion`, since each version
of a kind serves the same objects.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ._kinds import BUILT_IN, DEFINITION, Kind, defined_by
from ._status import Json, StatusError


class Change(NamedTuple):
    version: int
    resource: str
    key: str
    old: Json | None
    new: Json | None
    time: float  # On the monotonic clock.


class Store:
    def __init__(self) -> None:
        self.version = 1
        self.kinds = list(BUILT_IN)
        self.objects: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self.observers: set[Callable[[Change], None]] = set()
        self._oldest = self.version
        self._history: list[Change] = []

    def get(self, kind: Kind, key: str) -> Json:
        try:
            return self.objects[kind.resource][key]
        except KeyError:
            name = key.rpartition("/")[2]
            raise StatusError(404, f'{kind.resource} "{name}" not found') from None

    def put(self, kind: Kind, obj: Json) -> Json:
        stored = with_metadata(obj, resourceVersion=str(self.version + 1))
        self._record(kind, key_of(obj), stored)
        return stored

    def remove(self, kind: Kind, key: str) -> None:
        self._record(kind, key, None)

    def changes_after(self, version: int, resource: str) -> Iterator[Change]:
        if version < self._oldest:
            raise StatusError(410, f"too old resource version: {version} ({self._oldest})")
        return (c for c in self._history[version - self._oldest :] if c.resource == resource)

    def objects_at(self, version: int, resource: str) -> dict[str, Json]:
        objects: dict[str, Json | None] = dict(self.objects[resource])
        for change in reversed(list(self.changes_after(version, resource))):
            objects[change.key] = change.old
        return {key: obj for key, obj in sorted(objects.items()) if obj}

    def compact(self) -> None:
        """Expire every version so far, even the latest, as if another kind had been written."""
        self._oldest = self.version = self.version + 1
        self._history.clear()

    def _record(self, kind: Kind, key: str, new: Json | None) -> None:
        self.version += 1
        objects = self.objects[kind.resource]
        old = objects.pop(key, None)
        change = Change(self.version, kind.resource, key, old, new, time.monotonic())
        if new:
            objects[key] = new
        if kind is DEFINITION:
            self.kinds = [*BUILT_IN, *(k for each in objects.values() for k in defined_by(each))]
        self._history.append(change)
        for observer in list(self.observers):
            observer(change)


def make_key(namespace: str | None, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def key_of(obj: Json) -> str:
    return make_key(obj["metadata"].get("namespace"), obj["metadata"]["name"])


def with_metadata(obj: Json, **fields: object) -> Json:
    """Return a copy of `obj` with these metadata fields set, or removed where None."""
    metadata = {**obj["metadata"], **fields}
    return {**obj, "metadata": {k: v for k, v in metadata.items() if v is not None}}
