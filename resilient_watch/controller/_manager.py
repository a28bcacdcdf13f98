"""Runs one or more controllers, and stops them together.

Invariants:

- A Lease is released only once no call of any of the controllers is running.
- `stop` takes no lock, so a signal handler can use it.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from ._callbacks import log_failure
from ._driver import Task, Waker, inside
from ._loop import ControlLoop
from ._signals import stopping_at_signals

_SHORT_TICK = 0.02  # Seconds between checks while starting and stopping.
_TICK = 0.25


class Manager:
    def __init__(self, loops: Sequence[ControlLoop], *, log_errors: bool) -> None:
        """Claims all the controllers, or none. Nothing runs before `start`."""
        with contextlib.ExitStack() as undo:
            for loop in loops:
                if not loop.claim.acquire(blocking=False):
                    raise RuntimeError("a controller runs only once; make a new one")
                undo.callback(loop.claim.release)
            undo.pop_all()
        self.error: BaseException | None = None  # The first.
        self.stopping = False  # A request, from any thread. Each controller has its own phase.
        self.ended = False
        self._loops, self._log_errors = loops, log_errors
        self._driver = loops[0].driver
        self._waker = self._driver.waker()
        self._waiters: set[Waker] = set()
        self._task: Task | None = None
        self.wake = self._waker.wake
        for loop in loops:
            loop.manager = self
        if any(loop.stop_requested for loop in loops):
            self.stop()

    def start(self) -> None:
        self._task = self._driver.spawn(self._run())

    def stop(self) -> None:
        self.stopping = True
        self._waker.interrupt()

    def fail(self, loop: ControlLoop, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            if self._log_errors:
                log_failure(error, "the controller of %s has stopped", loop.primary.handle.name)
        self.stop()

    async def run(self) -> None:
        """Work until a stop, and raise the first error."""
        with stopping_at_signals(self.stop):
            self.start()
            try:
                await self.wait()
            except BaseException:
                # A second Ctrl-C must get through, since the first may be waiting for a hung call.
                if self._driver.asynchronous or not self.stopping:
                    self.abort()
                    await self.wait()
                raise
        if self.error is not None:
            raise self.error

    def abort(self) -> None:
        """Stop, and cancel the running calls where that is possible."""
        self.stop()
        for loop in self._loops:
            loop.workers.cancel()

    async def wait(self) -> None:
        self._waiters.add(waker := self._driver.waker())
        try:
            while not self.ended:
                await waker.wait(1.0)
        finally:
            self._waiters.discard(waker)
        if self._task is not None:
            await self._task.join()

    async def _run(self) -> None:
        inside.set(True)
        try:
            try:
                await self._work()
            except asyncio.CancelledError:  # The event loop is shutting down.
                self.abort()
            await self._wind_down()
        finally:
            self.ended = True
            for waker in self._waiters.copy():
                waker.wake()

    async def _work(self) -> None:
        for loop in self._until_stop():
            with self._errors_to(loop):
                loop.open()
        while not self.stopping:
            for loop in self._until_stop():
                with self._errors_to(loop):
                    loop.advance()
            if not self.stopping:
                synced = all(loop.has_synced for loop in self._loops)
                await self._waker.wait(_TICK if synced else _SHORT_TICK)

    async def _wind_down(self) -> None:
        # Not `all()`: each must be asked every time, since that is how it notices a lost Lease.
        while [loop for loop in self._loops if not loop.drained()]:
            await self._waker.wait(_SHORT_TICK)
        for step in ControlLoop.resign, ControlLoop.close:
            for loop in self._loops:
                with self._errors_to(loop):
                    await step(loop)

    def _until_stop(self) -> Iterator[ControlLoop]:
        return (loop for loop in self._loops if not self.stopping)

    @contextlib.contextmanager
    def _errors_to(self, loop: ControlLoop) -> Iterator[None]:
        """An error in the block becomes that controller's fatal error."""
        try:
            yield
        except Exception as error:
            loop.fail(error)
