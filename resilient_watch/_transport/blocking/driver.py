"""Runs a state machine on a connection, and hands on its output."""

from collections.abc import Callable, Generator
from typing import Any, Protocol

from ..._protocol.steps import Step, Steps, YieldPoint


class Performer(Protocol):
    @property
    def stopped(self) -> bool: ...
    def stop(self) -> None: ...
    def perform(self, step: Any) -> Any: ...
    def close(self) -> None: ...


def drive(
    steps: Steps[None],
    connection: Performer,
    present: Callable[[Any], Any],
    resumed: Callable[[], None] | None = None,
) -> Generator[Any, None, None]:
    """Yield what `present` makes of each output, unless None, until the end or a stop.

    `resumed` is called once the caller has come back from an output, even if only to stop.
    """
    reply = None
    try:
        while not connection.stopped:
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
                reply = connection.perform(step)
    finally:
        reply = None  # An error's traceback leads back here, and would keep the whole stream alive.
        steps.close()
        connection.close()
