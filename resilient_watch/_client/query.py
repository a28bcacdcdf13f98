"""The function that the caller wants watched, and how to call it for one request."""

import contextlib
import functools
import inspect
import pydoc
import re
import types
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

from .._protocol.config import Config
from . import compat, credentials, packages

_LOG = "read_namespaced_pod_log"
_SIGNATURES = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
# What a wrapper with a narrow signature can do without.
_OPTIONAL = ("allow_watch_bookmarks", "resource_version_match", "timeout_seconds", "limit")
_GIVEN_TWICE = re.compile(r"multiple values for keyword argument '(\w+)'")
_DYNAMIC_QUERY = {
    "allow_watch_bookmarks": "allowWatchBookmarks",
    "resource_version_match": "resourceVersionMatch",
}
_CREDENTIALS = (
    "host username password cert_file key_file ssl_ca_cert ca_cert_data verify_ssl "
    "assert_hostname tls_server_name proxy proxy_headers"
)


class Query:
    """`func` with every `partial` undone.

    It is private if it is a method of a generated API class or of the dynamic client. Then each
    request goes through fresh shallow copies, which share the caller's credentials and settings but
    use our connection. Anything else is opaque, and is called as it is.
    """

    config: Config

    def __init__(
        self,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        asynchronous: bool = False,
    ) -> None:
        if not callable(func):
            raise TypeError(
                f"expected a list function, such as v1.list_namespaced_pod, but got "
                f"{type(func).__name__}; pass the function itself, without calling it"
            )
        while isinstance(func, functools.partial):
            func, args, kwargs = func.func, (*func.args, *args), {**func.keywords, **kwargs}
        self.func, self.args, self.kwargs = func, args, dict(kwargs)
        self.method: str = getattr(func, "__name__", None) or type(func).__name__
        self._owner: Any = func.__self__ if inspect.ismethod(func) else None
        definers = (cls for cls in type(self._owner).__mro__ if self.method in vars(cls))
        found = next(filter(None, map(packages.home, definers)), None)
        self.dynamic = found is not None and found[1] == "dynamic"
        self._client_attribute = "client" if self.dynamic else "api_client"
        if found:
            self.package = found[0]
            self._check_generated(asynchronous)
        else:
            self.package = packages.guess_async(func) if asynchronous else packages.BLOCKING
        self.private = bool(found) and any(map(packages.home, type(self.api_client).__mro__))
        self.is_log = self.method.startswith(_LOG) if found else _takes_follow(func)
        self._parameters = None if found else _named_parameters(func)
        self._set_by_wrapper: set[str] = set()

    def _check_generated(self, asynchronous: bool) -> None:
        if asynchronous == (self.package == packages.BLOCKING):
            module = "resilient_watch" if asynchronous else "resilient_watch.aio"
            raise TypeError(f"{self.method} is from the {self.package} package; use {module}")
        if not self.method.startswith("get" if self.dynamic else ("list_", _LOG)):
            raise TypeError(
                f"{self.method} cannot be watched; use the list function of its kind, with "
                "field_selector='metadata.name=...' for one object"
            )

    @property
    def api_client(self) -> Any:
        """The caller's own client, or None if it is hidden."""
        return getattr(self._owner, self._client_attribute, None)

    @property
    def name(self) -> str:
        """For logs. It holds only names, since a wrapper's arguments may be secret."""
        if not self.private:
            return self.method
        named = ("group", "plural", "namespace", "name")
        arguments = self.arguments()
        parts = [arguments["resource"].kind] if self.dynamic else []
        parts += [repr(arguments[name]) for name in named if name in arguments]
        return f"{self.method}({', '.join(parts)})"

    def arguments(self) -> dict[str, Any]:
        """The caller's arguments by name, however they were passed."""
        names = _positional_names(self.func.__func__)[1:] if self.private else ()
        named = dict(zip(names, self.args, strict=False)) | self.kwargs
        named |= {str(index): arg for index, arg in enumerate(self.args[len(names) :])}
        return {name: value for name, value in named.items() if value is not None}

    def auth(self) -> Any:
        """What the client would send now. With an asyncio client, it may have to be awaited."""
        if not self.private:
            return None
        return credentials.one_login_at_a_time(self.api_client.configuration).auth_settings()

    def ca_bundle(self) -> bytes:
        """The CA that the client trusts, as PEM. Empty if it names none, or is hidden."""
        configuration = self.api_client.configuration if self.private else None
        data = getattr(configuration, "ca_cert_data", None) or b""
        bundle = data.encode() if isinstance(data, str) else data
        with contextlib.suppress(OSError):  # Without TLS, or without verifying, it need not exist.
            if path := getattr(configuration, "ssl_ca_cert", None):
                bundle += Path(path).read_bytes()
        return bundle

    def identity(self, auth: Any) -> Hashable:
        """Equal for queries that ask one server the same thing as the same user."""
        arguments = self.arguments()
        if not self.private:
            return self.func, _frozen(arguments)
        if self.dynamic:
            arguments["resource"] = arguments["resource"].urls["base"]
        client = self.api_client
        settings = [getattr(client.configuration, name, None) for name in _CREDENTIALS.split()]
        user = [auth, settings, client.default_headers, client.cookie]
        return self.func.__func__, _frozen(arguments), _frozen(user)

    def call(self, params: dict[str, Any], timeout: Any, rest_client: Any) -> Any:
        """Make one request. A private query makes it through `rest_client`."""
        try:
            return self._call(params, timeout, rest_client)
        except TypeError as error:
            if not self._leave_to_wrapper(error):
                raise
        return self.call(params, timeout, rest_client)

    async def call_async(self, params: dict[str, Any], timeout: Any, rest_client: Any) -> Any:
        try:
            result = self._call(params, timeout, rest_client)
            return await result if inspect.isawaitable(result) else result
        except TypeError as error:
            if not self._leave_to_wrapper(error):
                raise
        return await self.call_async(params, timeout, rest_client)

    def _call(self, params: dict[str, Any], timeout: Any, rest_client: Any) -> Any:
        func = self.func
        kwargs = {**self.kwargs, **params, "_preload_content": False, "_request_timeout": timeout}
        for name in self._set_by_wrapper:
            kwargs.pop(name, None)
        if self._parameters is not None:
            kwargs = self._narrowed(kwargs, self._parameters)
        if self.dynamic:
            # The dynamic client drops these two on some versions, and changes what it is given.
            extra = [
                (key, kwargs.pop(name)) for name, key in _DYNAMIC_QUERY.items() if name in kwargs
            ]
            kwargs["query_params"] = [*kwargs.get("query_params", ()), *extra]
            kwargs["serialize"] = False
        for name in ("_headers", "header_params"):
            if kwargs.get(name):
                kwargs[name] = dict(kwargs[name])
        if self.private:
            owner = compat.private_copy(self._owner)
            setattr(owner, self._client_attribute, sending_through(self.api_client, rest_client))
            method = self.method.removesuffix("_without_preload_content")
            if raw := getattr(owner, f"{method}_without_preload_content", None):
                func = raw
                del kwargs["_preload_content"]
            else:
                func = types.MethodType(func.__func__, owner)
        return func(*self.args, **kwargs)

    def _leave_to_wrapper(self, error: TypeError) -> bool:
        """If the wrapper sets an optional argument itself, stop passing it, and return True."""
        found = _GIVEN_TWICE.search(str(error))
        if not found or found[1] not in {*_OPTIONAL, "_request_timeout"} - self._set_by_wrapper:
            return False
        self._set_by_wrapper.add(found[1])
        return True

    def _narrowed(self, kwargs: dict[str, Any], accepted: frozenset[str]) -> dict[str, Any]:
        unknown = {*_OPTIONAL, "_request_timeout"} - accepted
        if "_continue" not in accepted:
            unknown.add("limit")
        narrowed = {name: value for name, value in kwargs.items() if name not in unknown}
        if not self.is_log:
            narrowed.setdefault("watch", False)
        return narrowed

    def not_a_response(self, result: Any) -> TypeError:
        return TypeError(
            f"{self.method} returned {type(result).__name__}, not an HTTP response. Pass a list "
            "function, or a wrapper that hands on every keyword argument; in tests, use "
            "resilient_watch.testing.FakeCluster instead of a mock"
        )


def sending_through(api_client: Any, rest_client: Any) -> Any:
    """A copy of the caller's client, for one request through a REST layer of ours."""
    client = compat.private_copy(api_client)
    client.rest_client = rest_client
    client.configuration = credentials.one_login_at_a_time(api_client.configuration)
    return client


def _takes_follow(func: Callable[..., Any]) -> bool:
    text = pydoc.getdoc(func)
    return (
        ":param follow:" in text or ":param bool follow:" in text or "follow" in _parameters(func)
    )


def _parameters(func: Callable[..., Any], *, own: bool = False) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(func, follow_wrapped=not own).parameters)
    except (TypeError, ValueError):
        return {}


@functools.lru_cache(maxsize=256)
def _positional_names(func: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(name for name, p in _parameters(func).items() if p.kind not in _SIGNATURES)


def _named_parameters(func: Callable[..., Any]) -> frozenset[str] | None:
    """The only keywords that `func` takes, or None if it takes any."""
    parameters = _parameters(func, own=True)
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return frozenset(parameters) if parameters and not open_ended else None


def _frozen(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _frozen(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value if isinstance(value, Hashable) else id(value)
