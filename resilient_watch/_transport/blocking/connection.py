"""Carries out `Open`, `Read`, `Wait` and `Call` with the blocking client."""

import concurrent.futures
import functools
import http.client
import time
from collections.abc import Callable
from typing import Any

import requests
import urllib3

from ..._cache.origin import Origin
from ..._client import compat, packages
from ..._client.errors import NETWORK, classify
from ..._client.query import Query
from ..._client.route import Route
from ..._protocol.errors import RequestError
from ..._protocol.steps import FOREVER, Call, Open, Read
from ..base import BaseConnection
from .canceller import SocketCanceller
from .chunks import forget_tls_error
from .jobs import Job, start_job
from .pacing import one_at_a_time
from .response import Response, Silence, discard, read_error
from .session import Session
from .waker import Waker


class Connection(BaseConnection):
    _timeout_error = Silence
    _network_errors = (
        *NETWORK,
        urllib3.exceptions.HTTPError,
        http.client.HTTPException,
        requests.ConnectionError,  # The client renews a token with `requests`.
        requests.Timeout,
    )

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        self._waker = Waker()
        self._canceller = SocketCanceller()
        self._session: Session | None = None
        self._response: Response | None = None

    def stop(self) -> None:
        self.stopped = True
        self._waker.wake()
        self._canceller.cancel()

    def perform(self, step: Any) -> Any:
        if step.__class__ is Read:
            return self._read(step.timeout)
        if self._response is not None:
            self._hang_up()
        if step.__class__ is Open:
            return self._open(step)
        if step.__class__ is Call:
            try:
                return self._in_background(step.function, FOREVER)
            except Exception as error:
                return error
        self._waker.wait_until(lambda: self.stopped, step.seconds)
        return None

    def close(self) -> None:
        self._hang_up()

    def _hang_up(self) -> None:
        """The next request connects afresh, with the client's settings of that time."""
        for part in (self._response, self._session):
            if part is not None:
                part.close()
        self._response = self._session = None
        self._canceller.release()

    def _open(self, step: Open) -> Origin | Exception:
        route = Route(step, self._query.config.metadata_only)
        try:
            if self._query.private and self._session is None:
                self._session = Session(self._query.api_client, self._canceller)
            request = functools.partial(self._request, step, route, self._session, time.monotonic())
            raw = self._in_background(request, step.timeout, self._paced_server())
            self._response = response = Response(raw)
            if self._session is None and response.socket is not None:
                self._canceller.hold(response.socket)
        except Exception as error:
            self._hang_up()
            return self._open_failed(error)
        return self._opened(route, response.url)

    def _request(self, step: Open, route: Route, session: Session | None, asked_at: float) -> Any:
        query = self._query
        self._prepare(step, asked_at)
        timeout = (min(query.config.connect_timeout, step.timeout), step.timeout)
        response = query.call(route.params, timeout, session and session.rest_client(route))
        if compat.belongs_to_exec(response):
            response.close()
            raise ConnectionError("an exec on the wrapper's ApiClient took over the request")
        if not isinstance(response, urllib3.BaseHTTPResponse):
            raise query.not_a_response(response)
        if response.status != 200:
            failed = response if session else read_error(response)
            raise packages.module(query.package, "client").ApiException(http_resp=failed)
        return response

    def _in_background(
        self, function: Callable[[], Any], timeout: float, server: str | None = None
    ) -> Any:
        """The wait for a turn does not count toward `timeout`."""
        began: list[float] = []

        def run() -> Any:
            began.append(time.monotonic())
            return function()

        job = start_job(run, self.stop, server)
        job.add_done_callback(lambda _: self._waker.wake())
        try:
            left = timeout
            while not (self.stopped or job.done()) and left > 0:
                self._waker.wait(left)
                left = began[0] + timeout - time.monotonic() if began else timeout
        finally:
            if abandoned := job.cancelled() or not job.done():
                self._abandon(job)
        if abandoned:
            raise RequestError.of_timeout(timeout, Silence)
        return job.result()

    def _abandon(self, job: Job) -> None:
        canceller, self._canceller = self._canceller, SocketCanceller()
        canceller.cancel()
        if not job.cancel():
            job.add_done_callback(functools.partial(_discard_late, canceller))
            concurrent.futures.wait([job], 0.3 if self._session else 0)
        canceller.release()

    def _read(self, timeout: float) -> bytes | Exception:
        assert self._response is not None
        try:
            if data := self._response.read(timeout):
                return data
        except Exception as error:
            noticed = time.monotonic()
            with one_at_a_time(self._waker, lambda: self.stopped):
                self._hang_up()
                forget_tls_error()
                if isinstance(failure := self._read_failed(error, timeout), RequestError):
                    failure.age = time.monotonic() - noticed
                return failure
        self._response = None
        if self._session is None:
            self._canceller.release()  # The connection is the caller's again.
        return b""

    def _read_failed(self, error: Exception, timeout: float) -> Exception:
        failure = classify(error, (OSError, *self._network_errors))
        if not isinstance(failure, RequestError):
            return failure
        is_timeout = isinstance(error, urllib3.exceptions.ReadTimeoutError | TimeoutError)
        if is_timeout and (silence := self._read_timed_out(error, timeout)):
            return silence
        if isinstance(error, OSError):  # As urllib3 would have raised it.
            failure.error = urllib3.exceptions.ProtocolError(f"Connection broken: {error!r}", error)
        return failure


def _discard_late(canceller: SocketCanceller, job: Job) -> None:
    if job.exception() is None:
        discard(job.result())
    canceller.release()
