"""One connection, made as the caller's client would make it, that any thread can break."""

import contextlib
import functools
import socket
import weakref
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3._collections import RecentlyUsedContainer
from urllib3.connection import HTTPConnection
from urllib3.exceptions import NewConnectionError

from ..._client import compat
from ..._client.route import Route, without_retries
from .response import read_error

# No retries, but spelled so that failures have the types that they have by default.
_ONE_TRY = urllib3.Retry(
    total=None, connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False
)


class SocketCanceller:
    """Holds a second handle on a socket, since TLS takes over the first.

    Shutting it down ends a connect, a handshake or a read in another thread. It takes no lock, so a
    signal handler may do that.
    """

    def __init__(self) -> None:
        self._handle: socket.socket | None = None
        self._tripped = False

    def hold(self, descriptor: int) -> None:
        self.release()
        self._handle = socket.socket(fileno=socket.dup(descriptor))
        if self._tripped:
            self.release()
            raise ConnectionAbortedError("the request was abandoned")

    def trip(self) -> None:
        self._tripped = True
        if handle := self._handle:
            with contextlib.suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            handle.close()


class Pool:
    """Stands in for the client's `PoolManager`, with all of that one's proxy and TLS settings."""

    route: Route | None = None  # Without one, a request is sent as it is.

    def __init__(self, api_client: Any, canceller: SocketCanceller) -> None:
        self._api_client, self._configuration = api_client, api_client.configuration
        self._canceller = canceller
        self._manager = api_client.rest_client.pool_manager
        self._own = isinstance(
            self._manager, urllib3.PoolManager
        )  # Anything else is used as it is.
        if self._own:
            self._manager = compat.private_copy(self._manager)
            self._manager.pools = RecentlyUsedContainer(4, dispose_func=lambda pool: pool.close())
            self._manager.connection_pool_kw = {**self._manager.connection_pool_kw, "maxsize": 1}

    def rest_client(self) -> Any:
        """A copy of the caller's REST layer as it is now, which sends through this pool."""
        rest = compat.private_copy(self._api_client.rest_client)
        rest.pool_manager, rest.configuration = self, without_retries(self._configuration)
        return rest

    def request(self, method: str, url: str, fields: Any = None, **options: Any) -> Any:
        if fields:
            url += "?" + urlencode(fields)
        if self.route is not None:
            url, options["headers"] = self.route.adjust(url, options["headers"])
        if self._own:
            self._prepare(url)
        response = self._manager.request(method, url, **options | {"retries": _ONE_TRY})
        return response if 200 <= response.status < 300 else read_error(response)

    def _prepare(self, url: str) -> None:
        if self._configuration.cert_file:  # A refresh hook may have put a new one in place.
            for name in ("cert_file", "key_file"):
                self._manager.connection_pool_kw[name] = getattr(self._configuration, name)
        pool = self._manager.connection_from_url(url)
        pool.ConnectionCls = functools.partial(
            _connection, type(pool).ConnectionCls, self._canceller
        )

    def close(self) -> None:
        if self._own:
            self._manager.clear()


def _connection(cls: Any, canceller: SocketCanceller, **options: Any) -> Any:
    connection = cls(**options)
    if cls._new_conn is HTTPConnection._new_conn:  # A SOCKS connection has its own way.
        connection._new_conn = functools.partial(_connect, weakref.ref(connection), canceller)
    return connection


def _connect(reference: Any, canceller: SocketCanceller) -> socket.socket:
    """As urllib3 connects, except that the canceller has the socket before it does."""
    connection = reference()
    try:
        *others, last = socket.getaddrinfo(
            connection._dns_host.strip("[]"), connection.port, type=socket.SOCK_STREAM
        )
        for address in others:
            with contextlib.suppress(OSError):
                return _connect_to(address, connection, canceller)
        return _connect_to(last, connection, canceller)
    except OSError as error:
        message = f"Failed to establish a new connection: {error}"
        raise NewConnectionError(connection, message) from error


def _connect_to(address: Any, connection: Any, canceller: SocketCanceller) -> socket.socket:
    family, kind, protocol, _, destination = address
    sock = socket.socket(family, kind, protocol)
    try:
        canceller.hold(sock.fileno())
        for option in connection.socket_options or ():
            sock.setsockopt(*option)
        sock.settimeout(connection.timeout)
        if connection.source_address:
            sock.bind(connection.source_address)
        sock.connect(destination)
    except BaseException:
        sock.close()
        raise
    return sock
