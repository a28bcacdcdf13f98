"""Carries out `Dispatch`, with a thread for each connection."""

import queue
from collections.abc import Sequence
from typing import Any

from ..._protocol.steps import Step
from .driver import Performer
from .threads import join, start_thread


class Multiplexer:
    def __init__(self, connections: Sequence[Performer]) -> None:
        self.stopped = False
        self._connections = connections
        self._steps: list[queue.SimpleQueue[Step | None]] = [
            queue.SimpleQueue() for _ in connections
        ]
        self._replies: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        self._threads: list[Any] = []

    def stop(self) -> None:
        self.stopped = True
        self._replies.put((0, None))

    def perform(self, step: Any) -> tuple[int, Any]:
        if self._threads:
            self._steps[step.index].put(step.step)
        else:
            self._threads = [
                start_thread(self._serve, index) for index in range(len(self._connections))
            ]
        return self._replies.get()

    def close(self) -> None:
        for connection, steps in zip(self._connections, self._steps, strict=True):
            connection.stop()
            steps.put(None)
        for thread in self._threads:
            join(thread)

    def _serve(self, index: int) -> None:
        connection = self._connections[index]
        try:
            self._replies.put((index, None))
            while (step := self._steps[index].get()) is not None:
                self._replies.put((index, connection.perform(step)))
        except BaseException as error:
            self._replies.put((index, error))
        finally:
            connection.close()
