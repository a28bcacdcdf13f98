"""What a controller needs of threads, or of asyncio.

All that runs a controller is written once, as coroutines that await only a `Driver`. The asyncio
driver's methods suspend. Those of the thread driver block instead, so there a coroutine runs to its
end in one step, with no event loop.
"""

import contextvars
import math
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

from .._client import packages
from .._protocol.steps import Steps

T = TypeVar("T")

# True on the threads and tasks of any controller or election. These must never wait for a stop.
inside = contextvars.ContextVar("inside_controller", default=False)


class Waker(Protocol):
    def wake(self) -> None:
        """Safe from any thread."""

    def interrupt(self) -> None:
        """As `wake`, and also safe from a signal handler."""

    async def wait(self, seconds: float | None) -> None:
        """Until a `wake`, which may have come before. It may return early."""


class Task(Protocol):
    def cancel(self) -> None:
        """Nothing can interrupt a thread, so there it does nothing."""

    async def join(self, seconds: float | None = None) -> None: ...


class Body(Protocol):
    """The thread or task that runs the body of a `with` block."""

    @property
    def is_current(self) -> bool: ...
    def interrupt(self) -> None:
        """Safe from any thread. It cancels a task, and does nothing to a thread."""

    def end(self, error: BaseException | None) -> bool:
        """Stop any interruption. Returns whether `error` is due to `interrupt` alone."""


class Link(Protocol):
    """One connection to the API server, for one request at a time."""

    def rest_client(self) -> Any:
        """A copy of the client's REST layer that sends on this connection."""

    def request_timeout(self, seconds: float) -> Any:
        """That time, as the client's `_request_timeout`."""

    async def within(self, seconds: float | None, work: Coroutine[Any, Any, T], logs_in: bool) -> T:
        """Do the work, or raise a `RequestError` when the time is up.

        `logs_in` says that it begins by fetching credentials, which may run a plugin.
        """

    async def read(self, response: Any) -> tuple[Any, bytes]:
        """Returns a response that is still unread, and its whole body."""

    async def reconnect(self) -> None: ...
    async def close(self) -> None: ...


class Driver(Protocol):
    @property
    def asynchronous(self) -> bool: ...
    def waker(self) -> Waker: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> Task: ...
    def body(self) -> Body: ...
    def link(self, api_client: Any) -> Link: ...
    def is_informer(self, informer: object) -> bool: ...
    def finish(self, work: Coroutine[Any, Any, T]) -> Any:
        """What a public method returns for the work: its result, or else the coroutine."""

    async def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function of the user's, and await its result if there is an event loop."""

    async def give_way(self) -> None:
        """Let others run, in work that never has to wait."""


def complete(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only the thread driver, and so never suspends."""
    try:
        work.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise TypeError("a blocking controller or election has no event loop to await anything on")


def check_informer(driver: Driver, informer: object) -> None:
    if not driver.is_informer(informer):
        package = "resilient_watch.aio" if driver.asynchronous else "resilient_watch"
        kind = type(informer)
        raise TypeError(f"expected a {package}.Informer, not {kind.__module__}.{kind.__qualname__}")


def usable_client(driver: Driver, api_client: object) -> Any:
    """`api_client` if it is an `ApiClient` of the driver's kind, or else None."""
    package = packages.of_client(api_client)
    fits = package and driver.asynchronous == (package != packages.BLOCKING)
    return api_client if fits else None


def client_for(driver: Driver, user: str, given: Any, default: Any) -> Any:
    """The `ApiClient` that was given to `user`, or else the default."""
    if given is None and default is None:
        raise ValueError(f"{user} needs api_client=, since no informer's function shows a client")
    if given is not None and usable_client(driver, given) is None:
        wanted = "an asyncio ApiClient" if driver.asynchronous else "a kubernetes.client.ApiClient"
        kind = type(given)
        raise TypeError(
            f"the api_client of {user} must be {wanted}, not {kind.__module__}.{kind.__name__}"
        )
    return default if given is None else given


def timed_out(kind: type[Exception], seconds: float) -> Exception:
    return kind(f"the API server did not answer within {seconds:.1f} s")


async def run_steps(steps: Steps[T], perform: Callable[[Any], Awaitable[Any]]) -> T:
    """Run a machine to its end. What `perform` raises for a step is raised in the machine."""
    resume: Callable[[Any], Any] = steps.send
    reply = None
    try:
        while True:
            try:
                step = resume(reply)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                resume, reply = steps.send, await perform(step)
            except Exception as error:
                resume, reply = steps.throw, error
    finally:
        steps.close()


async def until(driver: Driver, done: Callable[[], object], deadline: float = math.inf) -> bool:
    """Poll for what is soon over. Returns False at the deadline, a `time.monotonic()`."""
    waker, pause = driver.waker(), 0.001
    while not done():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        await waker.wait(min(pause, left))
        pause = min(2 * pause, 0.02)
    return True
