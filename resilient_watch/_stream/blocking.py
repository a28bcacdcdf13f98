"""Connects a blocking stream to its shared informer, or to its checkpoint."""

from typing import Any

from .._protocol.steps import Wait
from .._transport.blocking.connection import Connection
from ..informer._blocking import Runner
from ..informer._queue import SubscriberQueue
from .disk import DiskWork, WithDisk
from .registry import Join, Registry

_registry = Registry(Runner)


class SharedConnection(Connection):
    """Also carries out `Join`, and cuts a `Wait` short when a change is queued."""

    _queue: SubscriberQueue | None = None

    def perform(self, step: Any) -> Any:
        if step.__class__ is Wait:
            return self._waker.wait(step.seconds)
        if step.__class__ is not Join:
            return super().perform(step)
        informer, self._queue = _registry.join(step, self._query, self._waker.wake)
        return informer, self._queue

    def close(self) -> None:
        super().close()
        if runner := _registry.leave(self._queue):
            runner.stop()


class BlockingDisk(WithDisk):
    def perform(self, step: Any) -> Any:
        return step.run() if step.__class__ is DiskWork else self._connection.perform(step)

    def close(self) -> None:
        try:
            self._connection.close()
        finally:
            self._close_files()
