"""The controller's own requests, each of which ends by its deadline whatever the network does."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._client import credentials, packages
from .._client.errors import classify
from .._client.query import sending_through
from .._json import loads
from .._protocol.errors import RequestError
from .._protocol.steps import Steps
from .._transport.asyncio.tasks import resolved
from ._driver import Driver, Link, Waker, run_steps
from ._steps import Request

T = TypeVar("T")
# Makes one request on a link. It is told whether this is the second try, after a 401.
Send = Callable[[Link, bool], Awaitable[T]]

_AUTH = ["BearerToken"]


class RestClient:
    """Sends as an `ApiClient` would, but on connections of its own, so nothing can starve it.

    Any number of threads or tasks may use it at once. After `close`, it keeps no connection open.
    """

    def __init__(self, driver: Driver, api_client: Any) -> None:
        self.driver, self.api_client = driver, api_client
        self._idle: deque[Link] = deque()
        self._closed = False
        self._process = os.getpid()

    async def run(self, steps: Steps[None], waker: Waker) -> None:
        """Run a machine whose steps are `Request` and `Wait`."""

        def perform(step: Any) -> Awaitable[Any]:
            return self.request(step) if isinstance(step, Request) else waker.wait(step.seconds)

        await run_steps(steps, perform)

    async def request(self, request: Request) -> Any:
        return await self.exchange(lambda link, _: self._call(link, request), request.seconds)

    async def exchange(self, send: Send[T], seconds: float | None, logs_in: bool = True) -> T:
        """Any failure is a `RequestError`. Only a 401 is tried again, once."""
        if self._process != os.getpid():  # A forked child must not use its parent's connections.
            self._idle, self._process = deque(), os.getpid()
        try:
            link = self._idle.pop()
        except IndexError:
            link = self.driver.link(self.api_client)
        reusable = False
        try:
            result = await self._authenticated(link, send, seconds, logs_in)
            reusable = True
            return result
        except RequestError as failure:
            reusable = failure.code not in (0, 401)
            raise
        finally:
            if reusable:
                self._idle.append(link)
            else:
                await link.close()
            if self._closed:
                await self._close_idle()

    def api_error(self, response: Any, body: bytes) -> Exception:
        """The client's own exception for an answer that is no success."""
        package = packages.of_client(self.api_client)
        error: Any = packages.api_error(package, response.status, response.reason or "")
        error.headers, error.body = response.headers, body.decode(errors="replace")
        result: Exception = error
        return result

    async def close(self) -> None:
        self._closed = True
        await self._close_idle()

    async def _close_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                await self._idle.pop().close()

    async def _authenticated(
        self, link: Link, send: Send[T], seconds: float | None, logs_in: bool
    ) -> T:
        began = time.monotonic()
        try:
            return await link.within(seconds, self._attempt(link, send, None), logs_in)
        except RequestError as failure:
            if failure.code != 401:
                raise
        left = seconds and max(began + seconds - time.monotonic(), 0.001)
        return await link.within(left, self._attempt(link, send, began), logs_in=True)

    async def _attempt(self, link: Link, send: Send[T], refused_at: float | None) -> T:
        """`refused_at` is when the try before this one began, if there was one."""
        configuration = self.api_client.configuration
        try:
            if refused_at is not None:
                credentials.renew(configuration, refused_at)
                # An open connection keeps the certificate that it was made with.
                await self._close_idle()
                await link.reconnect()
            return await send(link, refused_at is not None)
        except Exception as error:
            failure = classify(error, (Exception,))
        if refused_at is not None:
            credentials.advise(failure, configuration)
        raise failure

    async def _call(self, link: Link, request: Request) -> Any:
        method, path, body = request.method, request.path, request.body
        client = sending_through(self.api_client, link.rest_client())
        # Default headers beat those of a call, and programs put a patch type among them.
        headers = {name.title(): value for name, value in client.default_headers.items()}
        subtype = "merge-patch+json" if method == "PATCH" else "json"
        ours = {"Accept": "application/json", "Content-Type": f"application/{subtype}"}
        client.default_headers = headers | ours
        options = {"_request_timeout": link.request_timeout(request.seconds)}
        if hasattr(client, "param_serialize"):  # Client 37 and later.
            serialized = client.param_serialize(method, path, body=body, auth_settings=_AUTH)
            sent = client.call_api(*await resolved(serialized), **options)
        else:
            options |= {"_return_http_data_only": True, "_preload_content": False}
            sent = client.call_api(path, method, body=body, auth_settings=_AUTH, **options)
        response, data = await link.read(await resolved(sent))
        if not 200 <= response.status < 300:
            raise self.api_error(response, data)
        return loads(data)
