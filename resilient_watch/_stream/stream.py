"""One source of one loop: its machine, and the decoder of that machine's output."""

import dataclasses
import random
import time
from typing import Any

from .._cache.cache import Cache
from .._client.decoding import Decoder
from .._client.packages import BLOCKING
from .._client.query import Query
from .._protocol.logs.follower import LogFollower
from .._protocol.status import Stats, Status
from .._protocol.watcher import Watcher
from .shared import SharedStream


class Stream:
    def __init__(
        self, query: Query, decoder: Decoder, earlier: "Stream | None" = None, shared: bool = False
    ) -> None:
        """`earlier` is left as it is, since its loop may still be open."""
        self.query = query
        self._decoder = decoder
        config, clock, rng = query.config, time.monotonic, random.Random()
        cache = earlier.cache.copy() if earlier else Cache()
        stats = Stats()
        if earlier:
            stats = dataclasses.replace(earlier.machine.stats, alive=True, on_trial_since=None)
        # A hub can offer only the present state, and what follows it.
        self.shared = shared and (config.log, config.version, config.initial_events) == (None,) * 3
        self.machine: Watcher | SharedStream | LogFollower
        if config.log is not None:
            newlines = query.package != BLOCKING  # As each package's Watch has it.
            self.machine = LogFollower(config, newlines, stats, clock, rng)
        elif self.shared:
            self.machine = SharedStream(config, cache, stats, clock)
        else:
            config = dataclasses.replace(config, parse=decoder.parser)
            self.machine = Watcher(config, cache, stats, clock, rng)

    @property
    def cache(self) -> Cache:
        return Cache() if isinstance(self.machine, LogFollower) else self.machine.cache

    def status(self) -> Status:
        if isinstance(self.machine, SharedStream):
            return self.machine.status()
        return self.machine.stats.snapshot(time.monotonic(), len(self.cache.objects))

    def present(self, output: Any) -> Any:
        """The event to yield, or None. A change that fails to decode is not delivered."""
        machine = self.machine
        if isinstance(machine, LogFollower):
            return output
        try:
            event = self._decoder.event(output)
        except Exception as error:
            machine.stats.alive, machine.stats.last_error = False, error
            raise
        machine.commit(output)
        return event
