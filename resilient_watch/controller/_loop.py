"""One controller's parts, and the phases that they go through together.

Invariants:

- A call starts only while every informer has synced, the Lease is held, and no stop was asked for.
- `status` takes no lock, so a signal handler can read it.
"""

import asyncio
import dataclasses
import enum
import hashlib
import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._cache.compression import Entry
from .._protocol.config import Backoff
from .._protocol.status import combine
from .._protocol.steps import Steps
from ..informer._handle import InformerHandle
from ..informer._store import Key
from ._callbacks import describe, require_function
from ._client import make_client
from ._dispatcher import Dispatcher
from ._driver import Driver, Task, check_informer, client_for, usable_client
from ._election import LeaderElection, Member, Shard
from ._events import EventRecorder
from ._finalizer import Finalizer, Finalizing
from ._objects import involved_object
from ._queue import Cause, Trigger
from ._rest import RestClient
from ._source import Source
from ._status import ControllerStatus
from ._steps import Invoke
from ._triggers import Mapper, PrimaryRoute, RelatedRoute, When
from ._workers import Workers

if TYPE_CHECKING:
    from ._manager import Manager

_EVENT_SECONDS = 5.0  # How long a stop waits for Events to be written.
_LOST_EVENT_SECONDS = 0.5  # The same, when the Lease is lost and the process must exit.


class Phase(enum.Enum):
    NEW = enum.auto()
    SYNCING = enum.auto()
    QUEUEING = enum.auto()  # All that the stores hold is queued first, so each key has one call.
    STANDBY = enum.auto()
    WORKING = enum.auto()  # Until its last call has ended, even after a stop.
    ABANDONING = enum.auto()  # The Lease is lost, and its calls have a short grace.
    ENDED = enum.auto()


@dataclasses.dataclass(frozen=True)
class Options:
    reconcile: Callable[..., object]
    workers: int
    when: When | None
    finalizer: Finalizer[Any] | None
    election: LeaderElection | None
    shard: Shard
    backoff: Backoff | None
    api_client: Any

    def check(self, driver: Driver) -> None:
        workers, finalizer, election = self.workers, self.finalizer, self.election
        require_function("reconcile", self.reconcile, "key", "obj", coroutine=driver.asynchronous)
        if not isinstance(workers, int) or workers < 1:
            raise ValueError(f"workers must be a whole number, 1 or more, not {workers!r}")
        if self.when is not None:
            require_function("when", self.when, "old", "new")
        if not isinstance(finalizer, Finalizer | None):
            raise TypeError(f"finalizer must be a Finalizer(name, cleanup), not {finalizer!r}")
        if finalizer is not None:
            cleanup = finalizer.cleanup
            require_function("cleanup", cleanup, "key", "obj", coroutine=driver.asynchronous)
        if not isinstance(election, LeaderElection | None):
            raise TypeError(f"election must be a LeaderElection(name, namespace), not {election!r}")
        if self.backoff is not None and not callable(self.backoff):
            raise TypeError(
                f"backoff must be a tenacity wait strategy, such as wait_fixed(1), "
                f"not {self.backoff!r}"
            )
        match self.shard:
            case None:
                return
            case (int(index), int(count)) if 0 <= index < count:
                return
        raise ValueError(
            f"shard must be (index, count), with 0 <= index < count, not {self.shard!r}"
        )


