"""One source of one loop: its state machine, and the decoder of that machine's output."""

import dataclasses
import random
import time
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from .._cache.cache import DELETED, Change
from .._client.decoding import Decoder
from .._client.packages import BLOCKING
from .._client.query import Query
from .._protocol.config import Config
from .._protocol.errors import EventTooLarge, ProtocolError
from .._protocol.logs.follower import LogFollower
from .._protocol.merge import merge
from .._protocol.retry_loop import RetryLoop
from .._protocol.status import Stats, Status
from .._protocol.steps import Steps
from .._protocol.watcher import Watcher
from .laps import Ending, Lap, Laps, Latest, latest_of_thread
from .shared import SharedStream

if TYPE_CHECKING:
    from .checkpointed import CheckpointedWatcher

ONLY = object()  # The name of the source of a plain `stream()`.


class Stream:
    def __init__(
        self,
        query: Query,
        decoder: Decoder,
        earlier: "Stream | None",
        shared: bool,
        clock: Callable[[], float] = time.monotonic,
        rng: random.Random | None = None,
    ) -> None:
        """`earlier` is the same watch object's last stream of this source."""
        config = query.config
        self.query = query
        self.lap = Lap(query)
        # A shared informer can offer only the present state, and what follows it.
        self.shared = shared and (config.log, config.version, config.initial_events) == (None,) * 3
        self._decoder = decoder
        self._clock, self._rng = clock, rng or random.Random()
        self._is_first = earlier is None
        self._stats = Stats()
        self._machine: Watcher | SharedStream | CheckpointedWatcher | None = None
        self.checkpointed: CheckpointedWatcher | None = None
        if earlier is not None:
            self._stats = dataclasses.replace(earlier._stats, alive=True, on_trial_since=None)
        if config.checkpoint is not None:
            from . import checkpointed  # Only now, since it imports sqlite3.

            self.checkpointed = checkpointed.CheckpointedWatcher(
                query, self._config(), self.lap.cache, self._stats, clock, self._rng
            )
        elif earlier is not None:
            self.lap.inherit(earlier.lap, config, same_object=True, now=clock())

    @property
    def is_running(self) -> bool:
        return self._machine is not None and self.lap.ending is Ending.OPEN

    def status(self) -> Status:
        if isinstance(self._machine, SharedStream):
            return self._machine.status()
        return self._stats.snapshot(self._clock(), len(self.lap.cache.objects))

    def follow_log(self) -> Steps[None]:
        newlines = self.query.package != BLOCKING  # As each package's Watch has it.
        loop = RetryLoop(self.query.config, self._stats, self._clock, self._rng, page_timeout=0)
        return LogFollower(loop, newlines).run()

    def watch(self, latest: Latest, candidates: list[Lap]) -> Steps[None]:
        """A new watch object inherits from the first of `candidates` that has its query."""
        lap, query = self.lap, self.query
        while candidates and self._is_first:
            if (yield from lap.has_same_query(candidates[0], query)):
                lap.inherit(candidates[0], query.config, same_object=False, now=self._clock())
                latest.ended = Laps()
                break
            del candidates[0]
        candidates.clear()  # So that this frame keeps no earlier cache alive.
        if self.shared:
            self._machine = SharedStream(query, lap.cache, self._stats, self._clock)
        else:
            self._machine = self.checkpointed or Watcher(
                self._config(), lap.cache, self._stats, self._clock, self._rng
            )
        yield from self._machine.run()
        lap.ending = Ending.TIMED_OUT if self._machine.in_good_health else Ending.FAILED

    def end(self, ending: Ending | None) -> None:
        """`ending` is that of the whole loop, or None if each stream has its own."""
        self.lap.end(ending or self.lap.ending, self._stats, self._clock())
        self.lap.identify(self.query)

    def _config(self) -> Config:
        return dataclasses.replace(self.query.config, parse=self._decoder.parser)

    def failed_with(self, error: Exception) -> bool:
        """Whether `error` is the server's or the connection's, and not the caller's own."""
        if isinstance(error, ProtocolError | EventTooLarge):
            return True
        return self._machine is not None and error is self._machine.failure

    def present(self, change: Change) -> Any:
        """The event to yield, or None. A change that fails to decode is not delivered."""
        assert self._machine is not None
        if change.key in self.lap.unannounced and self._vanishes_in_silence(change):
            self._machine.commit(change)
            self._stats.events -= 1
            return None
        try:
            event = self._decoder.event(change)
        except Exception as error:
            self._stats.alive, self._stats.last_error = False, error
            raise
        self._machine.commit(change)
        if event is not None:
            entry = change.entry
            self.lap.delivered(change.version or (entry.version if entry else change.position))
        return event

    def _vanishes_in_silence(self, change: Change) -> bool:
        self.lap.unannounced.discard(change.key)
        machine = self._machine
        stats = machine.server_stats if isinstance(machine, SharedStream) else self._stats
        return change.type == DELETED and change.inferred and not self.lap.began_in_outage(stats)


def run_loop(streams: Mapping[Hashable, Stream], latest: Latest | None) -> Steps[None]:
    """The steps of one loop, which notes how it ended. `latest` is the thread's by default."""
    latest = latest or latest_of_thread()
    laps = Laps({name: stream.lap for name, stream in streams.items()})
    earlier = latest.start(laps)
    machines = [
        stream.watch(latest, [each[name] for each in earlier if name in each])
        for name, stream in streams.items()
    ]
    del earlier
    ending: Ending | None = Ending.BY_CALLER
    try:
        yield from machines[0] if ONLY in streams else merge(machines)
        ending = None  # Each has its own.
    except Exception as error:
        if any(stream.failed_with(error) for stream in streams.values()):
            ending = Ending.FAILED
        raise
    finally:
        for stream in streams.values():
            stream.end(ending)
        latest.ended = laps
