"""The controller's own requests, each of which ends by its deadline whatever the network does."""

import contextlib
import time
from collections import deque
from concurrent.futures import Future
from typing import Any

from .._client import credentials
from .._client.calls import call, is_blocking_client
from .._client.errors import classify
from .._client.route import Route
from .._protocol.errors import RequestError
from .._protocol.steps import Open
from .._transport.blocking.session import Pool, SocketCanceller
from .._transport.blocking.threads import start_thread
from ..informer._handle import InformerHandle


class _Link:
    """One connection, for one request at a time."""

    def __init__(self, api_client: Any) -> None:
        self.canceller = SocketCanceller()
        self.pool = Pool(api_client, self.canceller)
        self.pool.route = Route(Open("watch", {}, 0), metadata_only=False)  # Plain, whole JSON.

    def close(self, _: object = None) -> None:
        self.pool.close()
        self.canceller.release()


class RestClient:
    """Safe from any thread. Its connections are its own, so busy workers cannot starve it."""

    def __init__(self, user: str, api_client: Any, primary: InformerHandle[Any]) -> None:
        if api_client is None:
            api_client = primary.api_client
            if not is_blocking_client(api_client):
                raise ValueError(
                    f"{user} needs api_client=, since the informer's function hides its client"
                )
        elif not is_blocking_client(api_client):
            raise TypeError(
                f"the api_client of {user} must be a kubernetes.client.ApiClient, "
                f"not {type(api_client).__name__}"
            )
        self._api_client = api_client
        self._idle: deque[_Link] = deque()
        self._closed = False

    def request(self, method: str, path: str, body: Any, seconds: float) -> Any:
        """Return the parsed answer, or raise a `RequestError`. Only a 401 is tried again, once."""
        try:
            link = self._idle.pop()
        except IndexError:
            link = _Link(self._api_client)
        result: Future[Any] = Future()
        # Socket timeouts bound neither DNS, nor a credential plugin, nor an answer that trickles.
        start_thread(self._send, result, link, method, path, body, seconds).join(seconds)
        if not result.done():
            link.canceller.trip()
            result.add_done_callback(link.close)
            raise RequestError.of_timeout(seconds)
        error = result.exception()
        if isinstance(error, RequestError) and error.code in (0, 401):
            link.close()
        else:
            self._idle.append(link)
        if self._closed:
            self.close()
        return result.result()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _send(self, result: "Future[Any]", link: _Link, *request: Any) -> None:
        configuration, started = self._api_client.configuration, time.monotonic()
        for again in (False, True):
            try:
                if again:
                    # An open connection keeps the certificate that it was made with.
                    self._close_idle()
                    link.pool.close()
                    credentials.renew(configuration, started)
                return result.set_result(call(self._api_client, link.pool.rest_client(), *request))
            except Exception as error:
                fault = classify(error, (Exception,))
                if again or not isinstance(fault, RequestError) or fault.code != 401:
                    credentials.advise(fault, configuration)
                    return result.set_exception(fault)
