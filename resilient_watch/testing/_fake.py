"""`FakeCluster`: its connections, and the faults that only it has.

The store, the watches and the active faults are touched only on the listener's thread.
"""

import asyncio
import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakSet

import h11

from . import _http
from ._cluster import Cluster
from ._http import Request
from ._listener import Connection, Listener
from ._reads import Watch
from ._routes import answer
from ._status import Json, StatusError
from ._store import Store
from ._writes import PERMANENT_NAMESPACES


class FakeCluster(Cluster):
    """A small Kubernetes API server on loopback, which starts with `manifests` applied.

    `apply`, `get`, `list` and `delete` work through any fault, so a test can change the cluster
    while its client is cut off. Every method is safe from any thread.

        with FakeCluster(config_map) as cluster:
            v1 = CoreV1Api(cluster.client())
            with cluster.refuse():
                cluster.delete("ConfigMap", "default/a")
                cluster.expire()
    """

    def __init__(self, *manifests: Mapping[str, Any]) -> None:
        super().__init__(*manifests)
        #: What clients have asked, oldest first. Calls to this object's methods are not listed.
        self.requests: list[Request] = []
        self._store = Store()
        self._watches: set[Watch] = set()
        self._watch_connections: WeakSet[Connection] = WeakSet()
        self._failures: list[StatusError] = []
        self._lags: list[float] = []

    def end_watches(self) -> None:
        """End every open watch cleanly, after a last bookmark, as the server's timeout does."""
        self._listener.call(self._end_watches)

    def expire(self) -> None:
        """End every open watch, and answer 410 to all versions and continue tokens so far."""

        def compact() -> None:
            self._end_watches()
            self._store.compact()

        self._listener.call(compact)

    @contextmanager
    def fail(self, code: int, retry_after: int | None = None) -> Iterator[None]:
        """End every open watch, and answer each request with this HTTP error for a block.

        with cluster.fail(429, retry_after=1):
            cluster.apply(changed)
        """
        if not 400 <= code < 600:
            raise ValueError(f"fail() takes an HTTP error code from 400 to 599, not {code}.")
        details = None if retry_after is None else {"retryAfterSeconds": retry_after}
        failure = StatusError(code, "FakeCluster was told to fail", details=details)
        active = self._failures
        with self._listener.during(lambda: active.append(failure), lambda: active.remove(failure)):
            self.end_watches()
            yield

    def lag(self, seconds: float) -> AbstractContextManager[None]:
        """Delay each watch event for a block, so that caches are stale. Other calls are not slowed.

        Events that are still held back when the block ends are sent then.

            with cluster.lag(0.5):
                cluster.apply(changed)
        """
        if not seconds >= 0:
            raise ValueError(f"lag() takes a number of seconds, 0 or more, not {seconds}.")

        def end() -> None:
            self._lags.remove(seconds)
            for watch in self._watches:
                watch.wake()

        return self._listener.during(partial(self._lags.append, seconds), end)

    def _start(self, stack: ExitStack) -> Listener:
        self._folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fake-cluster-"))
        return Listener(self._serve)

    def _populate(self) -> None:
        for name in PERMANENT_NAMESPACES:
            self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        super()._populate()

    def _release_frozen(self) -> None:
        self._listener.reset(lambda each: each.frozen and each not in self._watch_connections)

    @property
    def _directory(self) -> Path:
        return Path(self._folder)

    def _send(self, method: str, path: str, body: Json | None = None) -> Json:
        request = Request.parse(method, path, {}, _http.encode(body) if body else b"")
        result = self._listener.call(partial(answer, self._store, request))
        assert not isinstance(result, Watch)
        private_copy: Json = json.loads(_http.encode(result[1]))
        return private_copy

    def _end_watches(self) -> None:
        for watch in self._watches:
            watch.bookmark()
            watch.end()

    async def _serve(self, connection: Connection) -> None:
        http = _http.HttpConnection(connection)
        while request := await http.read_request():
            self.requests.append(request)
            result = self._answer(request)
            if isinstance(result, Watch):
                await self._stream(result, http)
            else:
                await http.respond(request, *result)

    def _answer(self, request: Request) -> tuple[int, Json] | Watch:
        if self._failures:
            return self._failures[-1].code, self._failures[-1].body
        try:
            return answer(self._store, request)
        except StatusError as error:
            return error.code, error.body

    async def _stream(self, watch: Watch, http: _http.HttpConnection) -> None:
        connection = http.connection
        self._watches.add(watch)
        self._watch_connections.add(connection)
        # A client sends nothing during a watch, so this returns only when it hangs up.
        hang_up = asyncio.create_task(connection.receive())
        hang_up.add_done_callback(lambda _: watch.end())
        try:
            await http.send(_http.response_head(200))
            while event := await watch.next_event(lambda: max(self._lags, default=0)):
                await http.send(h11.Data(_http.encode(event)))
        finally:
            self._watches.discard(watch)
            hang_up.cancel()
            await asyncio.gather(hang_up, return_exceptions=True)
        await http.send(h11.EndOfMessage())
        if not connection.frozen:
            self._watch_connections.discard(connection)
