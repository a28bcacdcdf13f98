"""Every private name of another package that we use.

If a future release drops one, the function that needs it takes the public path, or fails at once
with an error that names it. tests/transport/test_compat.py checks each on every supported version.
"""

import contextlib
import copy
import functools
import inspect
import ssl
import types
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# kubernetes


def private_copy(original: T) -> T:
    """A shallow copy whose methods act on the copy.

    `kubernetes.stream` replaces a method on an `ApiClient` instance while an exec runs, and
    afterwards leaves the original there as a bound method.
    """
    clone = copy.copy(original)
    for name, value in list(vars(clone).items()):
        if isinstance(value, types.MethodType) and value.__self__ is original:
            vars(clone)[name] = types.MethodType(value.__func__, clone)
        elif callable(value) and belongs_to_exec(getattr(value, "func", value)):
            del vars(clone)[name]
    return clone


def belongs_to_exec(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).startswith("kubernetes.stream.")


_RELOADERS = {
    "KubeConfigLoader": "_load_authentication",
    "InClusterConfigLoader": "_read_token_file",
}


def credential_loader(configuration: Any) -> tuple[Any, Callable[[], object]] | None:
    """The loader behind the refresh hook, and its method that fetches credentials at once.

    The hook itself waits for an expiry that the loader has noted, or in a pod for 60 s.
    """
    hook = getattr(configuration, "refresh_api_key_hook", None)
    for cell in getattr(hook, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # An empty cell.
            for cls in type(loader := cell.cell_contents).__mro__:
                reload = getattr(loader, _RELOADERS.get(cls.__name__, ""), None)
                if reload is not None and not inspect.iscoroutinefunction(reload):
                    return loader, reload
    return None


# aiohttp


def new_session(rest_client: Any, configuration: Any) -> Any:
    """A session as the client would make it. Client 37 makes its own only at the first request."""
    if hasattr(rest_client, "_create_pool_manager"):
        return rest_client._create_pool_manager()
    return type(rest_client)(configuration).pool_manager


def disable_retries(rest_client: Any) -> None:
    """Client 37 reads `configuration.retries` once, and then wraps its session in a retrier."""
    rest_client._effective_retry_options = None


def with_own_pool(session: Any, on_connect: Callable[[Any], None]) -> Any:
    """A copy of the session that connects as it does, but keeps its connections apart.

    `on_connect` gets each new transport. Close the copy's connector, not the copy.
    None if this is no session that we can copy.
    """
    import aiohttp

    if not (
        isinstance(session, aiohttp.ClientSession)
        and hasattr(session, "_connector")
        and hasattr(session.connector, "_create_connection")
    ):
        return None
    clone = private_copy(session)
    clone._connector = _pool_class()(session.connector, on_connect)
    return clone


@functools.cache
def _pool_class() -> Any:
    import aiohttp

    class Pool(aiohttp.BaseConnector):
        def __init__(self, connector: Any, on_connect: Callable[[Any], None]) -> None:
            super().__init__(force_close=connector.force_close)
            self.connector, self.on_connect = connector, on_connect

        async def _create_connection(self, *args: Any, **kwargs: Any) -> Any:
            protocol = await self.connector._create_connection(*args, **kwargs)
            if protocol.transport is not None:
                self.on_connect(protocol.transport)
            return protocol

    return Pool


def is_usable(session: Any, loop: Any) -> bool:
    """An aiohttp session works only on the loop that made it, which a forked child lacks."""
    return not getattr(session, "closed", False) and getattr(session, "_loop", loop) is loop


def ignore_environment(session: Any) -> None:
    if hasattr(session, "_trust_env"):
        session._trust_env = False


def tls_context_of(connector: Any) -> ssl.SSLContext | None:
    context = getattr(connector, "_ssl", None)
    return context if isinstance(context, ssl.SSLContext) else None
