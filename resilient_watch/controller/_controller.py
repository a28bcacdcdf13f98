"""`Controller`, and the order in which its parts start and stop.

Invariants:

- A call starts only while every informer has synced, the Lease is held, and no stop was asked for.
- The Lease is renewed for as long as a call runs, and released only once none does.
- `stop` and `status` take no lock before they know that they may, so a signal handler can use them.
"""

import contextlib
import contextvars
import dataclasses
import hashlib
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from .._protocol.status import Status
from .._transport.blocking.threads import Waker, start_thread
from ..informer._blocking import Informer
from ..informer._handle import InformerHandle
from ..informer._store import Key
from . import _triggers
from ._callbacks import log_failure, require_function
from ._election import LeaderElection, LeaderElector
from ._finalizer import Finalizer, Finalizing
from ._informers import Informers
from ._queue import WorkQueue
from ._rest import RestClient
from ._signals import in_signal_handler, stopping_at_signals
from ._transforms import require_kept
from ._workers import Call, Workers

T = TypeVar("T")
U = TypeVar("U")
_Self = TypeVar("_Self", bound="Controller[Any]")

_TICK = 0.05  # Seconds between looks at what cannot ring the waker, while starting and stopping.
_IDLE_TICK = 0.5
# True on the threads of any controller, which inherit it. These must never wait for a stop.
_inside = contextvars.ContextVar("inside_controller", default=False)


@dataclasses.dataclass(frozen=True, slots=True)
class ControllerStatus(Status):
    """The status of a controller's informers, taken together, and that of its work.

    >>> live = controller.status.alive and controller.status.longest_running_seconds < 300
    """

    queue_depth: int = 0
    """How many keys wait for a worker. Those that wait for a time or a backoff do not count."""
    reconciles: int = 0
    """How many calls of `reconcile` and `cleanup` have ended, well or not."""
    failures: int = 0
    """How many calls, or writes of the finalizer, have failed."""
    longest_running_seconds: float = 0.0
    """The age of the oldest call that is still running, or 0."""
    leading: bool = False
    """It is at work: it has synced, has not ended, and holds the Lease if there is an election."""


