"""The part of `wait_for` that does no I/O."""

import dataclasses
import math
import random
import time
from collections.abc import Callable
from typing import Any

from .._cache.cache import DELETED, SYNCED, Cache, Change
from .._client.errors import classify
from .._protocol.errors import RequestError
from .._protocol.selectors import with_name
from .._protocol.status import Stats
from .._protocol.steps import Steps
from .._protocol.watcher import Watcher
from ._base import read_arguments

Until = Callable[[Any], object]


class Waiter:
    """It has a watcher of its own and no queue, so that no state is ever merged away."""

    def __init__(
        self,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        name: str | None,
        timeout: float | None,
        asynchronous: bool,
    ) -> None:
        query, decoder = read_arguments(func, args, kwargs, asynchronous)
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be 0 or more, or None, not {timeout!r}")
        if name is not None:
            if not name or "/" in name:
                raise ValueError(f"name must be an object's name without a namespace, not {name!r}")
            sent = query.kwargs
            sent["field_selector"] = with_name(sent.get("field_selector"), name)
        query.config = dataclasses.replace(query.config, lifetime=timeout)
        config = dataclasses.replace(query.config, parse=decoder.parser)
        self.query = query
        self._decoder = decoder
        self._watcher = Watcher(config, Cache(), Stats(), time.monotonic, random.Random())
        self._name = name
        self._timeout = math.inf if timeout is None else timeout
        self._absent = False

    def run(self) -> Steps[None]:
        """Ends only by raising. A permanent error is raised as it is, even at the deadline."""
        deadline, cause = time.monotonic() + self._timeout, None
        try:
            yield from self._watcher.run()
        except Exception as error:
            failure = classify(error, (Exception,))
            permanent = isinstance(failure, RequestError) and failure.permanent
            if permanent or error is not self._watcher.failure or time.monotonic() < deadline:
                raise
            cause = error
        what = self.query.config.name + (f" {self._name!r}" if self._name else "")
        why = f"; the watch was failing with {type(cause).__name__}" if cause else ""
        raise TimeoutError(
            f"{what}: the condition was not met in {self._timeout} s{why}"
        ) from cause

    def present(self, change: Change) -> list[Any] | None:
        """The state to show to `until`, in a list since it may be None."""
        event = self._decoder.event(change)
        self._watcher.commit(change)
        if event is not None and change.type != DELETED:
            self._absent = False
            return [event["object"]]
        if self._name and change.type in (DELETED, SYNCED) and not self._absent:
            self._absent = not self._watcher.cache.objects
            return [None] if self._absent else None
        return None
