"""Carries out `Open`, `Read` and `Wait` with the blocking client."""

import functools
import http.client
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import requests
import urllib3

from ..._client import compat, credentials, packages
from ..._client.errors import NETWORK, classify
from ..._client.query import Query
from ..._client.route import Route
from ..._protocol.errors import RequestError
from ..._protocol.steps import Call, Open, Origin, Read
from .chunks import forget_tls_error
from .exiting import stopped_at_exit
from .response import body_of, discard, read_error
from .session import Pool, SocketCanceller
from .threads import Waker, start_thread

# `requests` is how the client renews a token.
_TRANSPORT = (
    *NETWORK,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    requests.ConnectionError,
    requests.Timeout,
)
_FOREVER = 1e8


class Silence(urllib3.exceptions.ReadTimeoutError, TimeoutError):
    """Loops that were written for `Watch` catch the first of these."""

    def __init__(self, message: str) -> None:
        TimeoutError.__init__(self, message)

    def __reduce__(self) -> Any:
        return type(self), self.args


class Connection:
    """The connection of one stream. Only `stop` may be called from another thread."""

    def __init__(self, query: Query) -> None:
        self.stopped = False
        self._query = query
        self._waker = Waker()
        self._canceller = SocketCanceller()
        self._pool: Pool | None = None
        self._response: Any = None
        self._chunks: Iterator[bytes] = iter(())
        self._socket: Any = None
        self._timeout = 0.0
        self._opened_at = 0.0
        self._silence_is_expected = False

    def stop(self) -> None:
        self.stopped = True
        self._waker.wake()
        self._canceller.trip()

    def perform(self, step: Any) -> Any:
        if step.__class__ is Read:
            return self._read(step.timeout)
        if self._response is not None:
            self.close()
        if step.__class__ is Open:
            return self._open(step)
        if step.__class__ is Call:
            try:
                return self._in_background(step.function, _FOREVER)
            except Exception as error:
                return error
        self._waker.wait_until(lambda: self.stopped, step.seconds)
        return None

    def close(self) -> None:
        """Hang up. The next request connects afresh, with the client's settings of that time."""
        response, self._response, self._socket = self._response, None, None
        self._chunks = iter(())
        discard(response)
        if self._pool is not None:
            self._pool.close()
            self._pool = None
        self._canceller.release()

    def _open(self, step: Open) -> Origin | Exception:
        route = Route(step, self._query.config.metadata_only)
        try:
            response = self._in_background(self._prepare(step, route), step.timeout)
            if not isinstance(response, urllib3.BaseHTTPResponse):
                raise self._query.not_a_response(response)
            self._take(response)
        except Exception as error:
            self.close()
            failure = classify(error, _TRANSPORT)
            if self._query.private:
                credentials.advise(failure, self._query.api_client.configuration)
            return failure
        url = route.asked or _url_of(response)
        self._silence_is_expected = route.outlasts_request(url)
        return Origin.of(url)

    def _prepare(self, step: Open, route: Route) -> Callable[[], Any]:
        query, rest_client = self._query, None
        if query.private:
            self._pool = self._pool or Pool(query.api_client, self._canceller)
            self._pool.route = route
            rest_client = self._pool.rest_client()
        timeout = (min(self._query.config.connect_timeout, step.timeout), step.timeout)
        refused_at, self._opened_at = self._opened_at, time.monotonic()

        def send() -> Any:
            while True:
                try:
                    return query.call(route.params, timeout, rest_client)
                except TypeError as error:
                    if not query.leave_to_wrapper(error):
                        raise

        def request() -> Any:
            if step.reauthenticate and query.private:
                credentials.renew(query.api_client.configuration, refused_at)
                self._opened_at = time.monotonic()
            response = send()
            if compat.belongs_to_exec(response):
                response.close()
                raise ConnectionError("an exec on the wrapper's ApiClient took over the request")
            if isinstance(response, urllib3.BaseHTTPResponse) and response.status != 200:
                failed = response if query.private else read_error(response)
                raise packages.module(query.package, "client").ApiException(http_resp=failed)
            return response

        return request

    def _in_background(self, request: Callable[[], Any], timeout: float) -> Any:
        """Nothing interrupts DNS, a credential plugin or a wrapper, so we must be free to leave."""
        result: Future[Any] = Future()

        def run() -> None:
            try:
                result.set_result(request())
            except BaseException as error:
                result.set_exception(error)
            self._waker.wake()

        with stopped_at_exit(result, self.stop):
            if self.stopped:
                raise RequestError.of_timeout(0, Silence)
            thread = start_thread(run)
            try:
                self._waker.wait_until(lambda: self.stopped or result.done(), timeout)
            finally:
                if abandoned := not result.done():
                    self._abandon(result, thread)
        if abandoned:
            raise RequestError.of_timeout(timeout, Silence)
        thread.join()
        return result.result()

    def _abandon(self, result: "Future[Any]", thread: threading.Thread) -> None:
        canceller, self._canceller = self._canceller, SocketCanceller()
        canceller.trip()
        result.add_done_callback(functools.partial(_discard_late, canceller))
        if self._query.private:
            thread.join(0.3)

    def _take(self, response: Any) -> None:
        self._response = response
        # The connection lets go of its socket if the server means to close it; the body does not.
        self._socket = getattr(
            getattr(getattr(response._fp, "fp", None), "raw", None), "_sock", None
        )
        self._timeout = 0.0
        if self._socket is not None:
            self._canceller.hold(self._socket.fileno())
        self._chunks = body_of(response, self._socket)

    def _read(self, timeout: float) -> bytes | Exception:
        try:
            if timeout != self._timeout and self._socket is not None and not self._response.closed:
                self._socket.settimeout(timeout)
                self._timeout = timeout
            if data := next(self._chunks, b""):
                return data
        except Exception as error:
            self.close()
            forget_tls_error()
            return self._read_failure(error, timeout)
        self._response.release_conn()
        self._response = self._socket = None
        if self._pool is None:
            self._canceller.release()  # The connection is the caller's again.
        return b""

    def _read_failure(self, error: Exception, timeout: float) -> Exception:
        failure = classify(error, (OSError, *_TRANSPORT))
        if not isinstance(failure, RequestError):
            return failure
        if isinstance(error, urllib3.exceptions.ReadTimeoutError | TimeoutError):
            failure = RequestError.of_timeout(timeout, Silence)
            failure.expected = self._silence_is_expected
        elif isinstance(error, OSError):  # As urllib3 would have raised it.
            failure.error = urllib3.exceptions.ProtocolError(f"Connection broken: {error!r}", error)
        return failure


def _url_of(response: Any) -> str:
    """A response knows only its path, unless it came through a proxy."""
    url, pool = response.url or "", getattr(response, "_pool", None)
    if pool is None or not url.startswith("/"):
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}:{pool.port}{url}"


def _discard_late(canceller: SocketCanceller, result: "Future[Any]") -> None:
    if result.exception() is None:
        discard(result.result())
    canceller.release()
