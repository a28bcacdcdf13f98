"""`controller.client`: a copy of an `ApiClient` that tells the running call of its writes.

Every generated API class sends through `api_client.rest_client.request`, on every version and in
all three packages. So that is the one method which is replaced.
"""

import contextlib
import functools
import re
import threading
from typing import Any
from urllib.parse import parse_qsl, urlencode

from .._client import compat, credentials
from .._json import loads
from .._protocol.errors import RequestError
from .._transport.asyncio.tasks import resolved
from ._driver import Link
from ._rest import RestClient
from ._workers import before_request
from ._writes import Server

REQUEST_SECONDS = 30.0
_LOG = re.compile(r"/namespaces/[^/]+/pods/[^/]+/log$")


def make_client(rest: RestClient) -> Any:
    original = rest.api_client
    client = compat.private_copy(original)
    client.__class__ = _mixed(_ApiClient, original.__class__)
    client._during_exec = threading.local()
    client.default_headers = dict(original.default_headers)
    client.rest_client = compat.private_copy(original.rest_client)
    client.rest_client.__class__ = _mixed(_RestLayer, original.rest_client.__class__)
    client.rest_client.sender = _Sender(rest)
    return client


@functools.cache
def _mixed(mixin: type, base: type) -> type:
    return base if issubclass(base, mixin) else type(base.__name__, (mixin, base), {})


class _ReplacedByExec:
    """A method that `kubernetes.stream` replaces while an exec runs: here, for that thread only."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, client: Any, owner: Any) -> Any:
        if client is None:
            return getattr(super(_ApiClient, owner), self._name)
        replacement = vars(client._during_exec).get(self._name) or vars(client).get(self._name)
        return replacement or getattr(super(_ApiClient, client), self._name)

    def __set__(self, client: Any, method: Any) -> None:
        if compat.belongs_to_exec(getattr(method, "func", method)):
            vars(client._during_exec)[self._name] = method
        elif vars(client._during_exec).pop(self._name, None) is None:
            vars(client)[self._name] = method

    def __delete__(self, client: Any) -> None:
        del vars(client)[self._name]


class _ApiClient:
    rest_client: "_RestLayer"
    request, call_api = _ReplacedByExec(), _ReplacedByExec()

    def close(self) -> Any:
        return self.rest_client.close()


class _RestLayer:
    sender: "_Sender"

    def request(self, method: str, url: str, **options: Any) -> Any:
        return self.sender.rest.driver.finish(self.sender.send(method.upper(), url, options))

    def close(self) -> Any:
        """The original's connections are not ours to close."""
        return self.sender.rest.driver.finish(self.sender.rest.close())

    def __copy__(self) -> Any:
        """A watch makes a copy, to give it a connection of its own."""
        return compat.private_copy(self.sender.rest.api_client.rest_client)


class _Sender:
    def __init__(self, rest: RestClient) -> None:
        self.rest = rest
        self._server = Server.of(rest.api_client)

    async def send(self, method: str, url: str, options: dict[str, Any]) -> Any:
        original = self.rest.api_client
        path, _, query = url.removeprefix(original.configuration.host.rstrip("/")).partition("?")
        path = "/" + path.lstrip("/")
        query = query or urlencode(options.get("query_params") or ())
        if _is_stream(path, query):
            return await resolved(original.rest_client.request(method, url, **options))
        given = options.get("_request_timeout")
        seconds = _total_seconds(given)

        async def attempt(link: Link, again: bool) -> tuple[Any, bytes]:
            if again:
                options["headers"] = {**options["headers"], **await self._authorization()}
            options["_request_timeout"] = given or link.request_timeout(REQUEST_SECONDS)
            sent = link.rest_client().request(method, url, **options)
            response, data = await link.read(await resolved(sent))
            if response.status == 401 and not again:  # Client 37 would raise it only later.
                raise self.rest.api_error(response, data)
            return response, data

        on_answer = before_request(self._server, method, f"{path}?{query}", options.get("body"))
        try:
            response, data = await self.rest.exchange(attempt, seconds, logs_in=False)
        except RequestError as failure:
            error = failure.error
        else:
            if on_answer is not None and 200 <= response.status < 300:
                with contextlib.suppress(ValueError, RecursionError):  # It is no JSON.
                    on_answer(loads(data))
            return response
        raise error  # Outside the handler, so that it keeps its own cause.

    async def _authorization(self) -> dict[str, str]:
        configuration = credentials.one_login_at_a_time(self.rest.api_client.configuration)
        settings = (await resolved(configuration.auth_settings())).values()
        return {s["key"]: s["value"] for s in settings if s["in"] == "header" and s["value"]}


def _is_stream(path: str, query: str) -> bool:
    watch = dict(parse_qsl(query)).get("watch", "false")
    return watch.lower() not in ("false", "0") or bool(_LOG.search(path))


def _total_seconds(request_timeout: Any) -> float | None:
    """A pair limits connecting and each read, and so sets no total."""
    if not request_timeout:
        return REQUEST_SECONDS
    return request_timeout if isinstance(request_timeout, int | float) else None
