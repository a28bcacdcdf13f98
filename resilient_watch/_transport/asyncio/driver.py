"""Runs a machine on a line, and hands on its output."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from typing import Any, Protocol

from ..._protocol.steps import Step, Steps, YieldPoint

Run = AsyncGenerator[Any, None]

_TURN = 0.004  # Seconds of work after which other tasks get the event loop.


class Performer(Protocol):
    """After a cancellation, `perform` is given the same step again, and goes on where it was."""

    stopped: bool

    def stop(self) -> None: ...
    async def perform(self, step: Any) -> Any: ...
    async def close(self) -> None: ...


class Turns:
    """Work that never has to wait must still leave room for other tasks."""

    def __init__(self) -> None:
        self.until = 0.0

    async def give_way(self) -> None:
        try:
            await asyncio.sleep(0)
        finally:  # A cancellation ends the turn too.
            self.until = time.monotonic() + _TURN


class _Cancelled(tuple[Any, ...]):
    """The arguments of a `CancelledError`."""


async def drive(steps: Steps[None], line: Performer, present: Callable[[Any], Any]) -> Run:
    """Yield what `present` makes of each output, unless None, until the end or a stop.

    Read it with `Outputs`. It yields a cancellation, since one that was raised would end it.
    """
    reply, pending, turns, abandoned = None, None, Turns(), False
    try:
        while not line.stopped:
            if pending is not None or time.monotonic() > turns.until:
                try:
                    if pending is None:
                        await turns.give_way()
                    else:
                        reply, pending = await line.perform(pending), None
                    continue
                except asyncio.CancelledError as error:
                    cancelled = _Cancelled(error.args)
                yield cancelled
                continue
            try:
                step = steps.send(reply)
            except StopIteration:
                return
            reply = None
            if not isinstance(step, Step):
                if (output := present(step)) is not None:
                    yield output
            elif step.__class__ is not YieldPoint:
                pending = step
    except GeneratorExit:
        abandoned = True
        raise
    finally:
        steps.close()
        if (interruption := await _close(line)) is not None:
            if abandoned:
                raise asyncio.CancelledError(*interruption)
            yield interruption  # So that a fatal error waits for the next read.


async def _close(line: Performer) -> _Cancelled | None:
    """Close the line whatever happens, and return any cancellation that came meanwhile."""
    cancelled = None
    while True:
        try:
            await line.close()
        except asyncio.CancelledError as error:
            cancelled = _Cancelled(error.args)
        else:
            return cancelled


class Outputs:
    """Reads a run. A cancelled read closes it, unless it is `held` by someone who will."""

    def __init__(self, run: Run, held: bool = False) -> None:
        self._run = run
        self._held = held

    def __aiter__(self) -> "Outputs":
        return self

    async def __anext__(self) -> Any:
        output = await self._run.__anext__()
        if output.__class__ is not _Cancelled:
            return output
        if not self._held:
            await self._run.aclose()
        raise asyncio.CancelledError(*output)


class Waker:
    """Wakes one task. It can be rung from any thread."""

    def __init__(self) -> None:
        self._rung = False
        self._waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self._rung = True
        if (waiter := self._waiter) is not None:
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                loop = waiter.get_loop()
                if asyncio._get_running_loop() is loop:
                    _resolve(waiter)
                else:
                    loop.call_soon_threadsafe(_resolve, waiter)

    async def wait(self, seconds: float | None) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = waiter = loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, _resolve, waiter)
        try:
            if not self._rung:
                await waiter
        finally:
            self._rung, self._waiter = False, None
            if timer is not None:
                timer.cancel()

    async def wait_until(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            await self.wait(left)


def _resolve(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


async def end_tasks(tasks: Iterable["asyncio.Task[Any]"]) -> None:
    """Cancel the tasks, other than this one, and wait until they have cleaned up."""
    others = [task for task in tasks if task is not asyncio.current_task()]
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


class Multiplexer:
    """Carries out `Dispatch`, with a task for each step under way."""

    def __init__(self, lines: Sequence[Performer]) -> None:
        self.stopped = False
        self._lines = lines
        self._waker = Waker()
        self._step: Step | None = None
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._replies: list[tuple[int, Any]] = [(index, None) for index in range(len(lines))]

    def stop(self) -> None:
        self.stopped = True
        self._waker.wake()

    async def perform(self, step: Any) -> tuple[int, Any] | None:
        if step.step is not None and step is not self._step:
            self._step = step
            self._tasks[step.index] = asyncio.create_task(self._serve(step.index, step.step))
        while not (self._replies or self.stopped):
            await self._waker.wait(None)
        return None if self.stopped else self._replies.pop(0)

    async def close(self) -> None:
        await end_tasks(self._tasks.values())
        for line in self._lines:
            await line.close()

    async def _serve(self, index: int, step: Step) -> None:
        try:
            self._replies.append((index, await self._lines[index].perform(step)))
        except Exception as error:
            self._replies.append((index, error))
        self._waker.wake()
