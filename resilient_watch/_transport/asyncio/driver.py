"""Runs a state machine on a connection, and hands on its output."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, Protocol

from ..._protocol.steps import Step, Steps, YieldPoint
from .tasks import Turns

Run = AsyncGenerator[Any, None]


class Performer(Protocol):
    """After a cancellation, `perform` gets the same step with `again`, and goes on where it was."""

    @property
    def stopped(self) -> bool: ...
    def stop(self) -> None: ...
    async def perform(self, step: Any, again: bool = False) -> Any: ...
    async def close(self) -> None: ...


class _Cancelled(tuple[Any, ...]):
    """The arguments of a `CancelledError`."""


async def drive(
    steps: Steps[None],
    connection: Performer,
    present: Callable[[Any], Any],
    resumed: Callable[[], None] | None = None,
) -> Run:
    """Yield what `present` makes of each output, unless None, until the end or a stop.

    Read it with `Outputs`. It yields a cancellation, since raising one would end the generator.
    `resumed` is called once the caller has come back from an output, even if only to stop.
    """
    reply, turns = None, Turns()
    try:
        while not connection.stopped:
            if time.monotonic() > turns.until:
                if (cancelled := await _or_cancelled(turns.give_way())) is not None:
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
                if resumed is not None:
                    resumed()
            elif step.__class__ is not YieldPoint:
                reply = await _or_cancelled(connection.perform(step))
                while reply.__class__ is _Cancelled:
                    yield reply
                    reply = await _or_cancelled(connection.perform(step, again=True))
    except Exception:
        if (cancelled := await _close(steps, connection)) is not None:
            yield cancelled  # The error waits for the next read.
        raise
    finally:
        reply = None  # An error's traceback leads back here, and would keep the whole stream alive.
        if (cancelled := await _close(steps, connection)) is not None:
            raise asyncio.CancelledError(*cancelled)


async def _or_cancelled(work: Awaitable[Any]) -> Any:
    try:
        return await work
    except asyncio.CancelledError as error:
        return _Cancelled(error.args)


async def _close(steps: Steps[None], connection: Performer) -> _Cancelled | None:
    """Close both whatever happens, and return any cancellation that came meanwhile."""
    steps.close()
    cancelled = None
    while (result := await _or_cancelled(connection.close())) is not None:
        cancelled = result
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
