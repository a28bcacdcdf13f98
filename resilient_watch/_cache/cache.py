"""What the caller has been told: the cache, and the position that goes with it.

Invariants:

- A cache moves only in `commit`, which a driver calls as it hands a change to the caller.
- Unless the cache is `adrift`, a watch from `position` brings exactly the changes that
  `objects` lacks.
- What an entry holds never changes, so any number of caches and queues may hold one.
"""

import dataclasses
import math
from typing import Any

from msgspec import Struct

from .._protocol.steps import Origin
from .compression import Entry

ADDED, MODIFIED, DELETED, BOOKMARK = "ADDED", "MODIFIED", "DELETED", "BOOKMARK"
# Never shown to the caller: the end of a listing, and a bare new position.
SYNCED, MOVED = "SYNCED", "MOVED"


class Change(Struct, gc=False):
    """One event, before it is decoded. Only a change to an object has a key."""

    type: str
    key: str = ""
    entry: Entry | None = None  # For a deletion, the last state.
    old: Entry | None = None
    position: str | None = None  # Safe to resume from once this change is delivered.
    body: bytes | None = None  # Spares unpacking the entry.
    document: Any = None  # Spares parsing the body. It belongs to whoever decodes the change.
    inferred: bool = False
    listed: bool = False  # Part of the difference that a listing made, which SYNCED ends.
    resync: bool = False

    def apply(self, objects: dict[str, Entry]) -> None:
        if self.type == DELETED:
            objects.pop(self.key, None)
        elif self.entry is not None:
            objects[self.key] = self.entry


@dataclasses.dataclass(slots=True)
class Cache:
    caching: bool = True
    position: str | None = None
    objects: dict[str, Entry] = dataclasses.field(default_factory=dict)
    origin: Origin | None = None
    kind: tuple[str, str] | None = None  # The apiVersion and kind of the objects, once known.
    adrift: bool = True  # Only a listing can bring the cache up to date.
    complete: bool = False  # The cache held every object at some time.
    has_listed: bool = False  # So the role may list.
    answered: float = math.inf  # When the server last accepted a request.
    unsure: bool = False  # The server may have been restored since we last heard from it.
    restored: bool = False  # It was, so equal versions no longer mean equal contents.

    def commit(self, change: Change) -> None:
        if self.caching:
            change.apply(self.objects)
        if change.position is None:
            self.adrift = True
        else:
            self.position = change.position
            self.adrift = self.restored = False

    def copy(self) -> "Cache":
        return dataclasses.replace(self, objects=self.objects.copy())

    def restart(self, version: str | None) -> None:
        """Forget everything, and stand at the caller's version if there is one."""
        self.position, self.adrift = version, version is None
        self.objects.clear()
        self.origin = self.kind = None
        self.answered = math.inf
        self.complete = self.has_listed = self.unsure = self.restored = False
