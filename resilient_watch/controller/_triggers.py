"""From an informer's changes to the keys that they queue. It does no I/O.

An object is decoded only for a function of the user's. All else is read from its JSON, which has
the same shape whether the informer gives models, dicts or Structs.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._cache.cache import DELETED, MODIFIED, Change
from .._cache.compression import Entry
from .._json import loads
from .._protocol.errors import dig
from ..informer._handle import InformerHandle
from ..informer._store import Key
from ._callbacks import log_failure, require_function
from ._finalizer import Finalizing
from ._objects import field
from ._own_writes import cause_of
from ._queue import Cause, Clock, RetryLimiter, Trigger, WorkQueue
from ._source import Source

When = Callable[[Any, Any], object]
Mapper = Callable[[str, Entry], Iterable[str]]
Add = Callable[[str, Trigger, Cause], None]

_MAX_UNMAPPED = 32  # States of one object that wait for their mapping to work.
_SUPERSEDED_SECONDS = 3600.0  # For how long a state that is no longer cached is tried.


def generation_changed(old: Any, new: Any) -> bool:
    """A `when` that skips updates to just the status, labels or annotations.

    For an object with no generation, such as a ConfigMap, every update counts.

    >>> Controller(guitars, reconcile, when=generation_changed)
    """
    before, after = (field(obj, "metadata", "generation") for obj in (old, new))
    return after is None or before != after


class Route:
    """One way in which an informer's changes queue keys."""

    def dispatch(self, change: Change, listing: bool) -> None:
        """`listing` is true of the objects that were there at the start, and of a resync."""
        raise NotImplementedError

    def dispatch_bad_object(self, key: str) -> None:
        """A bad object has changed, or an object has turned bad or good."""

    def retry(self) -> float | None:
        """Do what has failed before and is due. Returns the seconds until more is."""
        return None


class PrimaryRoute(Route):
    """Each object queues its own key."""

    def __init__(
        self,
        informer: InformerHandle[Any],
        when: When | None,
        finalizing: Finalizing | None,
        add: Add,
    ) -> None:
        self._informer, self._when, self._finalizing, self._add = informer, when, finalizing, add

    def dispatch(self, change: Change, listing: bool) -> None:
        if listing:
            return self._add(change.key, Trigger.LISTING, ())
        if not _is_update(change):
            cause = cause_of(change, content=True, deletion=change.type == DELETED)
            return self._add(change.key, Trigger.NEW_OBJECT, cause)
        states, finalizing = _states(change), self._finalizing
        old, new = documents = _documents(states)
        if _starts_deletion(old, new) or (finalizing and finalizing.concerns(states, documents)):
            self._add(change.key, Trigger.CHANGE, ())
        elif self._when is None or _matters(self._when, self._informer, change, old, new):
            content, metadata = _what_changed(old, new)
            if content or metadata:
                cause = cause_of(change, content=content, deletion=False)
                self._add(change.key, Trigger.CHANGE, cause)
            else:
                self._add(change.key, Trigger.STATUS, ())

    def dispatch_bad_object(self, key: str) -> None:
        self._add(key, Trigger.CHANGE, ())


class RelatedRoute(Route):
    """Each object queues the keys that a mapper gives for it. A mapper that fails is retried."""

    def __init__(
        self,
        informer: InformerHandle[Any],
        when: When | None,
        mapper: Mapper,
        add: Add,
        clock: Clock,
        limiter: RetryLimiter,
    ) -> None:
        self._informer, self._when, self._mapper, self._add = informer, when, mapper, add
        self._retries = WorkQueue(clock, random.Random(), limiter=limiter)
        self._unmapped: dict[str, list[Entry]] = {}

    def dispatch(self, change: Change, listing: bool) -> None:
        states = _states(change)
        if self._when is not None and _is_update(change):
            old, new = _documents(states)
            forced = _starts_deletion(old, new)
            if not forced and not _matters(self._when, self._informer, change, old, new):
                return
        trigger = Trigger.LISTING if listing else Trigger.CHANGE
        # Whatever happens to an object that a call has deleted follows from that deletion.
        cause = cause_of(change, content=False, deletion=True)
        # The old state is mapped too, so that a former owner hears of the change.
        failed, error = self._map(change.key, states, trigger, cause)
        if error is None:
            return
        earlier = self._unmapped.get(change.key, [])
        waiting = earlier + [entry for entry in failed if entry not in earlier]
        # At the limit, keep the oldest state and the newest ones.
        self._unmapped[change.key] = waiting[:1] + waiting[1:][1 - _MAX_UNMAPPED :]
        if not earlier:  # The queue backs off only from a call, so record this try as one.
            self._retries.begin(change.key)
            self._end_try(change.key, error)

    def retry(self) -> float | None:
        if not self._unmapped:
            return None
        if (key := self._retries.take()) is not None:
            states = self._unmapped[key]
            if self._retries.failing_for(key) > _SUPERSEDED_SECONDS:
                states = [entry for entry in states if entry is self._informer.entry(key)]
            self._unmapped[key], error = self._map(key, states, Trigger.CHANGE, ())
            self._end_try(key, error)
        return 0.0 if len(self._retries) else self._retries.timeout()

    def _map(
        self, key: str, states: list[Entry], trigger: Trigger, cause: Cause
    ) -> tuple[list[Entry], Exception | None]:
        """Queue what can be mapped. Returns the other states, and the last error."""
        keys: dict[str, None] = {}
        failed, failure = [], None
        for entry in states:
            try:
                keys |= dict.fromkeys(self._mapper(key, entry))
            except Exception as error:
                failed.append(entry)
                failure = error
        for mapped in keys:
            self._add(mapped, trigger, cause)
        if failure is not None:
            log_failure(failure, "mapping %r to keys failed", key)
        return failed, failure

    def _end_try(self, key: str, error: Exception | None) -> None:
        if error is None:
            del self._unmapped[key]
            self._retries.done(key, None)
        else:
            self._retries.failed(key, error)
        self._retries.release(key)


