"""Every private name of another package that we use.

If a future release drops one, the function that needs it takes the public path, or fails at once
with an error that names it. tests/transport/test_compat.py checks each on every supported version.
"""

import contextlib
import copy
import functools
import inspect
import ssl
import threading
import types
import urllib.request
import weakref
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


def return_type_finder(watch_module: Any) -> Callable[[Any], Any]:
    """How `Watch` finds a function's return type. Its public method needs an open client."""
    if not hasattr(watch_module, "_find_return_type"):
        raise RuntimeError(
            f"{watch_module.__name__} has no _find_return_type in this release; pass return_type=, "
            "or upgrade resilient_watch"
        )
    return watch_module._find_return_type  # type: ignore[no-any-return]


def disable_retries(rest_client: Any) -> None:
    """Change a copy of the REST layer, which has a copy of the configuration."""
    rest_client.configuration.retries = None
    rest_client.configuration.client_go_retries = False
    rest_client._effective_retry_options = None  # Where asyncio client 37 keeps `retries`.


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


# urllib3


def connect_with(pool: Any, connect: Callable[[Any, str], Any]) -> None:
    """Have the pool's connections get their sockets from `connect(connection, host)`.

    Otherwise they connect as urllib3 does, as those through a SOCKS proxy always do.
    """
    from urllib3.connection import HTTPConnection

    cls, plain = pool.ConnectionCls, getattr(HTTPConnection, "_new_conn", None)
    if plain is None or getattr(cls, "_new_conn", None) is not plain:
        return

    def new_connection(**options: Any) -> Any:
        connection = cls(**options)
        host = getattr(connection, "_dns_host", connection.host)  # It keeps a trailing dot.
        connection._new_conn = functools.partial(
            connect, weakref.proxy(connection), host.strip("[]")
        )
        return connection

    pool.ConnectionCls = new_connection


def socket_of(response: Any) -> Any:
    """The connection lets go of its socket if the server means to close it. The body does not."""
    try:
        return response._fp.fp.raw._sock
    except AttributeError:
        return getattr(response.connection, "sock", None)


def take_body(response: Any) -> tuple[bytes, Callable[[], None]] | None:
    """The first bytes of the body, so that the rest can be read straight from the socket.

    Call the function at the body's end, and the connection can be used again.
    """
    try:
        read, finish = response._fp.fp.read1, response._fp.close
    except AttributeError:
        return None
    return read(), finish


def full_url(response: Any) -> str:
    """A response shows only its path, unless it came through a proxy."""
    url, pool = response.url or "", getattr(response, "_pool", None)
    if pool is None or not url.startswith("/"):
        return url
    host = f"[{pool.host}]" if ":" in pool.host else pool.host
    return f"{pool.scheme}://{host}:{pool.port}{url}"


# aiohttp


def new_session(rest_client: Any, configuration: Any) -> Any:
    """A session as the client would make it. Client 37 makes its own only at the first request."""
    if hasattr(rest_client, "_create_pool_manager"):
        return rest_client._create_pool_manager()
    return type(rest_client)(configuration).pool_manager


def with_own_pool(session: Any, on_connect: Callable[[Any], None]) -> Any:
    """A copy of the session that connects as it does, but keeps its connections apart.

    `on_connect` gets the protocol of each new connection. Close the copy's connector, not the copy.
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
    # aiohttp looks for a proxy and a .netrc on a thread, for each request. Mostly there is none.
    netrc = getattr(aiohttp.helpers, "netrc_from_env", None)
    if hasattr(clone, "_trust_env") and netrc and not (netrc() or urllib.request.getproxies()):
        clone._trust_env = False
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
            self.on_connect(protocol)
            return protocol

    return Pool


def is_usable(session: Any, loop: Any) -> bool:
    """An aiohttp session works only on the loop that made it, which a forked child lacks."""
    return not getattr(session, "closed", False) and getattr(session, "_loop", loop) is loop


def tls_context_of(connector: Any) -> ssl.SSLContext | None:
    context = getattr(connector, "_ssl", None)
    return context if isinstance(context, ssl.SSLContext) else None


# asyncio

_per_thread = threading.local()


def shorten_reads(transport: Any) -> None:
    """asyncio allocates 256 kB for a read and then shrinks it, which fragments the heap.

    A TLS read gives one record anyway. Python 3.10 has that in a layer of its own.
    """
    import asyncio

    tls = getattr(transport, "_ssl_protocol", None)
    layers: Any = getattr(tls, "_sslpipe", tls), getattr(tls, "_transport", transport)
    for layer, size in zip(layers, (16 << 10, 64 << 10), strict=True):
        if hasattr(layer, "max_size"):
            layer.max_size = size
    # Each TLS connection keeps a buffer of 256 kB. A selector loop fills it and empties it in one
    # step, so all the connections of a thread can have the same one.
    selects = isinstance(asyncio.get_running_loop(), asyncio.SelectorEventLoop)
    if selects and tls is not None and hasattr(tls, "_ssl_buffer_view"):
        tls._ssl_buffer = vars(_per_thread).setdefault("buffer", bytearray(128 << 10))
        tls._ssl_buffer_view = memoryview(tls._ssl_buffer)


# pydantic


def pydantic_state(cls: Any) -> dict[str, Any] | None:
    """What an instance with every field set holds beside its `__dict__`.

    None if only its constructor can tell, and then the client's own deserializer builds it.
    """
    from pydantic import BaseModel

    state = {
        # The client's `from_dict` sets every field, so an assignment never adds to this set.
        "__pydantic_fields_set__": set(cls.model_fields),
        "__pydantic_extra__": None,
        "__pydantic_private__": None,
    }
    hooks = (getattr(cls, n, True) for n in ("__private_attributes__", "__pydantic_post_init__"))
    return state if set(BaseModel.__slots__) == {"__dict__", *state} and not any(hooks) else None
