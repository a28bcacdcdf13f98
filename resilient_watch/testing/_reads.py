"""Lists and watches."""

import asyncio
import base64
import json
import math
import time
from collections import deque
from collections.abc import Callable

from ._kinds import DEFINITION, EVENT
from ._query import Query
from ._status import Json, StatusError
from ._store import Change, Store, with_metadata

_BOOKMARK_PERIOD = 60
_BOOKMARK_BEFORE_TIMEOUT = 2


def list_page(store: Store, query: Query) -> Json:
    version, after = _page_start(store, query)
    objects = store.objects_at(version, query.kind.resource)
    keys = [key for key, obj in objects.items() if key > after and query.selects(obj)]
    metadata: Json = {"continue": ""} if query.kind.custom else {}
    metadata["resourceVersion"] = str(version)
    # A list at "0" comes straight from the watch cache, which does not page.
    limit = 0 if query.options.get("resourceVersion") == "0" else query.integer("limit")
    if 0 < limit < len(keys):
        token = json.dumps([version, keys[limit - 1]])
        metadata["continue"] = base64.urlsafe_b64encode(token.encode()).decode()
        if not query.has_selector:
            metadata["remainingItemCount"] = len(keys) - limit
        del keys[limit:]
    typed = query.kind.custom or query.metadata_only
    return {
        **query.type_fields,
        "kind": query.type_fields["kind"] + "List",
        "metadata": metadata,
        "items": [query.render(objects[key]) if typed else objects[key] for key in keys],
    }


def _page_start(store: Store, query: Query) -> tuple[int, str]:
    """Return the version to list at, and the key to list after."""
    match, token = query.options.get("resourceVersionMatch"), query.options.get("continue")
    version = query.version(code_if_malformed=400)
    allowed = (match == "NotOlderThan" and "resourceVersion" in query.options) or (
        match == "Exact" and version
    )
    if match and (token or not allowed):
        raise StatusError(422, f"resourceVersionMatch {match!r} is forbidden with these options")
    after = ""
    if token:
        if version:
            raise StatusError(400, "specifying resource version is not allowed when using continue")
        try:
            number, after = json.loads(base64.urlsafe_b64decode(token))
            version = int(number)
        except (ValueError, TypeError):
            raise StatusError(400, "invalid continue token") from None
    if version > store.version:
        cause = {"reason": "ResourceVersionTooLarge", "message": "Too large resource version"}
        message = f"Timeout: {cause['message']}: {version}, current: {store.version}"
        raise StatusError(504, message, details={"causes": [cause], "retryAfterSeconds": 1})
    exact = token or match == "Exact" or (version and not match and query.integer("limit") > 0)
    return version if exact else store.version, str(after)


class Watch:
    """The events of one watch request. They queue up from its creation until `end`."""

    def __init__(self, store: Store, query: Query, bookmarks: bool) -> None:
        if query.options.keys() & {"sendInitialEvents", "resourceVersionMatch"}:
            raise StatusError(422, "streaming lists are turned off: list, then watch")
        self._store = store
        self._query = query
        # Bookmarks come from the watch cache, and Events have none.
        self._bookmarks = bookmarks and query.kind is not EVENT
        # The last version that was sent to the client, and that of the last write to this kind.
        self._sent = self._latest = query.version(code_if_malformed=500)
        timeout = query.integer("timeoutSeconds")
        # Each event, or None for the end, with the time of the write that caused it.
        self._queue: deque[tuple[float, Json | None]] = deque()
        self._error: Json | None = None  # The last event. No write caused it, so it never lags.
        self._woken = asyncio.Event()
        self._ended = False
        self._timers: list[asyncio.TimerHandle] = []
        store.observers.add(self._observe)
        later = asyncio.get_running_loop().call_later
        if timeout:
            self._timers.append(later(timeout, self.end))
        if timeout > _BOOKMARK_BEFORE_TIMEOUT:
            self._timers.append(later(timeout - _BOOKMARK_BEFORE_TIMEOUT, self.bookmark))
        self._bookmark_periodically()
        self._catch_up()

    async def next_event(self, lag: Callable[[], float]) -> Json | None:
        """Return the next event once it is `lag()` seconds old, or None at the end."""
        while True:
            wait = self._queue[0][0] + lag() - time.monotonic() if self._queue else math.inf
            if wait <= 0:
                return self._queue.popleft()[1]
            if self._ended:
                error, self._error = self._error, None
                return error
            if wait < math.inf:
                self._timers.append(asyncio.get_running_loop().call_later(wait, self.wake))
            self._woken.clear()
            await self._woken.wait()

    def wake(self) -> None:
        self._woken.set()

    def bookmark(self) -> None:
        if self._bookmarks and self._latest > self._sent:
            self._sent = self._latest
            self._emit("BOOKMARK", {"metadata": {"resourceVersion": str(self._sent)}})

    def end(self) -> None:
        """End the stream cleanly, after the events that are due. The next watch gets the rest."""
        self._store.observers.discard(self._observe)
        for timer in self._timers:
            timer.cancel()
        self._ended = True
        self.wake()

    def _catch_up(self) -> None:
        store, resource = self._store, self._query.kind.resource
        if not self._sent:
            self._latest = store.version
            for obj in store.objects_at(store.version, resource).values():
                if self._query.selects(obj):
                    self._emit("ADDED", obj)
            return
        try:
            for change in store.changes_after(self._sent, resource):
                self._observe(change)
        except StatusError as expired:
            self._error = {"type": "ERROR", "object": expired.body}
            self.end()

    def _observe(self, change: Change) -> None:
        version, resource, key, old, new, written = change
        watched = self._query.kind.resource
        if resource == DEFINITION.resource and key == watched:
            if not (old and new and old["spec"] == new["spec"]):
                self._queue.append((written, None))
                self.wake()
        elif resource == watched and version > self._latest:
            self._latest = version
            was_selected = old and self._query.selects(old)
            if new and self._query.selects(new):
                self._emit("MODIFIED" if was_selected else "ADDED", new, written)
            elif old and was_selected:
                self._emit("DELETED", with_metadata(old, resourceVersion=str(version)), written)
            else:
                return
            self._sent = version

    def _bookmark_periodically(self) -> None:
        self.bookmark()
        loop = asyncio.get_running_loop()
        self._timers.append(loop.call_later(_BOOKMARK_PERIOD, self._bookmark_periodically))

    def _emit(self, event_type: str, obj: Json, written: float | None = None) -> None:
        event = {"type": event_type, "object": self._query.render(obj)}
        self._queue.append((written or time.monotonic(), event))
        self.wake()
