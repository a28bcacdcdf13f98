"""`LeaderElection`: one candidate, which controllers and `with` blocks share.

Invariants:

- The Lease is renewed for as long as the candidate has a member, and a member leaves only when its
  work has ended or the Lease is lost.
- A candidacy begins only after the one before it has ended, since it may have the same identity.
"""

import dataclasses
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from .._protocol.selectors import is_subdomain
from ._callbacks import log_failure, require_function
from ._driver import Body, Driver, Waker, client_for, complete, inside, until, usable_client
from ._elector import LeaderElector, LeadershipLost
from ._rest import RestClient
from ._threads import THREADS

Shard = tuple[int, int] | None
_CHECK_SECONDS = 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class LeaderElection:
    """One candidate for the Lease `namespace/name`. Only its holder's controllers work.

    Controllers that are given the same object lead together. It also works alone: a `with` or
    `async with` block waits until this process leads, and releases the Lease when it is left. If
    the Lease is lost, the block's exit raises `LeadershipLost`, and `async with` cancels its body.
    It needs `get`, `create` and `update` on the Lease.

    >>> Controller(guitars, reconcile, election=LeaderElection("guitar-controller", "default"))
    >>> with LeaderElection("reports", "default", api_client=api) as election:
    ...     while election.leading: ...

    :param identity: Must differ between replicas. By default, the host's name and a random part.
    :param lease_seconds: How long a silent leader is waited for. The leader renews every 2/15 of
        this, and gives up after 2/3 of it.
    :param api_client: Requests go through this, or else through its controller's client.
    :param on_lost: Called with no arguments when the Lease is lost, on the election's own thread or
        task. With asyncio, it may be a coroutine function.
    """

    name: str
    namespace: str
    _: dataclasses.KW_ONLY
    identity: str | None = None
    lease_seconds: float = 15
    api_client: Any = dataclasses.field(default=None, repr=False)
    on_lost: Callable[[], object] | None = dataclasses.field(default=None, repr=False)
    _candidate: "Candidate" = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        for field, value in ("name", self.name), ("namespace", self.namespace):
            if not isinstance(value, str) or not is_subdomain(value):
                raise ValueError(
                    f"a Lease's {field} is made of lower-case letters, digits and '-', "
                    f"unlike {value!r}"
                )
        if self.identity is not None and not (isinstance(self.identity, str) and self.identity):
            raise ValueError(f"identity must be a string that is not empty, not {self.identity!r}")
        if not isinstance(self.lease_seconds, int | float) or not 1 <= self.lease_seconds < 2**31:
            raise ValueError(f"lease_seconds must be 1 or more, not {self.lease_seconds!r}")
        if self.on_lost is not None:
            require_function("on_lost", self.on_lost, coroutine=None)
        object.__setattr__(self, "_candidate", Candidate(self))

    @property
    def leading(self) -> bool:
        """Whether this candidate holds the Lease now. Safe to read from any thread."""
        return self._candidate.leading

    def __enter__(self) -> "LeaderElection":
        complete(self._candidate.enter(THREADS))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        complete(self._candidate.exit(error))

    async def __aenter__(self) -> "LeaderElection":
        from ._asyncio import ASYNCIO  # It needs aiohttp, which is optional.

        await self._candidate.enter(ASYNCIO)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._candidate.exit(error)


