"""Carries out `Open`, `Read` and `Wait` with an asyncio client."""

import asyncio
import contextlib
import inspect
import urllib.request
from typing import Any

import aiohttp

from ..._client import packages
from ..._client.errors import NETWORK, classify
from ..._client.query import Query
from ..._client.route import Route, without_retries
from ..._protocol.errors import RequestError
from ..._protocol.steps import Call, Open, Origin, Read, Step
from .driver import Waker, end_tasks

_TRANSPORT = (*NETWORK, aiohttp.ClientError, asyncio.TimeoutError)
_TLS_RECORD, _READ_SIZE = 16 << 10, 64 << 10
_NO_TIMEOUT = 1e8  # The clients take a number as a total, and None as five minutes.


class _Session:
    """A REST client of the caller's kind and settings, with a connection of its own."""

    route: Route

    def __init__(self, query: Query) -> None:
        client = query.api_client
        rest = self.rest_client = type(client.rest_client)(without_retries(client.configuration))
        self._session = rest.pool_manager or rest._create_pool_manager()
        self._timeout = aiohttp.ClientTimeout(connect=query.config.connect_timeout)
        rest.pool_manager = self
        # aiohttp consults the environment on a thread, for each request. Mostly it holds nothing.
        if not urllib.request.getproxies() and aiohttp.helpers.netrc_from_env() is None:
            self._session._trust_env = False

    def request(self, method: str, url: str, headers: Any, **options: Any) -> Any:
        url, headers = self.route.adjust(url, headers)
        options["timeout"] = self._timeout
        return self._session.request(method, url, headers=headers, **options)

    async def close(self) -> None:
        self.rest_client.pool_manager = None  # So that neither keeps the other alive.
        await self._session.close()


class Connection:
    """The connection of one stream. Only `stop` may be called from another thread."""

    def __init__(self, query: Query) -> None:
        self.stopped = False
        self._query = query
        self._waker = Waker()
        self._session: _Session | None = None
        self._response: aiohttp.ClientResponse | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._step: Step | None = None
        self._task: asyncio.Task[Any] | None = None  # Of an `Open` or a `Wait`.
        self._silent_at = 0.0

    def stop(self) -> None:
        self.stopped = True
        self._waker.wake()
        if self._loop is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._interrupt, 0.0)

    async def perform(self, step: Any) -> Any:
        again, self._step = step is self._step, step
        if step.__class__ is Read:
            return await self._read(step.timeout, again)
        self._task = self._task or asyncio.create_task(self._open_or_wait(step))
        reply, self._task = await asyncio.shield(self._task), None
        return reply

    async def close(self) -> None:
        task, self._task = self._task, None
        try:
            await end_tasks([task] if task else [])
        finally:
            await self._hang_up()

    async def _open_or_wait(self, step: Any) -> Any:
        if self._response is not None:
            await self._hang_up()
        if step.__class__ is Open:
            return await self._open(step)
        if step.__class__ is Call:
            try:
                return await resolved(step.function())
            except Exception as error:
                return error
        await self._waker.wait_until(lambda: self.stopped, step.seconds)
        return None

    async def _hang_up(self) -> None:
        """The next request connects afresh, with the client's settings of that time."""
        response, self._response = self._response, None
        session, self._session = self._session, None
        _discard(response)
        if session is not None:
            await session.close()

    async def _open(self, step: Open) -> Origin | Exception:
        self._loop = asyncio.get_running_loop()
        route = Route(step, self._query.config.metadata_only)
        task = asyncio.create_task(self._request(step, route))
        task.add_done_callback(lambda _: self._waker.wake())
        try:
            await self._waker.wait_until(lambda: self.stopped or task.done(), step.timeout)
        finally:
            if abandoned := not task.done():
                task.cancel()
                await self._hang_up()
                await end_tasks([task])
            error = None if task.cancelled() else task.exception()
        if abandoned or error is not None:
            await self._hang_up()
            if abandoned or not isinstance(error, Exception):
                return RequestError.of_timeout(step.timeout)
            return classify(error, _TRANSPORT)
        return Origin.of(route.asked or task.result())

    async def _request(self, step: Open, route: Route) -> str:
        query, rest_client = self._query, None
        if query.private:
            if step.reauthenticate:
                await resolved(packages.reload_credentials(query.api_client.configuration))
            self._session = self._session or _Session(self._query)
            self._session.route = route
            rest_client = self._session.rest_client
        response = await resolved(query.call(route.params, _NO_TIMEOUT, rest_client))
        if not isinstance(response, aiohttp.ClientResponse):
            raise query.not_a_response(response)
        self._response = response
        if response.connection is not None:
            _shorten_reads(response.connection.transport)
        if not 200 <= response.status < 300:
            error: Any = packages.api_error(query.package, response.status, response.reason or "")
            error.headers, error.body = response.headers, await response.text(errors="replace")
            raise error
        return str(response.url)

    async def _read(self, timeout: float, again: bool) -> bytes | Exception:
        assert self._response is not None and self._loop is not None
        content = self._response.content
        try:
            data = content.read_nowait()
            if not data and not content.at_eof():
                if not again:
                    self._silent_at = self._loop.time() + timeout
                timer = self._loop.call_at(self._silent_at, self._interrupt, timeout)
                try:
                    data = await content.readany()
                finally:
                    timer.cancel()
        except Exception as error:
            _discard(self._response)  # The next step hangs up.
            return error if isinstance(error, RequestError) else RequestError(error)
        if not data:
            self._response.release()
            self._response = None
        return data

    def _interrupt(self, silence: float) -> None:
        # If the loop was held up, data may have come in this very turn. That is no silence.
        if (response := self._response) and (self.stopped or response.content._waiter):
            response.content.set_exception(RequestError.of_timeout(silence))


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _shorten_reads(transport: Any) -> None:
    """asyncio allocates 256 kB for a read and then shrinks it, which riddles the heap with holes.

    A TLS read gives one record anyway. Python 3.10 has that in a layer of its own.
    """
    tls = getattr(transport, "_ssl_protocol", None)
    layers: Any = getattr(tls, "_sslpipe", tls), getattr(tls, "_transport", transport)
    for layer, size in zip(layers, (_TLS_RECORD, _READ_SIZE), strict=True):
        if hasattr(layer, "max_size"):
            layer.max_size = size


def _discard(response: aiohttp.ClientResponse | None) -> None:
    if response is not None:
        # An orderly TLS shutdown would wait on a peer that may be gone.
        if response.connection is not None and response.connection.transport is not None:
            response.connection.transport.abort()
        response.close()
