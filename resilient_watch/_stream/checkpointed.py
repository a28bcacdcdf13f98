"""A watcher whose cache comes from a checkpoint, and is recorded there as it changes.

Each event is recorded in two steps. Before the caller gets it, its object is stored and its key
is marked as unconfirmed, while the position stays where it was. When the loop comes back, the mark
goes and the position moves.

An unconfirmed object is loaded without a version, so that it differs from whatever the server has.
Then either the watch brings its event again, or a listing brings its newer state or its deletion.
"""

import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Sequence

from .._cache.cache import ADDED, DELETED, MODIFIED, SYNCED, Cache, Change, Needs
from .._cache.checkpoint import CheckpointError
from .._cache.checkpoint.file import File
from .._cache.checkpoint.record import Record, Row, State, query_name
from .._cache.checkpoint.server import Server
from .._cache.compression import Compressor, Entry
from .._cache.origin import Origin
from .._client.query import Query
from .._protocol.config import Config
from .._protocol.errors import RequestError
from .._protocol.status import Stats
from .._protocol.steps import Steps
from .._protocol.watcher import Watcher
from .disk import on_disk
from .rows import Rows

_BATCH = 500  # Objects of a baseline that are stored in one transaction.


class CheckpointedWatcher:
    def __init__(
        self,
        query: Query,
        config: Config,
        cache: Cache,
        stats: Stats,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        """`cache` is as the caller's arguments ask. It is replaced if the file knows the query."""
        self.is_over = False  # It will deliver nothing more, though it may have yet to be closed.
        self._query = query
        self._cache = cache
        self._stats = stats
        self._rows = Rows(config.transform)
        if config.transform is not None:
            config = dataclasses.replace(config, transform=self._rows.transform)
        self._watcher = Watcher(config, cache, stats, clock, rng)
        self._file: File | None = None
        self._record: Record | None = None  # Once the query's path is known.
        self._saved: State | None = None
        self._unconfirmed: dict[str, str] = {}
        self._has_baseline = False  # The file has every object that the cache has.
        self._in_hand: Change | None = None  # Given to the caller, whose loop has yet to come back.
        self._handled: Change | None = None  # The loop has come back, but the file does not know.

    @property
    def failure(self) -> Exception | None:
        return self._watcher.failure

    @property
    def in_good_health(self) -> bool:
        return self._watcher.in_good_health

    def commit(self, change: Change) -> None:
        self._in_hand = change
        self._watcher.commit(change)

    def confirm(self) -> None:
        """The loop has come back, for the next event or to stop. The driver tells us."""
        if self._in_hand is not None:
            self._handled, self._in_hand = self._in_hand, None
            self._unconfirmed.pop(self._handled.key, None)

    def run(self) -> Steps[None]:
        steps, reply = self._watcher.loop.run(self._attempt), None
        try:
            yield from on_disk(self._open)
            while True:
                try:
                    step = steps.send(reply)
                except StopIteration:
                    return
                if step.__class__ is Change:
                    reply = None
                    yield from self._deliver(step)
                    continue
                if self._handled is not None:  # The backlog held no change after all.
                    yield from self._save()
                reply = yield step
        except CheckpointError as error:
            self._stats.alive, self._stats.last_error = False, error
            raise
        finally:
            steps.close()

    def close(self) -> None:
        """Record the last event if the loop came back for it. This may wait for the disk."""
        file, record = self._file, self._record
        self._file = self._record = None
        try:
            if record is not None and self._handled is not None:
                record.write(self._state(), (), self._gone())
        finally:
            if file is not None:
                file.close(None if record is None else record.release)

    # Starting.

    def _open(self) -> None:
        assert self._query.config.checkpoint is not None
        self._file = File.open(self._query.config.checkpoint)

    def _attempt(self) -> Steps[None]:
        watcher = self._watcher
        if self._record is None:
            yield from self._restore((yield from self._identify()))
            watcher.phase = watcher.first_phase()
        yield from watcher.attempt()
        yield from self._save()

    def _identify(self) -> Steps[Origin]:
        """Only a request shows a query's path. The caller's version, which may be bad, waits."""
        loop = self._watcher.loop
        try:
            return (yield from loop.request("list", {"limit": 1}))
        except RequestError as failure:
            if failure.code != 403:
                raise
        return (yield from loop.request("watch", {"watch": True, "timeout_seconds": 1}))

    def _restore(self, origin: Origin) -> Steps[None]:
        assert self._file is not None
        config, cache = self._query.config, self._cache
        name = query_name(origin, config.metadata_only)
        self._rows.are_secrets = origin.is_secrets
        self._record = record = Record(self._file, name, lambda: not self.is_over)
        state = yield from on_disk(
            lambda: record.claim(Server.of(origin.server, self._query.ca_bundle()))
        )
        if state is not None and state.next == "baseline":
            cache.become(Cache.starting_at(state.position))
        elif state is not None:
            cache.become(_cache_of(state))
            self._saved, self._unconfirmed = state, dict(state.unconfirmed)
            compressor = Compressor()
            while (yield from on_disk(lambda: self._load_some(record, compressor))):
                pass
            if state.next != "first_list":
                config.on_restored(cache.objects)
        cache.origin, self._has_baseline = origin, cache.needs is not Needs.BASELINE
        yield from self._write(self._state())

    def _load_some(self, record: Record, compressor: Compressor) -> bool:
        objects = self._cache.objects
        rows = record.read(after=next(reversed(objects), None))
        for row in rows:
            version = None if row.key in self._unconfirmed else row.version
            objects[row.key] = entry = self._rows.entry(row, version)
            compressor.add(entry, len(objects))
        return bool(rows)

    # Recording.

    def _deliver(self, change: Change) -> Steps[None]:
        if not self._has_baseline and change.type != SYNCED:
            yield from self._save_baseline()  # The event proves that the caller's version works.
        if change.key and change.entry is not None:
            change.body = change.body or change.entry.body()  # For the row and for the decoder.
            yield from self._save_unconfirmed(change, change.entry)
            change.body = self._rows.shown(change.entry) or change.body
        elif self._handled is not None:  # This change has no write to take that one along.
            yield from self._save()
        yield change
        change.body = None  # A listing keeps all its changes until it ends.
        if not self._next_is_at_hand(change):
            yield from self._save()

    def _next_is_at_hand(self, change: Change) -> bool:
        """Then its write does for both, with no I/O and no code of the caller's in between."""
        has_backlog = bool(self._watcher.request.lines) and self._query.config.transform is None
        return change.listed or has_backlog

    def _save_unconfirmed(self, change: Change, entry: Entry) -> Steps[None]:
        key, cache = change.key, self._cache
        if change.type == MODIFIED and self._unconfirmed.get(key, MODIFIED) != MODIFIED:
            change.type = ADDED  # The caller may not know this object.
            change.inferred &= cache.replay is None  # As for the rest of a first listing.
        self._unconfirmed[key] = change.type
        state = self._state()
        if change.version is not None and cache.deleting not in (None, change.version):
            # A later version has come, so no deletion of the last one is still due.
            state.position, state.deleting, state.deleted = cache.deleting, None, frozenset()
        is_stored = change.type == DELETED and key in cache.objects
        return self._write(state, () if is_stored else (self._rows.row(key, entry, change.body),))

    def _save(self) -> Steps[None]:
        """Bring the file up to date with the cache. No event is in hand."""
        if not self._has_baseline and self._cache.complete:
            yield from self._save_baseline()
        yield from self._write(self._state())

    def _save_baseline(self) -> Steps[None]:
        """Store the objects that the caller is taken to know, and so gets no event for."""
        record = self._record
        assert record is not None
        state, objects = self._state(), iter(self._cache.objects.items())

        def store_some() -> bool:
            rows = [self._rows.row(key, entry) for key, entry in itertools.islice(objects, _BATCH)]
            return record.write(state, rows, None) and bool(rows)

        yield from on_disk(record.clear)  # Of an earlier attempt.
        while (yield from on_disk(store_some)):
            pass
        self._has_baseline = True

    def _write(self, state: State, rows: Sequence[Row] = ()) -> Steps[None]:
        record, gone = self._record, self._gone()
        assert record is not None
        is_news = rows or gone is not None or state != self._saved
        if is_news and not record.write(state, rows, gone, only_if_quick=True):
            yield from on_disk(functools.partial(record.write, state, rows, gone))
        self._saved, self._handled = state, None

    def _gone(self) -> str | None:
        change = self._handled
        return change.key if change is not None and change.type == DELETED else None

    def _state(self) -> State:
        cache = self._cache
        if not self._has_baseline:
            return State("baseline", cache.position)
        if cache.needs is not Needs.LIST:
            step = "check"
        else:
            step = "list" if cache.replay is None else "first_list"
        # A complete cache needs no keys to tell a repeated deletion.
        deleted = () if cache.complete or cache.deleting is None else cache.deleted
        return State(
            step,
            cache.position,
            cache.complete,
            cache.kind,
            cache.deleting,
            frozenset(deleted),
            self._unconfirmed.copy(),
        )


def _cache_of(state: State) -> Cache:
    """Without its objects. The time between two processes is an outage like any other."""
    return Cache(
        position=state.position,
        needs=Needs.CHECK if state.next == "check" else Needs.LIST,
        complete=state.complete,
        replay=set() if state.next == "first_list" else None,
        deleting=state.deleting,
        deleted=set(state.deleted),
        kind=state.kind,
    )
