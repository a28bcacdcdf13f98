"""Connects a blocking shared stream to its shared informer."""

from typing import Any

from .._client.query import Query
from .._protocol.steps import Join
from .._transport.blocking.threads import Waker
from ..informer._blocking import Runner
from .registry import Registry, share_key
from .sharing import BaseSharedConnection

_shared: Registry[Runner] = Registry()


class SharedConnection(BaseSharedConnection[Runner]):
    def __init__(self, query: Query) -> None:
        super().__init__(query, Waker(), _shared)

    def perform(self, step: Any) -> Any:
        if step.__class__ is not Join:
            return self._waker.wait(step.seconds)
        return self._join(share_key(self._query, self._query.auth()), Runner)

    def close(self) -> None:
        if runner := self._leave():
            runner.stop()
