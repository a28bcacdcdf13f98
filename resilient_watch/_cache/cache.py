"""What the consumer has been told: the objects, and the position that goes with them.

Invariants:

- The objects and the position move only in `commit`, as a change is handed to the consumer.
- Unless the cache `needs` something, a watch from `position` brings every change that it lacks.
- What an entry holds never changes, so any number of caches and queues may hold one.
"""

import dataclasses
import enum
import math
from typing import Any

from msgspec import Struct

from .compression import Entry
from .origin import Origin
from .versions import is_after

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
    body: bytes | None = None  # Spares decompressing the entry.
    document: Any = None  # Spares parsing the body. It belongs to whoever decodes the change.
    version: str | None = None  # Only for a live event.
    inferred: bool = False
    listed: bool = False  # Part of the difference that a listing made, which SYNCED ends.
    resync: bool = False
    error: Exception | None = None  # Why this state of the object is of no use.

    def apply(self, objects: dict[str, Entry]) -> None:
        if self.type == DELETED:
            objects.pop(self.key, None)
        elif self.entry is not None and self.error is None:
            objects[self.key] = self.entry


class OtherQuery(Exception):
    """The cache was left by a stream that asked about something else."""


class Needs(enum.IntEnum):
    """What must happen before a watch from the position can be trusted, from least to most."""

    NOTHING = 0
    PROBE = 1  # A connection broke. The server may have been restored to before the position.
    CHECK = 2  # There was an outage. The server may also have passed the position again since.
    BASELINE = 3  # The caller gave the starting point, and we lack the objects as of then.
    LIST = 4  # There is no position, or the history since then is lost.


@dataclasses.dataclass(slots=True)
class Listing:
    """A whole collection as of one version."""

    objects: dict[str, Entry] = dataclasses.field(default_factory=dict)
    version: str | None = None
    asked_at: float = -math.inf
    spans_outage: bool = False  # So its pages may be from both sides of a restore.


@dataclasses.dataclass(slots=True)
class Cache:
    keeps_objects: bool = True
    position: str | None = None
    needs: Needs = Needs.LIST
    objects: dict[str, Entry] = dataclasses.field(default_factory=dict)
    # By key, the latest change of each object whose latest state is of no use.
    rejected: dict[str, Change] = dataclasses.field(default_factory=dict)
    complete: bool = False  # `objects` has every object that the consumer knows of.
    # The caller's version could not be listed, and no watch from it has worked yet. So `objects`
    # is only a guess at what the caller knows.
    is_guess: bool = False
    # Until the first listing is delivered: the cached keys that are due as ADDED all the same.
    replay: set[str] | None = dataclasses.field(default_factory=set)

    # Deletions can share a version, so the position stays before theirs until a later one comes.
    deleting: str | None = None
    deleted: set[str] = dataclasses.field(default_factory=set)  # The keys delivered at `deleting`.

    # A listing to compare `objects` with once the watch has caught up, and the time spent waiting.
    check: Listing | None = None
    check_seconds: float = 0.0

    origin: Origin | None = None
    inherited: bool = False  # From another stream. The first answer will show if `origin` is ours.
    kind: tuple[str, str] | None = None  # The apiVersion and kind of the objects, once known.
    has_listed: bool = False  # So the role may list.
    listed_at: float = -math.inf  # When the listing that the last SYNCED ends was asked for.
    attended: float = math.inf  # An outage before this time would have been noticed.

    @classmethod
    def starting_at(cls, version: str | None, keeps_objects: bool = True) -> "Cache":
        """For a caller who wants no replay: changes after `version`, or with None after now."""
        needs = Needs.BASELINE if keeps_objects or version is None else Needs.NOTHING
        return cls(keeps_objects, version, needs, replay=None)

    @property
    def safe_position(self) -> str | None:
        return None if self.needs is Needs.LIST else self.position

    def is_ahead_of(self, version: str | None) -> bool:
        return is_after(self.deleting or self.position, version)

    def commit(self, change: Change) -> None:
        if self.keeps_objects:
            change.apply(self.objects)
        self.note(change)

    def note(self, change: Change) -> None:
        """All of `commit` but the change to `objects`, for a consumer that makes that itself."""
        if change.error is not None and change.type != DELETED:
            self.rejected[change.key] = change
        elif self.rejected:
            self.rejected.pop(change.key, None)

        position = change.position
        if change.version is not None and change.type == DELETED:
            if change.version != self.deleting:
                self.deleting, self.deleted = change.version, set()
            self.deleted.add(change.key)
        elif position != self.position:
            self.deleting = None

        if position is None:
            self.needs = Needs.LIST
            if self.replay:
                self.replay.discard(change.key)
            return
        self.position = position
        if self.needs is Needs.LIST:
            self.needs, self.replay = Needs.NOTHING, None

    def note_answer(self, origin: Origin, now: float) -> None:
        if self.inherited and origin != self.origin:
            raise OtherQuery
        self.origin, self.inherited, self.attended = origin, False, now

    def require(self, needs: Needs) -> None:
        self.needs = max(self.needs, needs)

    def start_replay(self) -> None:
        """Have the next listing give every object as ADDED, after those that have vanished."""
        self.position, self.needs, self.replay = None, Needs.LIST, set(self.objects)
        self.check, self.is_guess = None, False

    def forget(self, keys: set[str]) -> None:
        for key in keys:
            self.objects.pop(key, None)
        if self.replay:
            self.replay -= keys

    def become(self, other: "Cache") -> None:
        for field in dataclasses.fields(self):
            setattr(self, field.name, getattr(other, field.name))

    def copy(self) -> "Cache":
        return dataclasses.replace(
            self,
            inherited=self.origin is not None,
            objects=self.objects.copy(),
            rejected=self.rejected.copy(),
            replay=None if self.replay is None else self.replay.copy(),
            deleted=self.deleted.copy(),
        )