def owners_in(primary: Source) -> Mapper:
    """Only cached owners: any other is outside the informer, or will be queued when it arrives.

    The uid is ignored, since a new owner must hear when its namesake's child is collected.
    """

    def owners(child: str, entry: Entry) -> Iterator[str]:
        references = dig(loads(entry.body()), "metadata", "ownerReferences") or ()
        ours, namespace = primary.kind and _group_kind(*primary.kind), Key(child).namespace
        for owner in references:
            if ours in (None, _group_kind(owner["apiVersion"], owner["kind"])):
                # A reference does not say whether its kind has namespaces.
                name = owner["name"]
                keys = (f"{namespace}/{name}", name) if namespace else (name,)
                yield from filter(primary.handle.entry, keys)

    return owners


def mapped_by(
    informer: InformerHandle[Any], mapping: Callable[[Any], Iterable[str] | None]
) -> Mapper:
    require_function("the mapping", mapping, "obj")

    def keys(_: str, entry: Entry) -> Iterable[str]:
        found = mapping(informer.decode(entry))
        return map(checked_key, [found] if isinstance(found, str) else found or ())

    return keys


def checked_key(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError(f'a key is a string, "namespace/name" or "name", not {type(key).__name__}')
    if key.count("/") > 1 or not all(key.split("/")):
        raise ValueError(f'a key is "namespace/name" or "name", not {key[:300]!r}')
    return key


def _matters(when: When, informer: InformerHandle[Any], change: Change, old: Any, new: Any) -> bool:
    """Ask the user's `when` about an update, whose JSON is `old` and `new`."""
    if when is generation_changed:  # It can read the JSON, which saves decoding.
        return generation_changed(old, new)
    try:
        return bool(when(*map(informer.decode, _states(change))))
    except Exception as error:
        log_failure(error, "when failed for %r, so the update counts", change.key)
        return True


def _is_update(change: Change) -> bool:
    return change.type == MODIFIED and change.old is not None and not change.resync


def _states(change: Change) -> list[Entry]:
    entries = (change.old, change.entry) if _is_update(change) else (change.entry,)
    return [entry for entry in entries if entry is not None]


def _documents(states: list[Entry]) -> list[Any]:
    return [loads(entry.body()) for entry in states]


def _starts_deletion(old: Any, new: Any) -> bool:
    before, after = (dig(obj, "metadata", "deletionTimestamp") for obj in (old, new))
    return bool(after and not before)


def _group_kind(api_version: str, kind: str) -> tuple[str, str]:
    return api_version.rpartition("/")[0], kind


def _what_changed(old: dict[str, Any], new: dict[str, Any]) -> tuple[bool, bool]:
    """Whether the content changed, and whether the metadata did. The status is neither."""
    fields = _changed_fields(old, new)
    metadata = _changed_fields(old.get("metadata") or {}, new.get("metadata") or {})
    # The generation also moves with the status of a kind that has no such subresource.
    moved = "generation" in metadata and "status" not in fields
    content = moved or bool(fields - {"metadata", "status"})
    return content, bool(metadata - {"generation", "managedFields", "resourceVersion"})


def _changed_fields(old: dict[str, Any], new: dict[str, Any]) -> set[str]:
    return {name for name in itertools.chain(old, new) if old.get(name) != new.get(name)}
