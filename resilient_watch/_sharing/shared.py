"""The machine of a shared stream: it reads a hub's mail where others read a socket."""

import dataclasses
import math
from collections.abc import Callable

from .._protocol.conversation import LIST_GRACE
from .._protocol.cursor import DELETED, SYNCED, Change, Cursor
from .._protocol.faults import Fault
from .._protocol.packing import Entry
from .._protocol.plan import Plan
from .._protocol.status import Status, Vitals
from .._protocol.steps import Join, Steps, Wait
from .hub import Hub
from .mailbox import Mailbox

_LONG_WAIT = 3600.0


class SharedMachine:
    """While it runs, its cursor has only a position. At the end it gets the objects too, as the
    caller then knows them, so that a later stream can go on from there."""

    def __init__(
        self, plan: Plan, cursor: Cursor, vitals: Vitals, clock: Callable[[], float]
    ) -> None:
        self.cursor = Cursor(caching=False, objects=cursor.objects, origin=cursor.origin)
        self.vitals = vitals
        self._plan = plan
        self._clock = clock
        self._hub: Hub | None = None
        self._final: dict[str, Entry] | None = None

    def status(self) -> Status:
        own = self.vitals.snapshot(self._clock(), len(self.cursor.objects))
        if self._hub is None:
            return own
        shared = self._hub.status()
        return dataclasses.replace(
            shared, synced=own.synced, healthy=own.synced and shared.healthy, events=own.events
        )

    def commit(self, change: Change) -> None:
        self.cursor.commit(change)
        self.cursor.objects.pop(change.key, None)
        self.vitals.count(change)

    def run(self) -> Steps[None]:
        started = self._clock()
        deadline = started + (self._plan.lifetime or math.inf)
        joined = yield Join()
        if isinstance(joined, BaseException):
            raise joined
        hub, mailbox = joined
        self._hub = hub
        failure: Exception | None = None
        pending: list[Change] = []
        try:
            first = True
            while True:
                if self._final is None and self._clock() >= deadline:
                    deadline = self._extension(hub, started)
                    if self._clock() >= deadline:
                        failure = self._failure(hub)
                        self._leave(hub, mailbox)
                closed = mailbox.closed
                if (change := mailbox.take()) is None:
                    if closed:
                        break
                    yield Wait(max(min(deadline - self._clock(), _LONG_WAIT), 0.0))
                    continue
                if self.cursor.objects:
                    pending = [change]
                    yield from self._vanished(hub, change, first)
                    pending = []
                first = False
                yield change
            if failure := hub.error or failure:
                raise failure
        finally:
            self._finish(hub, mailbox, pending, hub.error or failure)

    def _extension(self, hub: Hub, started: float) -> float:
        """A first listing that keeps arriving is waited for."""
        machine = hub.machine
        if hub.synced or machine.streamed or machine.retries.failure is not None:
            return started
        return max(started, machine.vitals.contact or started) + LIST_GRACE

    def _failure(self, hub: Hub) -> Exception | None:
        failure = hub.machine.failure()
        if failure is None and not (hub.synced or hub.machine.streamed):
            return Fault.of_silence(LIST_GRACE).error
        return failure

    def _vanished(self, hub: Hub, change: Change, first: bool) -> Steps[None]:
        """Deletions of what an earlier stream of the same watch left the caller believing."""
        known = self.cursor.objects
        if self.cursor.origin != hub.machine.cursor.origin:
            known.clear()
        if change.type == SYNCED or (first and hub.synced):
            present = {} if change.type == SYNCED else hub.tables.objects
            for key in [key for key in known if key not in present]:
                yield Change(DELETED, key, known[key], known[key], inferred=True)
        old = known.get(change.key)
        if old is not None and change.entry is not None and old.uid != change.entry.uid:
            yield Change(DELETED, change.key, old, old, inferred=True)

    def _leave(self, hub: Hub, mailbox: Mailbox) -> dict[str, Entry]:
        if self._final is None:
            with hub.lock:
                hub.unsubscribe(mailbox)
                self._final = hub.tables.objects.copy()
        return self._final

    def _finish(
        self, hub: Hub, mailbox: Mailbox, pending: list[Change], error: Exception | None
    ) -> None:
        """Undo, on the hub's objects, every change that the caller did not get."""
        objects = self._leave(hub, mailbox)
        for change in reversed([*pending, *iter(mailbox.take, None)]):
            if change.old is None:
                objects.pop(change.key, None)
            else:
                objects[change.key] = change.old
        cursor, theirs = self.cursor, hub.machine.cursor
        if theirs.origin in (None, cursor.origin):
            objects = cursor.objects | objects
        cursor.objects, cursor.origin = objects, theirs.origin or cursor.origin
        cursor.complete, cursor.unsure, cursor.has_listed = True, True, theirs.has_listed
        self.vitals = dataclasses.replace(
            hub.machine.vitals, synced=self.vitals.synced, events=self.vitals.events
        )
        if error is not None:
            self.vitals.alive, self.vitals.last_error = False, error
        self._hub = self._final = None
