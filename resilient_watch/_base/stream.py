"""One source of one loop: its machine, and the decoder of that machine's output."""

import dataclasses
import random
import time
from typing import Any

from .._client.arguments import Query
from .._client.decoding import Decoder
from .._client.packages import BLOCKING
from .._protocol.cursor import Cursor
from .._protocol.logs.machine import LogMachine
from .._protocol.machine import WatchMachine
from .._protocol.status import Status, Vitals
from .._sharing.shared import SharedMachine


class Stream:
    def __init__(
        self, query: Query, decoder: Decoder, earlier: "Stream | None" = None, shared: bool = False
    ) -> None:
        """`earlier` is left as it is, since its loop may still be open."""
        self.query = query
        self._decoder = decoder
        plan, clock, rng = query.plan, time.monotonic, random.Random()
        cursor = earlier.cursor.copy() if earlier else Cursor()
        vitals = Vitals()
        if earlier:
            vitals = dataclasses.replace(earlier.machine.vitals, alive=True, on_trial_since=None)
        # A hub can offer only the present state, and what follows it.
        self.shared = shared and (plan.log, plan.version, plan.initial_events) == (None,) * 3
        self.machine: WatchMachine | SharedMachine | LogMachine
        if plan.log is not None:
            newlines = query.source.package != BLOCKING  # As each package's Watch has it.
            self.machine = LogMachine(plan, newlines, vitals, clock, rng)
        elif self.shared:
            self.machine = SharedMachine(plan, cursor, vitals, clock)
        else:
            plan = dataclasses.replace(plan, parse=decoder.parser)
            self.machine = WatchMachine(plan, cursor, vitals, clock, rng)

    @property
    def cursor(self) -> Cursor:
        return Cursor() if isinstance(self.machine, LogMachine) else self.machine.cursor

    def status(self) -> Status:
        if isinstance(self.machine, SharedMachine):
            return self.machine.status()
        return self.machine.vitals.snapshot(time.monotonic(), len(self.cursor.objects))

    def present(self, output: Any) -> Any:
        """The event to yield, or None. A change that fails to decode is not delivered."""
        machine = self.machine
        if isinstance(machine, LogMachine):
            return output
        try:
            event = self._decoder.event(output)
        except Exception as error:
            machine.vitals.alive, machine.vitals.last_error = False, error
            raise
        machine.commit(output)
        return event
