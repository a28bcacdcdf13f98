"""The changes that lead from what a consumer knows to what the server has.

Every inferred change is made here. The caller must know that what it passes as present is complete.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from .._json import loads
from .cache import ADDED, DELETED, MODIFIED, Cache, Change
from .compression import BadEntry, Entry
from .secrets import Redacted

T = TypeVar("T")
_BATCH = 2000  # Objects that are compared in one go.


def difference(cache: Cache, listed: Mapping[str, Entry]) -> Iterator[list[Change]]:
    """In batches, some empty, so that the caller can pause between them."""
    yield from vanished(cache, listed)
    known, replay = cache.objects, cache.replay or ()
    for batch in _batches(listed.items()):
        changed = [pair for pair in batch if known.get(pair[0]) is not pair[1] or pair[0] in replay]
        yield [change for key, entry in changed for change in compare(cache, key, entry)]


def vanished(cache: Cache, present: Collection[str]) -> Iterator[list[Change]]:
    for batch in _batches(cache.objects.items()):
        yield [deletion(key, old) for key, old in batch if key not in present]
    stayed_out = (key for key in cache.rejected if key not in cache.objects)
    yield [Change(DELETED, key) for key in stayed_out if key not in present]


def compare(cache: Cache, key: str, entry: Entry) -> list[Change]:
    """The changes that bring one key of the cache to a listed `entry`."""
    old = cache.objects.get(key)
    error = entry.error if type(entry) is BadEntry else None
    if old is None and error is None:  # As for every object of a first listing.
        return [Change(ADDED, key, entry, inferred=cache.replay is None)]
    changes = replaced(key, old, entry)
    if old is None or changes or key in (cache.replay or ()):
        change = Change(ADDED, key, entry, inferred=cache.replay is None, error=error)
    else:
        change = Change(MODIFIED, key, entry, old, inferred=True, error=error)
    rejected = cache.rejected.get(key)
    if rejected is not None and rejected.entry is not None and error is not None:
        is_news = not same_version(rejected.entry, entry)
    else:
        is_news = change.type == ADDED or old is None or not same_state(old, entry)
    return [*changes, change] if is_news else changes


def replaced(key: str, old: Entry | None, entry: Entry) -> list[Change]:
    """The deletion of `old`, if another object now has its name."""
    return [deletion(key, old)] if old is not None and old.uid != entry.uid else []


def deletion(key: str, old: Entry) -> Change:
    return Change(DELETED, key, old, old, inferred=True)


def same_version(one: Entry, other: Entry) -> bool:
    return one.version == other.version and one.uid == other.uid


def same_state(one: Entry, other: Entry) -> bool:
    """By contents: a restore reuses versions, and a CRD's new default changes none."""
    if not same_version(one, other):
        return False
    if one is other or (one.digest is not None and one.digest == other.digest):
        return True
    if isinstance(one, Redacted):
        return one.matches(other)
    first, second = one.body(), other.body()
    return first == second or bool(loads(first) == loads(second))


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, _BATCH)), [])