class Controller(Generic[T]):
    """Calls `reconcile(key, obj)` for each object of an informer, and again when it changes.

    `obj` is the latest cached object, or None if it is gone. `reconcile` may return seconds until
    again. If it raises, it is retried with backoff. One key never has two calls at once, and a
    burst of changes becomes one call. A controller runs once.

    >>> controller = Controller(guitars, reconcile, when=generation_changed)
    >>> controller.owns(config_maps)
    >>> controller.run()

    :param workers: How many keys may be reconciled at once, each on a thread.
    :param when: Says of `(old, new)` whether an update matters. It is not asked about an addition,
        a deletion or its start, or a resync.
    :param shard: `(index, count)`: work only on the keys whose stable hash falls in this shard.
    """

    def __init__(
        self,
        informer: Informer[T],
        reconcile: Callable[[Key, T | None], float | None],
        *,
        workers: int = 4,
        when: Callable[[T, T], bool] | None = None,
        finalizer: Finalizer[T] | None = None,
        election: LeaderElection | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        self._informers = Informers()
        primary = self._informers.handle(informer)
        require_function("reconcile", reconcile, "key", "obj")
        _check_options(workers, finalizer, election, shard)
        self._primary, self._reconcile, self._shard = primary, reconcile, shard
        self._waker = Waker()
        self._queue = WorkQueue()
        self._workers = Workers(workers, self._queue, self._handle, self._may_work, self._fail)
        self._finalizing = Finalizing(finalizer, primary) if finalizer else None
        self._candidate: LeaderElector | None = None
        if election:
            caller = RestClient("LeaderElection", election.api_client, primary)
            index = shard[0] if shard else None
            self._candidate = LeaderElector(election, index, caller, self._waker.wake)
        awaited = self._finalizing.awaits if self._finalizing else lambda *_: False
        wanted = _triggers.Filter(primary, when)
        self._informers.route(primary, _triggers.for_primary(wanted, awaited, self._add))
        self._begun = threading.Lock()  # Taken once, and never released.
        self._synced, self._ended = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._working = self._stopping = False
        self._error: BaseException | None = None
        self._enqueued_early: set[str] = set()

    def owns(self, informer: Informer[U], *, when: Callable[[U, U], bool] | None = None) -> None:
        """When one of these objects changes, reconcile the cached objects that own it.

        An owner is any entry of its `ownerReferences` with the primary informer's group and kind.

        >>> controller.owns(Informer(v1.list_config_map_for_all_namespaces))
        """
        handle = self._handle_of(informer)
        require_kept(handle, "owns()", "ownerReferences")
        self._follow(handle, _triggers.owners_in(self._primary), when)

    def watches(
        self,
        informer: Informer[U],
        mapping: Callable[[U], Iterable[str] | None],
        *,
        when: Callable[[U, U], bool] | None = None,
    ) -> None:
        """When one of these objects changes, reconcile the keys that `mapping` gives for it.

        An update is mapped both as it was and as it is. `mapping` may read any of the stores.

        >>> controller.watches(secrets, lambda secret: list(guitars.store))
        """
        handle = self._handle_of(informer)
        self._follow(handle, _triggers.mapped_by(handle, mapping), when)

    def enqueue(self, key: str) -> None:
        """Reconcile `key` soon, if it is in this shard. Safe from any thread, even before a start.

        >>> controller.enqueue("default/stratocaster")
        """
        key = _triggers.checked_key(key)
        if not self._working:
            self._enqueued_early.add(key)
        self._add(key)

    def run(self) -> None:
        """Work until `stop()`, or on the main thread until SIGINT or SIGTERM.

        It starts the informers that are not running, and stops those again. It raises an informer's
        fatal error, and `LeadershipLost`.
        """
        self._begin()
        with stopping_at_signals(self._ask_to_stop):
            self._run()
        if self._error is not None:
            raise self._error

    def start(self) -> None:
        """Run in the background. A fatal error is then logged, and shows in `status`."""
        self._begin()
        self._thread = start_thread(self._run_and_log)

    def stop(self) -> None:
        """Start no more calls, let the running ones finish, and release the Lease.

        It waits for all that, except in a signal handler or a function that a controller called.
        """
        self._ask_to_stop()
        if self._begun.locked() and not _inside.get() and not in_signal_handler():
            self._ended.wait()
            if self._thread is not None:
                self._thread.join()

    def __enter__(self: _Self) -> _Self:
        """Start, and wait until the informers have synced. Raises what keeps them from that."""
        self.start()
        try:
            while not self._synced.wait(_TICK):
                if self._ended.is_set():
                    if self._error is not None:
                        raise self._error
                    break
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def status(self) -> ControllerStatus:
        """How the controller is doing. Safe to read from any thread."""
        caches, error = self._informers.status(), self._error
        fields = {field.name: getattr(caches, field.name) for field in dataclasses.fields(caches)}
        if error is not None:
            fields.update(alive=False, healthy=False)
        if isinstance(error, Exception):
            fields.update(last_error=error)
        return ControllerStatus(
            **fields,
            queue_depth=len(self._queue),
            reconciles=self._workers.calls,
            failures=self._workers.failures,
            longest_running_seconds=self._workers.longest_running,
            leading=self._working and self._elected(),
        )

    def _handle_of(self, informer: object) -> InformerHandle[Any]:
        if self._begun.locked():
            raise RuntimeError("call owns() and watches() before the controller starts")
        return self._informers.handle(informer)

    def _follow(
        self, informer: InformerHandle[Any], mapper: _triggers.Mapper, when: _triggers.When | None
    ) -> None:
        wanted = _triggers.Filter(informer, when)
        self._informers.route(informer, _triggers.for_secondary(wanted, mapper, self._add))

    def _add(self, key: str, *, urgent: bool = True, afresh: bool = False) -> None:
        if self._shard is None or shard_of(key, self._shard[1]) == self._shard[0]:
            self._queue.add(key, urgent=urgent, afresh=afresh)

    def _handle(self, key: Key, call: Call) -> float | None:
        entry = self._primary.entry(key)

        def reconcile() -> float | None:
            obj = None if entry is None else self._primary.decode(entry)
            return call("reconcile", self._reconcile, key, obj)

        if self._finalizing is not None:
            if entry is not None:
                return self._finalizing.handle(key, entry, call, reconcile)
            self._finalizing.forget(key)
        return reconcile()

    def _elected(self) -> bool:
        return self._candidate is None or self._candidate.leading

    def _may_work(self) -> bool:
        return not self._stopping and self._informers.intact and self._elected()

    def _ask_to_stop(self) -> None:
        self._stopping = True
        self._waker.wake()

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._ask_to_stop()

    def _begin(self) -> None:
        if not self._begun.acquire(blocking=False):
            raise RuntimeError("a controller runs only once; make a new one")

    def _run_and_log(self) -> None:
        self._run()
        if self._error is not None:
            log_failure(self._error, "the controller of %s has stopped", self._primary.name)

    def _run(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self._ended.set)
            stack.callback(_inside.reset, _inside.set(True))
            stack.callback(self._informers.stop)
            stack.callback(self._wind_down)
            try:
                self._sync()
                self._stand_by()
                self._work()
            except Exception as error:
                self._fail(error)

    def _sync(self) -> None:
        if not self._stopping:
            self._informers.start()
        while not self._stopping:
            if self._informers.wait_for_sync(_TICK):
                if self._finalizing is not None:
                    self._finalizing.refuse_selector()
                self._informers.follow()
                self._synced.set()
                return

    def _stand_by(self) -> None:
        """A standby's queue must not grow with every object that ever was.

        It keeps a vanished key for long enough that one which went during a takeover is reconciled.
        """
        if self._candidate is None or self._stopping:
            return
        self._candidate.start()
        period, swept = 2 * self._candidate.seconds, time.monotonic()
        vanished: list[str] = []

        def keep(key: str) -> bool:
            return bool(self._primary.entry(key)) or key in self._enqueued_early

        while not self._elected() and self._wait():
            if time.monotonic() - swept >= period:
                self._queue.discard(vanished, unless=keep)
                vanished = [key for key in self._queue.ready() if not keep(key)]
                swept = time.monotonic()

    def _work(self) -> None:
        if not self._stopping:
            self._working = True
            self._enqueued_early.clear()
            self._workers.start()
        while self._wait():
            pass

    def _wait(self) -> bool:
        """Sleep a little. Returns whether to go on, or raises what has ended a part."""
        if not self._stopping:
            self._waker.wait(_IDLE_TICK)
        if self._stopping:
            return False
        self._informers.check()
        if self._candidate is not None and self._candidate.error is not None:
            raise self._candidate.error
        return True

    def _wind_down(self) -> None:
        self._stopping = True
        self._queue.close()
        candidate, idle = self._candidate, False
        try:
            self._informers.unfollow()
            while not (idle := self._workers.join(_TICK)):
                if candidate is not None and candidate.error is not None:
                    # Half of what is left of the lease. The rest is for the process to exit in.
                    self._fail(candidate.error)
                    self._workers.join(candidate.seconds / 6)
                    break
        finally:
            self._working = False
            if candidate is not None:
                candidate.stop(release=idle)
            if self._finalizing is not None:
                self._finalizing.caller.close()


def shard_of(key: str, count: int) -> int:
    """The same in every process and release, or replicas would disagree during a rollout."""
    return int.from_bytes(hashlib.sha256(key.encode()).digest()[:8], "big") % count


def _check_options(workers: object, finalizer: object, election: object, shard: object) -> None:
    if not isinstance(workers, int) or workers < 1:
        raise ValueError(f"workers must be a whole number, 1 or more, not {workers!r}")
    if not isinstance(finalizer, Finalizer | None):
        raise TypeError(f"finalizer must be a Finalizer(name, cleanup), not {finalizer!r}")
    if not isinstance(election, LeaderElection | None):
        raise TypeError(f"election must be a LeaderElection(name, namespace), not {election!r}")
    match shard:
        case None:
            return
        case (int(index), int(count)) if 0 <= index < count:
            return
    raise ValueError(f"shard must be (index, count), with 0 <= index < count, not {shard!r}")
