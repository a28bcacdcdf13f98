"""Carries out `Open`, `Read`, `Wait` and `Call` with an asyncio client."""

import asyncio
import contextlib
import time
from typing import Any

import aiohttp
from aiohttp.http import HttpProcessingError

from ..._cache.origin import Origin
from ..._client import packages
from ..._client.errors import NETWORK, classify
from ..._client.query import Query
from ..._client.route import Route
from ..._protocol.errors import RequestError
from ..._protocol.steps import FOREVER, Call, Open, Read
from ..base import BaseConnection
from .pacing import paced
from .response import Response
from .session import Session
from .tasks import end_tasks, resolved
from .waker import Waker


class Connection(BaseConnection):
    _network_errors = (*NETWORK, aiohttp.ClientError, HttpProcessingError, asyncio.TimeoutError)

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        self._waker = Waker()
        self._session: Session | None = None
        self._response: Response | None = None
        self._task: asyncio.Task[Any] | None = None  # So that a cancelled step can go on.
        self._deadline = 0.0  # Of the step under way, on the loop's clock.

    def stop(self) -> None:
        self.stopped = True
        self._waker.interrupt()
        if (response := self._response) is not None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                response.loop.call_soon_threadsafe(response.interrupt)

    async def perform(self, step: Any, again: bool = False) -> Any:
        if step.__class__ is Read:
            return await self._read(step.timeout, again)
        if not again:
            self._start(step)
        assert self._task is not None
        task, clock = self._task, asyncio.get_running_loop().time
        while not (self.stopped or task.done()) and (left := self._deadline - clock()) > 0:
            await self._waker.wait(left)
        if task.done() and not task.cancelled():
            self._task = None
            return task.result()
        await self._abandon()
        return RequestError.of_timeout(getattr(step, "timeout", 0))

    async def close(self) -> None:
        await self._abandon()

    def _start(self, step: Any) -> None:
        loop = asyncio.get_running_loop()
        self._deadline = loop.time() + FOREVER
        self._task = loop.create_task(self._carry_out(step))
        self._task.add_done_callback(lambda _: self._waker.wake())

    async def _abandon(self) -> None:
        await end_tasks([self._task] if self._task else [])
        await self._hang_up()

    async def _hang_up(self) -> None:
        """The next request connects afresh, with the client's settings of that time."""
        if self._response is not None:
            self._response.close()
        if self._session is not None:
            await self._session.close()
        self._response = self._session = None

    async def _carry_out(self, step: Any) -> Any:
        if self._response is not None:
            await self._hang_up()
        try:
            if step.__class__ is Open:
                asked_at = time.monotonic()
                async with paced(self._paced_server()):
                    self._prepare(step, asked_at)
                    self._deadline = asyncio.get_running_loop().time() + step.timeout
                    self._waker.wake()
                    return await self._open(step)
            if step.__class__ is Call:
                return await resolved(step.function())
            return await asyncio.sleep(step.seconds)
        except Exception as error:
            await self._hang_up()
            return self._open_failed(error) if step.__class__ is Open else error

    async def _open(self, step: Open) -> Origin:
        query, route = self._query, Route(step, self._query.config.metadata_only)
        if query.private and self._session is None:
            self._session = Session(query.api_client, query.config.connect_timeout)
        if step.reauthenticate and self._session is not None:
            self._session.reload_certificate()
        # The clients take a number as a total timeout, and None as five minutes.
        rest_client = self._session and self._session.rest_client(route)
        raw = await query.call_async(route.params, FOREVER, rest_client)
        if not isinstance(raw, aiohttp.ClientResponse):
            raise query.not_a_response(raw)
        self._response = response = Response(raw, inflate=route.asked is not None)
        if raw.status != 200:
            error: Any = packages.api_error(query.package, raw.status, raw.reason or "")
            error.headers, error.body = raw.headers, await response.read_error(self._deadline)
            raise error
        return self._opened(route, response.url)

    async def _read(self, timeout: float, again: bool) -> bytes | Exception:
        response = self._response
        assert response is not None
        if not again:
            self._deadline = response.loop.time() + timeout
        try:
            data = await response.read(self._deadline)
        except Exception as error:
            response.close()  # The next step hangs up.
            return self._read_failed(error, timeout)
        if not data:
            response.close()
            self._response = None
        return data

    def _read_failed(self, error: Exception, timeout: float) -> Exception:
        if type(error) is RuntimeError and str(error) == "Connection closed.":  # From aiohttp.
            error = aiohttp.ClientConnectionError(error)
        failure = classify(error, (OSError, *self._network_errors))
        is_timeout = isinstance(failure, RequestError) and type(error) is TimeoutError
        return (self._read_timed_out(error, timeout) if is_timeout else None) or failure
