"""What a stream leaves for the next one, when a program calls `stream()` again and again.

With the earlier stream's cache the next one can go on from the same position, or tell the caller
what has vanished in between. docs/watch.md has the rules as a table.
"""

import enum
import math
import threading
import weakref
from collections.abc import Hashable
from typing import Any

from .._client.query import Query
from .._protocol.config import Config
from .._protocol.signals import from_signal_handler
from .._protocol.status import Stats
from .._protocol.steps import Call, Steps
from .._protocol.watcher import new_cache

_PROMPT = 5.0  # Seconds, from one lap's end to the next one's start, and from that to an answer.


class Ending(enum.Enum):
    OPEN = enum.auto()
    BY_CALLER = enum.auto()  # `stop()`, `break`, or an exception of the caller's own.
    FAILED = enum.auto()  # With an error of the server or the connection, or in silence.
    TIMED_OUT = enum.auto()  # At `timeout_seconds`, in good health.


class Lap:
    """One source's part in one loop. It keeps neither the watch nor the client alive."""

    def __init__(self, query: Query) -> None:
        self.cache = new_cache(query.config)
        self.ending = Ending.OPEN
        self.ended_at = -math.inf
        # Keys of an earlier lap that this one's caller has not been given. See `inherit`.
        self.unannounced: set[str] = set()
        self._began_at = 0.0
        self._given = query.config.version  # It counts only until an event is delivered.
        self._last: str | None = None
        self._highest = ""
        self._client = weakref.ref(query.api_client) if query.private else lambda: None
        self.identify(query)

    def identify(self, query: Query) -> None:
        """Note the query, and the credentials as the client has them now."""
        config, token = query.config, None
        if query.private:
            configuration = query.api_client.configuration
            token = [configuration.api_key, configuration.api_key_prefix]
        identity: Any = query.identity(token)
        options = config.dedup, config.metadata_only, config.transform, config.page_size
        self._request, self._user = (identity[:2], options), identity[2:]

    def delivered(self, version: str | None) -> None:
        self._last = version = version or ""
        longer = len(version) - len(self._highest)
        if longer > 0 or (not longer and version > self._highest):
            self._highest = version

    def inherit(self, earlier: "Lap", config: Config, same_object: bool, now: float) -> None:
        """Take over the cache of `earlier`, if the rules say so. That one is left as it is.

        A new object starts afresh after a healthy timeout. But a silent outage may have begun in
        that lap's last moments, so one that follows at once keeps the cache until it can tell.
        """
        if config.version is not None:
            if config.version in earlier._versions():
                self.cache = earlier.cache.copy()
            return
        is_afresh = earlier.ending is Ending.TIMED_OUT and not same_object
        if (
            config.initial_events is not False
            and earlier.ending in (Ending.FAILED, Ending.TIMED_OUT)
            and not (is_afresh and now - earlier.ended_at > _PROMPT)
        ):
            self.cache = earlier.cache.copy()
            self.cache.start_replay()
            if is_afresh:
                self.unannounced, self._began_at = set(self.cache.objects), now

    def began_in_outage(self, stats: Stats) -> bool:
        """If so, it catches up after all. If not, `unannounced` objects vanish in silence."""
        return stats.answering_since - self._began_at > _PROMPT

    def end(self, ending: Ending, stats: Stats, now: float) -> None:
        self.ending, self.ended_at = ending, now
        if not self.began_in_outage(stats):
            self.cache.forget(self.unannounced)
        self.unannounced = set()

    def has_same_query(self, earlier: "Lap", query: Query) -> Steps[bool]:
        if self._request != earlier._request:
            return False
        if self._client() is not earlier._client():
            # A refresh hook may be all that tells two users apart. Its errors come again later.
            auth = yield Call(query.auth)
            if isinstance(auth, Exception) and (interruption := from_signal_handler(auth)):
                raise interruption
            self.identify(query)
            return bool(self._user == earlier._user)
        return True

    def _versions(self) -> set[str | None]:
        """Those from which a caller means to go on where this lap ended."""
        events = {self._given} if self._last is None else {self._last, self._highest}
        return {self.cache.position, *events}


class Laps(dict[Hashable, Lap]):
    """The laps of one loop, by the name of their source."""


class Latest:
    """The last loop of one thread or task, for a new watch object to inherit from."""

    def __init__(self) -> None:
        self.ended = Laps()
        self._started: weakref.ref[Laps] | None = None

    def start(self, laps: Laps) -> list[Laps]:
        """Returns the loops to inherit from, the newest first.

        asyncio closes a loop that was left with `break` only later, so one that is open counts too.
        """
        started, self._started = self._started and self._started(), weakref.ref(laps)
        is_open = started and all(lap.ending is Ending.OPEN for lap in started.values())
        return [started, self.ended] if started and is_open else [self.ended]


_threads = threading.local()
_tasks: "weakref.WeakKeyDictionary[Any, Latest]" = weakref.WeakKeyDictionary()


def latest_of_thread() -> Latest:
    latest: Latest = vars(_threads).setdefault("latest", Latest())
    return latest


def latest_of_task() -> Latest | None:
    import asyncio  # Here, since it would add a third to the import of the blocking watch.

    try:
        task = asyncio.current_task()
    except RuntimeError:  # No loop runs yet.
        return None
    if task is not None and task not in _tasks:
        _tasks[task] = Latest()
        task.add_done_callback(_tasks.pop)
    return None if task is None else _tasks[task]
