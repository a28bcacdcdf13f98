"""The part of a shared stream's line that does no I/O."""

from collections.abc import Callable, Hashable
from typing import Any, Generic

from .._client.arguments import Query
from .._sharing.hub import Hub
from .._sharing.mailbox import Mailbox
from .._sharing.registry import R, Registry


class BaseSharedLine(Generic[R]):
    """Carries out `Join`, and a `Wait` that mail cuts short."""

    def __init__(self, query: Query, bell: Any, registry: Registry[R]) -> None:
        self.stopped = False
        self._query = query
        self._bell = bell
        self._registry = registry
        self._joined: tuple[R, Mailbox] | None = None

    def stop(self) -> None:
        self.stopped = True
        self._bell.ring()

    def _join(self, key: Hashable, start: Callable[[Hub, Query], R]) -> tuple[Hub, Mailbox]:
        runner = self._registry.enter(key, self._query, start)
        self._joined = runner, runner.hub.subscribe(self._bell.ring)
        return runner.hub, self._joined[1]

    def _leave(self) -> R | None:
        """The runner, if this was its last user, who must then stop it."""
        joined, self._joined = self._joined, None
        return joined[0] if joined and self._registry.leave(*joined) else None