class ControlLoop:
    def __init__(self, driver: Driver, informer: Any, options: Options) -> None:
        check_informer(driver, informer)
        options.check(driver)
        self.driver, self._options = driver, options
        self.phase = Phase.NEW
        self.manager: Manager | None = None
        self.claim = threading.Lock()  # Taken by its manager, and never released.
        self.stop_requested = False  # It may be set in any phase, and by a signal handler.
        self.has_synced = False
        self.error: BaseException | None = None
        self.dispatchers: dict[object, Dispatcher] = {}
        self._member: Member | None = None
        self._sweep_at = math.inf  # In STANDBY.
        self._abandon_at = math.inf  # In ABANDONING.
        self._enqueued_early: set[str] = set()  # No sweep drops these, even without an object.
        self._events_waker = driver.waker()
        self._events = EventRecorder(time.monotonic, time.time, self._events_waker.wake)
        self._events_task: Task | None = None

        self._api_client = usable_client(driver, InformerHandle(informer).api_client)
        if options.api_client is not None:
            self._api_client = client_for(driver, "Controller", options.api_client, None)
        self._rest = RestClient(driver, self._api_client) if self._api_client else None
        self._client = make_client(self._rest) if self._rest else None
        self._finalizer_rest: RestClient | None = None
        if (finalizer := options.finalizer) is not None:
            own = client_for(driver, "Finalizer", finalizer.api_client, self._api_client)
            self._finalizer_rest = RestClient(driver, own)

        self.workers = Workers(
            driver,
            options.backoff,
            self._finalizer_rest,
            sources=self._sources,
            job=self._job,
            allowed=self._may_work,
            on_end=self._worker_ended,
        )
        dispatcher = self._dispatcher_of(informer)
        self.primary = dispatcher.source
        self._finalizing = Finalizing(finalizer, self.primary) if finalizer else None
        route = PrimaryRoute(self.primary.handle, options.when, self._finalizing, self.add)
        dispatcher.routes.append(route)
        if options.election is not None:
            shard = options.shard and (options.shard[0], options.shard[1])
            self._elects_with = options.election._candidate.admit(driver, shard, self._api_client)

    # What the public class offers.

    @property
    def client(self) -> Any:
        return client_for(self.driver, "controller.client", None, self._client)

    def follow(self, informer: Any, mapper: Mapper, when: When | None) -> None:
        if when is not None:
            require_function("when", when, "old", "new")
        dispatcher, limiter = self._dispatcher_of(informer), self.workers.queue.limiter
        handle = dispatcher.source.handle
        route = RelatedRoute(handle, when, mapper, self.add, time.monotonic, limiter)
        dispatcher.routes.append(route)

    def add(self, key: str, trigger: Trigger, cause: Cause) -> None:
        shard = self._options.shard
        if shard is None or shard_of(key, shard[1]) == shard[0]:
            self.workers.add(key, trigger, cause)

    def enqueue(self, key: str) -> None:
        if self.phase.value < Phase.WORKING.value:
            self._enqueued_early.add(key)
        self.add(key, Trigger.CHANGE, ())

    def record_event(self, obj: Any, reason: object, message: object, warning: object) -> None:
        try:
            client_for(self.driver, "record_event", None, self._api_client)
            _, kind = self.primary.kind or (None, "kubernetes")
            component, about = f"{kind.lower()}-controller", involved_object(obj, self._sources())
            self._events.record(component, about, str(reason), str(message), bool(warning))
        except Exception as error:
            self._events.warn(describe(error))

    @property
    def stopping(self) -> bool:
        return self.stop_requested or (self.manager is not None and self.manager.stopping)

    @property
    def status(self) -> ControllerStatus:
        caches = combine([source.handle.informer.status for source in self._sources()])
        fields = {each.name: getattr(caches, each.name) for each in dataclasses.fields(caches)}
        error, durations = self.error, self.workers.durations
        if error is not None:
            fields.update(alive=False, healthy=False)
        if isinstance(error, Exception):
            fields.update(last_error=error)
        return ControllerStatus(
            **fields,
            queue_depth=len(self.workers.queue),
            reconciles=sum(durations.counts),
            failures=self.workers.failures,
            longest_running_seconds=self.workers.longest_running,
            leading=self.phase is Phase.WORKING and self._elected,
            durations=durations,
        )

    # What its manager calls, in this order.

    def open(self) -> None:
        self.phase = Phase.SYNCING
        if (election := self._options.election) is not None:
            self._member = election._candidate.join(self.driver, self._elects_with, self._wake)
        if self._rest is not None:
            events = self._rest.run(self._events.run(), self._events_waker)
            self._events_task = self.driver.spawn(events)
        for dispatcher in self.dispatchers.values():
            dispatcher.acquire()

    def advance(self) -> None:
        """Move on as far as is possible now, or raise what has ended one of the parts."""
        self._check_parts()
        dispatchers = self.dispatchers.values()
        if self.phase is Phase.SYNCING and all(s.handle.synced for s in self._sources()):
            if self._finalizing is not None:
                self._finalizing.refuse_selector()
            self.phase = Phase.QUEUEING
            for dispatcher in dispatchers:
                dispatcher.start()
        if self.phase is Phase.QUEUEING and all(each.live for each in dispatchers):
            self.phase, self._sweep_at = Phase.STANDBY, self._next_sweep()
            if self._member is not None:
                self._member.campaign()
        if self.phase is Phase.STANDBY and self._elected:
            self.phase = Phase.WORKING
            self._enqueued_early.clear()
            self.workers.start(self._options.workers)
        if self.phase is Phase.STANDBY and time.monotonic() >= self._sweep_at:
            # A standby's queue must not grow with every object that ever was.
            self._sweep_at = self._next_sweep()
            self.workers.sweep_queue(self._worth_keeping)
        self.has_synced = self.phase in (Phase.STANDBY, Phase.WORKING)
        self.workers.sweep_waits()

    def drained(self) -> bool:
        """After a stop: whether its calls have ended, or are waited for no longer."""
        self.workers.close()
        if self.phase is Phase.WORKING and self._member and self._member.error:
            self.fail(self._member.error)
            self.workers.cancel()
            # Half of what is left of the lease. The rest is for the process to exit in.
            self.phase, self._abandon_at = Phase.ABANDONING, time.monotonic() + self._lease / 6
        return not self.workers.running or time.monotonic() >= self._abandon_at

    async def resign(self) -> None:
        lost, self.phase = self.phase is Phase.ABANDONING, Phase.ENDED
        self._events.close(_LOST_EVENT_SECONDS if lost else _EVENT_SECONDS)
        if not self.workers.running:
            await self.workers.join()
        if self._member is not None:
            await self._member.leave()
            if self._member.error is not None:
                self.fail(self._member.error)

    async def close(self) -> None:
        for dispatcher in self.dispatchers.values():
            await dispatcher.stop()
        if self._events_task is not None:
            await self._events_task.join(max(self._events.deadline - time.monotonic(), 0))
            self._events_task.cancel()
        for rest in filter(None, (self._rest, self._finalizer_rest)):
            await rest.close()

    def fail(self, error: BaseException) -> None:
        assert self.manager is not None
        if isinstance(error, asyncio.CancelledError):  # By us, or by a loop that is shutting down.
            return self.manager.stop()
        self.error = self.error or error
        self.manager.fail(self, error)

    # The rest.

    def _dispatcher_of(self, informer: Any) -> Dispatcher:
        if self.claim.locked():
            raise RuntimeError("call owns() and watches() before the controller starts")
        if informer not in self.dispatchers:
            handle = InformerHandle(informer)
            source = Source(handle, usable_client(self.driver, handle.api_client))
            self.dispatchers[informer] = Dispatcher(
                self.driver, source, self.workers.changed, self._wake, self.fail
            )
        return self.dispatchers[informer]

    def _wake(self) -> None:
        assert self.manager is not None
        self.manager.wake()

    def _sources(self) -> list[Source]:
        return [dispatcher.source for dispatcher in self.dispatchers.values()]

    @property
    def _elected(self) -> bool:
        return self._member is None or self._member.leading

    @property
    def _lease(self) -> float:
        return self._options.election.lease_seconds if self._options.election else 0.0

    def _next_sweep(self) -> float:
        """Two leases, so that an object deleted during a takeover still gets its call."""
        return time.monotonic() + 2 * self._lease

    def _worth_keeping(self, key: str) -> bool:
        return key in self._enqueued_early or self.primary.latest(key) is not None

    def _check_parts(self) -> None:
        for handle in (source.handle for source in self._sources()):
            if handle.ended:  # Its cache would only grow staler.
                raise handle.error or RuntimeError(
                    f"the informer of {handle.name} was stopped before its controller"
                )
        if self._member is not None and self._member.error is not None:
            raise self._member.error

    def _may_work(self) -> bool:
        intact = not any(each.source.handle.ended for each in self.dispatchers.values())
        return not self.stopping and intact and self._elected

    def _worker_ended(self, error: BaseException | None) -> None:
        if error is not None:
            self.fail(error)
        self._wake()

    def _job(self, key: Key) -> Steps[float | None]:
        """All that one call of a key does."""
        if (rejection := self.primary.handle.rejection(key)) is not None:
            message = f"the informer cannot read {key!r}"
            if self._finalizing is not None:
                message += f"; if it is being deleted, the finalizer {self._finalizing.name} stays"
            raise ValueError(message) from rejection.error
        entry = self.primary.handle.entry(key)
        reconcile = self._reconcile(key, entry)
        if self._finalizing is not None:
            if entry is not None:
                return (yield from self._finalizing.run(key, entry, reconcile))
            self._finalizing.forget(key)
        return (yield from reconcile)

    def _reconcile(self, key: Key, entry: Entry | None) -> Steps[float | None]:
        obj = None if entry is None else self.primary.handle.decode(entry)
        again: float | None = yield Invoke("reconcile", self._options.reconcile, key, obj)
        return again


def shard_of(key: str, count: int) -> int:
    """The same in every process and release, or replicas would disagree during a rollout."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "big") % count
