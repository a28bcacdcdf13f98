"""Which keys still wait for an informer to show their writes. It does no I/O and takes no lock.

An informer shows a write once its store has reached the write's version, or has listed since. That
needs help in three cases:

- A selector hides the write, so no event comes. The write is waited for only if the object matches
  the selector, or is in the store and must now leave it.
- A deletion's answer has no version, or an old one. The store must lose that uid.
- Versions cannot be compared. The object must change in the store.
"""

import dataclasses
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from .._cache.cache import DELETED, Change
from .._cache.compression import Entry
from .._cache.versions import is_after, is_ordered
from .._json import loads
from .._protocol.errors import dig
from .._protocol.retry_policy import logger
from ..informer._handle import Progress
from ._queue import Cause, Clock
from ._source import Source
from ._writes import Collection, Effect, Server, Write, WriteRequest

# If an informer is healthy at three checks in a row, five minutes in all, and still does not show a
# write, then it never will: it watches another cluster, say.
_CHECK_SECONDS, _HEALTHY_CHECKS = 100.0, 3
_SWEEP_SIZE = 500

_Target = tuple[Source, str]  # An informer, and the key of an object that was written.


class Before(NamedTuple):
    """Where an informer that would show a write stood, just before the request was sent."""

    source: Source
    collection: Collection
    entry: Entry | None
    listed_at: float


@dataclasses.dataclass(slots=True)
class Expectation:
    """One write that one informer must show."""

    before: Before
    namespace: str | None
    write: Write
    selected: bool
    answered_at: float
    checked_at: float
    healthy_checks: int = 0

    @property
    def met(self) -> bool:
        source = self.before.source
        progress = source.handle.progress(self.namespace)
        if progress is None or progress.listed_at > self.answered_at:
            return True
        entry = source.latest(self.write.key)
        if self.write.effect is Effect.CHANGED:
            return self._shows_change(progress, entry)
        return self._shows_deletion(progress, entry)

    def _shows_change(self, progress: Progress, entry: Entry | None) -> bool:
        version, earlier = self.write.version, self.before.entry
        if reached(progress.version, version) or (entry and reached(entry.version, version)):
            return True
        if entry is None:
            return not self.selected or self.write.uid in self.before.source.deleted
        return not is_ordered(version) and (earlier is None or earlier.version != entry.version)

    def _shows_deletion(self, progress: Progress, entry: Entry | None) -> bool:
        write, before = self.write, self.before
        if entry is not None and entry.uid == write.uid:
            deleting = dig(loads(entry.body()), "metadata", "deletionTimestamp")
            return write.effect is Effect.DELETING and bool(deleting)
        # The object has either left the store, or has yet to arrive in it.
        return (
            (before.entry is not None and before.entry.uid == write.uid)
            or not self.selected
            or reached(progress.version, write.version)
            or write.uid is None
            or write.uid in before.source.deleted
            or progress.listed_at != before.listed_at  # That listing may have missed it altogether.
        )


class OwnWrites:
    def __init__(self, sources: Callable[[], Iterable[Source]], clock: Clock) -> None:
        self._sources, self._clock = sources, clock
        # By target, and then by the key that wrote. Writes are in the order made.
        self._expected: OrderedDict[_Target, dict[str, list[Expectation]]] = OrderedDict()
        self._targets: dict[str, set[_Target]] = {}  # By the key that wrote.

    def before(self, server: Server, request: WriteRequest) -> list[Before]:
        """Call it as a request is sent. It has an item for each informer that could show it."""
        found = []
        for source in self._sources():
            collection = source.collection
            if collection is None or not collection.covers(server, request):
                continue
            if progress := source.handle.progress(request.namespace):
                entry = source.latest(request.key) if request.key else None
                found.append(Before(source, collection, entry, progress.listed_at))
        return found

    def expect(
        self, key: str, request: WriteRequest, befores: list[Before], answer: Any
    ) -> list[Hashable]:
        """Make `key` wait for a request that succeeded. Returns its writes, for a `Cause`."""
        made: list[Hashable] = []
        now = self._clock()
        for write, before in itertools.product(request.writes(answer), befores):
            selected = before.collection.selects(write.obj)
            write = write._replace(uid=write.uid or (before.entry and before.entry.uid), obj=None)
            target = before.source, write.key
            expectation = Expectation(before, request.namespace, write, selected, now, now)
            self._expected.setdefault(target, {}).setdefault(key, []).append(expectation)
            self._targets.setdefault(key, set()).add(target)
            if write.effect is not Effect.CHANGED:
                made.append((write.uid, DELETED))
            else:
                # A write that changes nothing is answered with the version of someone else's.
                made += [(write.uid, write.version, c) for c in {False, request.may_change_content}]
        return made

    def settled(self, key: str) -> bool:
        """Whether the informers show all of this key's writes."""
        for target in list(self._targets.get(key, ())):
            self._check(target, key)
        return key not in self._targets

    def changed(self, source: Source, object_key: str) -> list[str]:
        """An informer has news of an object. Returns the keys that no longer wait."""
        target = source, object_key
        return [key for key in list(self._expected.get(target, ())) if self._check(target, key)]

    def sweep(self) -> list[str]:
        """Check some of the waits in turn, for those that end with no event for their object."""
        keys = []
        for target in list(itertools.islice(self._expected, _SWEEP_SIZE)):
            self._expected.move_to_end(target)
            keys += self.changed(*target)
        return keys

    def _check(self, target: _Target, key: str) -> bool:
        """Returns whether that ended the key's last wait."""
        waiting = self._expected[target]
        # All at once, since one write can bring into the store what the next takes out of it.
        unmet = next((each for each in waiting[key] if not each.met), None)
        if unmet is not None and not self._give_up(key, unmet):
            return False
        del waiting[key]
        if not waiting:
            del self._expected[target]
        self._targets[key].remove(target)
        if not self._targets[key]:
            del self._targets[key]
        return key not in self._targets

    def _give_up(self, key: str, unmet: Expectation) -> bool:
        """Whether the informer has been healthy for too long without showing the write."""
        if (now := self._clock()) - unmet.checked_at < _CHECK_SECONDS:
            return False
        source, unmet.checked_at = unmet.before.source, now
        unmet.healthy_checks = unmet.healthy_checks + 1 if source.healthy else 0
        if unmet.healthy_checks < _HEALTHY_CHECKS:
            return False
        message = "%r waits no longer: %s is healthy, but has not shown its write to %r in %.0f s"
        logger.warning(message, key, source.handle.name, unmet.write.key, now - unmet.answered_at)
        return True


def cause_of(change: Change, *, content: bool, deletion: bool) -> Cause:
    """The writes that could have made a change, in the form that `expect` returns them.

    `content` says that more than metadata and status changed, and `deletion` that a deletion could
    cause it. A change that was merged or listed may hide several writes, so it is nobody's own.
    """
    if change.entry is None or change.listed or change.position is None:
        return ()
    write = change.entry.uid, change.entry.version, content
    return (write, (change.entry.uid, DELETED)) if deletion else (write,)


def reached(position: str | None, version: str | None) -> bool:
    return version is not None and (position == version or is_after(position, version))
