"""How a stream is doing."""

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from .._cache.cache import SYNCED, Change

# A watch that stays open for this long is taken to work.
PROOF_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Status:
    """A snapshot of a watch or an informer. Taking one is cheap, and safe from any thread.

    >>> ready, live = watch.status.healthy, watch.status.alive
    """

    synced: bool = False
    """The caller has been brought up to date at least once."""
    healthy: bool = False
    """Synced, alive, and heard from the server within the silence limit. For readiness."""
    alive: bool = True
    """No fatal error has ended it. For liveness."""
    seconds_since_contact: float | None = None
    """None before the first contact. An error from the server is not contact."""
    last_error: Exception | None = None
    """The most recent failure, even if it has since been overcome."""
    objects: int = 0
    """How many objects are cached."""
    events: int = 0
    """How many additions, changes, deletions or log lines were delivered."""
    retries: int = 0
    """How many failures were retried."""
    relists: int = 0
    """How many listings followed lost history."""


class Proxy(enum.Enum):
    """Whether a proxy holds back the answer to a watch until that ends."""

    UNKNOWN = enum.auto()
    NONE = enum.auto()
    SUSPECTED = enum.auto()
    BUFFERS = enum.auto()


@dataclass(slots=True)
class Stats:
    """The live figures behind a `Status`. Only the stream's own thread writes them."""

    synced: bool = False
    alive: bool = True
    reached: bool = False
    answering_since: float = math.inf  # When the first answer since the last failure came.
    contact: float | None = None
    # When the current watch was accepted. Set only while recent watches have failed right after
    # opening, so that this one counts as contact only once it has lasted.
    on_trial_since: float | None = None
    idle_timeout: float = 0.0
    proxy: Proxy = Proxy.UNKNOWN
    last_error: Exception | None = None
    events: int = 0
    retries: int = 0
    relists: int = 0

    def count(self, change: Change) -> None:
        if change.key:
            self.events += 1
        elif change.type == SYNCED:
            self.synced = True

    def adopt(self, shared: "Stats") -> None:
        """Take the figures of a shared watch, except those that are each stream's own."""
        for field in fields(self):
            if field.name not in ("synced", "events"):
                setattr(self, field.name, getattr(shared, field.name))

    def snapshot(self, now: float, objects: int) -> Status:
        contact, trial = self.contact, self.on_trial_since
        if trial is not None and now - trial >= PROOF_SECONDS:
            contact = trial
        since = None if contact is None else max(now - contact, 0.0)
        return Status(
            synced=self.synced,
            healthy=self.synced and self.alive and since is not None and since <= self.idle_timeout,
            alive=self.alive,
            seconds_since_contact=since,
            last_error=self.last_error,
            objects=objects,
            events=self.events,
            retries=self.retries,
            relists=self.relists,
        )


def combine(parts: Sequence[Status]) -> Status:
    """The status of several streams: that of the worst, with the counters added up."""
    if not parts:
        return Status()
    silences = [p.seconds_since_contact for p in parts if p.seconds_since_contact is not None]
    worst_first = sorted(parts, key=lambda part: (part.alive, part.healthy))
    return Status(
        synced=all(part.synced for part in parts),
        healthy=all(part.healthy for part in parts),
        alive=all(part.alive for part in parts),
        seconds_since_contact=max(silences) if len(silences) == len(parts) else None,
        last_error=next((part.last_error for part in worst_first if part.last_error), None),
        objects=sum(part.objects for part in parts),
        events=sum(part.events for part in parts),
        retries=sum(part.retries for part in parts),
        relists=sum(part.relists for part in parts),
    )