class Candidate:
    """The state behind a `LeaderElection`."""

    def __init__(self, election: LeaderElection) -> None:
        self.election = election
        self.lock = threading.Lock()
        self.current: Candidacy | None = None  # While it has members.
        self.latest: Candidacy | None = None  # The last that campaigned.
        self._shard: Shard = None  # The same for all members.
        self._default_client: Any = None  # That of the latest member. None before the first.
        self._blocks: list[tuple[Member, Body]] = []

    @property
    def leading(self) -> bool:
        candidacy = self.current
        return candidacy is not None and candidacy.elector.leading

    @property
    def lease_name(self) -> str:
        name = self.election.name
        return name if self._shard is None else f"{name}-{self._shard[0]}"

    def admit(self, driver: Driver, shard: Shard, default_client: Any) -> Any:
        """Check a would-be member, and return the client that it would campaign with."""
        election = self.election
        api_client = client_for(driver, "LeaderElection", election.api_client, default_client)
        if election.on_lost is not None and not driver.asynchronous:
            require_function("on_lost", election.on_lost)
        with self.lock:
            if self._default_client is not None and shard != self._shard:
                raise ValueError(
                    f"this LeaderElection serves shard={self._shard}, so it cannot "
                    f"serve shard={shard}; each shard has a Lease, and needs an object of its own"
                )
            self._shard, self._default_client = shard, api_client
        return api_client

    def join(self, driver: Driver, api_client: Any, notify: Callable[[], object]) -> "Member":
        """`notify` is called when the term begins, and when the candidacy fails."""
        with self.lock:
            self.current = self.current or Candidacy(self)
            member = Member(self.current, driver, api_client, notify)
            self.current.members.add(member)
        return member

    async def enter(self, driver: Driver) -> None:
        """Begin a `with` block."""
        default = usable_client(driver, self._default_client)
        api_client = self.admit(driver, self._shard, default)
        waker, body = driver.waker(), driver.body()
        member = self.join(driver, api_client, waker.wake)
        try:
            member.campaign()
            while not member.leading:
                if member.error is not None:
                    raise member.error
                await waker.wait(_CHECK_SECONDS)
        except BaseException:
            await member.leave()
            raise
        member.notify = lambda: body.interrupt() if member.error else None
        self._blocks.append((member, body))

    async def exit(self, error: BaseException | None) -> None:
        """End a `with` block, whose body raised `error`."""
        with self.lock:
            # A test fixture, say, may leave a block on another thread or task than it entered on.
            own = (block for block in reversed(self._blocks) if block[1].is_current)
            self._blocks.remove(block := next(own, self._blocks[-1]))
        member, body = block
        interrupted = body.end(error)
        await member.leave()
        # A KeyboardInterrupt goes on, and so does a cancellation that is not ours.
        if member.error is not None and (interrupted or isinstance(error, Exception | None)):
            raise member.error


class Candidacy:
    """From the first member's joining to the last one's leaving, with one term at most."""

    def __init__(self, candidate: Candidate) -> None:
        election = candidate.election
        self.candidate = candidate
        self.members: set[Member] = set()
        self.error: Exception | None = None
        self.ended = False
        self.elector = LeaderElector(
            election.namespace,
            candidate.lease_name,
            election.identity or f"{socket.gethostname()}_{uuid.uuid4()}",
            election.lease_seconds,
            clock=time.monotonic,
            wall_clock=time.time,
            rng=random.Random(),
            on_elected=self._notify,
        )
        self.waker: Waker | None = None  # Once it campaigns.

    def campaign(self, driver: Driver, api_client: Any) -> None:
        with self.candidate.lock:
            if self.waker is None:
                self.waker = driver.waker()
                previous, self.candidate.latest = self.candidate.latest, self
                driver.spawn(self._run(driver, api_client, self.waker, previous))

    def _notify(self) -> None:
        for member in self.members.copy():
            member.notify()

    async def _run(
        self, driver: Driver, api_client: Any, waker: Waker, previous: "Candidacy | None"
    ) -> None:
        inside.set(True)
        rest = RestClient(driver, api_client)
        try:
            await until(driver, lambda: previous is None or previous.ended)
            await rest.run(self.elector.run(), waker)
        except Exception as error:
            self.error = error
            self._notify()
            await self._report_loss(driver)
        except BaseException:
            self.error = LeadershipLost(f"the task that held {self.elector.title} was cancelled")
            self._notify()
            raise
        finally:
            try:
                await rest.close()
            finally:
                self.ended = True

    async def _report_loss(self, driver: Driver) -> None:
        on_lost = self.candidate.election.on_lost
        if on_lost is not None and isinstance(self.error, LeadershipLost):
            try:
                await driver.call(on_lost)
            except Exception as error:
                log_failure(error, "on_lost failed for %s", self.elector.title)


@dataclasses.dataclass(eq=False)
class Member:
    """A controller or a `with` block, as it takes part in a candidacy."""

    candidacy: Candidacy
    driver: Driver
    api_client: Any
    notify: Callable[[], object]

    @property
    def leading(self) -> bool:
        return self.candidacy.elector.leading

    @property
    def error(self) -> Exception | None:
        return self.candidacy.error

    def campaign(self) -> None:
        self.candidacy.campaign(self.driver, self.api_client)

    async def leave(self) -> None:
        """The last member waits until the Lease has been released."""
        candidacy, candidate = self.candidacy, self.candidacy.candidate
        with candidate.lock:
            candidacy.members.discard(self)
            if last := not candidacy.members:
                candidate.current = None
        if candidacy.waker is None:
            return
        if last:
            candidacy.elector.resign()
            candidacy.waker.wake()
            await until(self.driver, lambda: candidacy.ended)
        else:
            # A term that has just run out is about to be reported, and this member must hear of it.
            await until(self.driver, lambda: candidacy.ended or not candidacy.elector.over)
