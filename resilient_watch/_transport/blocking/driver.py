"""Runs a machine on a line, and hands on its output."""

import queue
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol

from ..._protocol.steps import Step, Steps, YieldPoint
from .threads import join, start_thread


class Performer(Protocol):
    stopped: bool

    def stop(self) -> None: ...
    def perform(self, step: Any) -> Any: ...
    def close(self) -> None: ...


def drive(
    steps: Steps[None], line: Performer, present: Callable[[Any], Any]
) -> Generator[Any, None, None]:
    """Yield what `present` makes of each output, unless None, until the end or a stop."""
    reply = None
    try:
        while not line.stopped:
            try:
                step = steps.send(reply)
            except StopIteration:
                return
            reply = None
            if not isinstance(step, Step):
                if (output := present(step)) is not None:
                    yield output
            elif step.__class__ is not YieldPoint:
                reply = line.perform(step)
    finally:
        steps.close()
        line.close()


class Multiplexer:
    """Carries out `Dispatch`, with a thread for each line."""

    def __init__(self, lines: Sequence[Performer]) -> None:
        self.stopped = False
        self._lines = lines
        self._orders: list[queue.SimpleQueue[Step | None]] = [queue.SimpleQueue() for _ in lines]
        self._replies: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._threads: list[Any] = []

    def stop(self) -> None:
        self.stopped = True
        self._replies.put((0, None))

    def perform(self, step: Any) -> tuple[int, Any]:
        if self._threads:
            self._orders[step.index].put(step.step)
        else:
            self._threads = [start_thread(self._serve, index) for index in range(len(self._lines))]
        return self._replies.get()

    def close(self) -> None:
        for line, orders in zip(self._lines, self._orders, strict=True):
            line.stop()
            orders.put(None)
        for thread in self._threads:
            join(thread)

    def _serve(self, index: int) -> None:
        line = self._lines[index]
        try:
            self._replies.put((index, None))
            while (step := self._orders[index].get()) is not None:
                self._replies.put((index, line.perform(step)))
        except BaseException as error:
            self._replies.put((index, error))
        finally:
            line.close()
