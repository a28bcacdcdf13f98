"""Carries out `Open`, `Read` and `Wait` with an asyncio client."""

import asyncio
import contextlib
import inspect
import os
import time
import weakref
from collections.abc import Coroutine, Iterator
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError

from ..._client import credentials, packages
from ..._client.errors import NETWORK, classify
from ..._client.query import Query
from ..._client.route import Route
from ..._protocol.errors import RequestError
from ..._protocol.steps import Call, Open, Origin, Read, Step
from ..bodies import READ_SIZE, Inflater, check_error_size, is_gzip
from .driver import Waker, end_tasks
from .session import Session

_TRANSPORT = (*NETWORK, aiohttp.ClientError, asyncio.TimeoutError)
_TLS_RECORD, _READ_SIZE = 16 << 10, 64 << 10
_NO_TIMEOUT = 1e8  # The clients take a number as a total, and None as five minutes.


class Connection:
    """The connection of one stream. Only `stop` may be called from another thread."""

    def __init__(self, query: Query) -> None:
        self.stopped = False
        self._query = query
        self._waker = Waker()
        self._session: Session | None = None
        self._response: aiohttp.ClientResponse | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._step: Step | None = None
        self._task: asyncio.Task[Any] | None = None  # Of an `Open` or a `Wait`.
        self._silent_at = 0.0
        self._opened_at = 0.0
        self._silence_is_expected = False
        self._inflater: Inflater | None = None
        self._inflated: Iterator[bytes] = iter(())
        _connections.add(self)

    def disown(self) -> None:
        """In a forked child, let go of the sockets without touching the parent's use of them.

        Closing one in the ordinary way would take it out of the epoll that both processes share.
        """
        transports = [*self._session.transports] if self._session else []
        if self._response is not None and self._response.connection is not None:
            transports.append(self._response.connection.transport)
        for transport in transports:
            if transport is not None and not transport.is_closing():
                with open(os.devnull, "rb") as nothing:
                    os.dup2(nothing.fileno(), transport.get_extra_info("socket").fileno(), False)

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
                return await self._until_stopped(_called(step.function), _NO_TIMEOUT)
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
        try:
            url = await self._until_stopped(self._request(step, route), step.timeout)
        except Exception as error:
            await self._hang_up()
            failure = classify(error, _TRANSPORT)
            if self._query.private:
                credentials.advise(failure, self._query.api_client.configuration)
            return failure
        self._silence_is_expected = route.outlasts_request(route.asked or url)
        return Origin.of(route.asked or url)

    async def _until_stopped(self, work: Coroutine[Any, Any, Any], timeout: float) -> Any:
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self._waker.wake())
        try:
            await self._waker.wait_until(lambda: self.stopped or task.done(), timeout)
        finally:
            if abandoned := not task.done():
                task.cancel()
                await self._hang_up()
                await end_tasks([task])
            elif not task.cancelled():
                task.exception()  # Or asyncio would log it, if we are being cancelled.
        if abandoned or task.cancelled():
            raise RequestError.of_timeout(timeout)
        return task.result()

    async def _request(self, step: Open, route: Route) -> str:
        query, rest_client = self._query, None
        if query.private:
            self._session = self._session or Session(query.api_client, query.config.connect_timeout)
            if step.reauthenticate:
                credentials.renew(query.api_client.configuration, self._opened_at)
                self._session.reload_certificate()
            self._session.route = route
            rest_client = self._session.rest_client()
        self._opened_at = time.monotonic()
        while True:
            try:
                response = await resolved(query.call(route.params, _NO_TIMEOUT, rest_client))
                break
            except TypeError as mistake:
                if not query.leave_to_wrapper(mistake):
                    raise
        if not isinstance(response, aiohttp.ClientResponse):
            raise query.not_a_response(response)
        self._response, self._inflated = response, iter(())
        # A wrapper's session inflates for itself.
        self._inflater = Inflater() if route.asked and is_gzip(response.headers) else None
        if response.connection is not None:
            _shorten_reads(response.connection.transport)
        if response.status != 200:
            body = bytearray()
            while data := await self._next_piece(response.content):
                body += data
                check_error_size(body, response.status)
            error: Any = packages.api_error(query.package, response.status, response.reason or "")
            error.headers, error.body = response.headers, body.decode(errors="replace")
            raise error
        return str(response.url)

    async def _next_piece(self, content: aiohttp.StreamReader) -> bytes:
        while not (piece := next(self._inflated, b"")):
            data = await content.read(READ_SIZE)
            if not data or self._inflater is None:
                return data
            self._inflated = self._inflater.inflate(data)
        return piece

    async def _read(self, timeout: float, again: bool) -> bytes | Exception:
        assert self._response is not None and self._loop is not None
        content = self._response.content
        try:
            data = b"" if self._inflater else content.read_nowait(READ_SIZE)
            if not data:
                if not again:
                    self._silent_at = self._loop.time() + timeout
                timer = self._loop.call_at(self._silent_at, self._interrupt, timeout)
                try:
                    data = await self._next_piece(content)
                finally:
                    timer.cancel()
        except Exception as error:
            _discard(self._response)  # The next step hangs up.
            if type(error) is RuntimeError and str(error) == "Connection closed.":  # aiohttp's.
                return RequestError(aiohttp.ClientConnectionError(error))
            return classify(error, (OSError, HttpProcessingError, *_TRANSPORT))
        if not data:
            self._response.release()
            self._response = None
        return data

    def _interrupt(self, silence: float) -> None:
        # If the loop was held up, data may have come in this very turn. That is no silence.
        if (response := self._response) and (self.stopped or response.content._waiter):
            failure = RequestError.of_timeout(silence)
            failure.expected = self._silence_is_expected
            response.content.set_exception(failure)


_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _disown_all() -> None:
    for connection in _connections:
        connection.disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


async def _called(function: Any) -> Any:
    return await resolved(function())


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
