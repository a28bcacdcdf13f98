"""The slow work on a checkpoint file is a step, so that asyncio can keep it off the loop."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from typing import Any, TypeVar

from .._protocol.steps import Steps, YieldPoint
from .stream import Stream

T = TypeVar("T")


class DiskWork(YieldPoint, gc=True):
    """Work that may wait for the disk. It leaves the response open, and pauses every source."""

    function: Callable[[], Any]
    result: "Future[Any]"

    def run(self) -> None:
        try:
            self.result.set_result(self.function())
        except Exception as error:
            self.result.set_exception(error)


def on_disk(function: Callable[[], T]) -> Steps[T]:
    result: Future[T] = Future()
    yield DiskWork(function, result)
    return result.result()


class WithDisk:
    """Adds `DiskWork` to the connection of one loop, and closes that loop's checkpoints."""

    def __init__(self, connection: Any, streams: list[Stream]) -> None:
        self._connection = connection
        self._watchers = [stream.checkpointed for stream in streams if stream.checkpointed]

    @property
    def stopped(self) -> bool:
        return bool(self._connection.stopped)

    def stop(self) -> None:
        self.abandon()
        self._connection.stop()

    def confirm(self) -> None:
        """The caller's loop has come back."""
        for watcher in self._watchers:
            watcher.confirm()

    def abandon(self) -> None:
        """No more events will come, so another stream may take over before these are closed."""
        for watcher in self._watchers:
            watcher.is_over = True

    def _close_files(self) -> None:
        with ExitStack() as stack:
            for watcher in self._watchers:
                stack.callback(watcher.close)
