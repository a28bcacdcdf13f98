"""One connection, made as the caller's client would make it, that any thread can cancel."""

import contextlib
import functools
import socket
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3.exceptions import NewConnectionError

from ..._client import compat
from ..base import BaseSession
from .canceller import SocketCanceller
from .response import read_error

# No retries, but spelled so that failures have the types that they have by default.
_ONE_TRY = urllib3.Retry(
    total=None, connect=0, read=0, other=0, redirect=3, respect_retry_after_header=False
)


class Session(BaseSession):
    """Sends through a copy of the client's `PoolManager`, with its proxy and TLS settings."""

    def __init__(self, api_client: Any, canceller: SocketCanceller) -> None:
        super().__init__(api_client)
        self.canceller = canceller
        self._pool: Any = None
        self._manager = api_client.rest_client.pool_manager
        if isinstance(self._manager, urllib3.PoolManager):  # Anything else is used as it is.
            self._manager = compat.private_copy(self._manager)
            self._manager.pools = urllib3.PoolManager().pools
            self._manager.connection_pool_kw = {**self._manager.connection_pool_kw, "maxsize": 1}

    def request(self, method: str, url: str, fields: Any = None, **options: Any) -> Any:
        if fields and method == "GET":
            url += "?" + urlencode(fields)
        elif fields:
            options["fields"] = fields
        if self.route is not None:
            url, options["headers"] = self.route.adjust(url, options["headers"])
        if isinstance(self._manager, urllib3.PoolManager):
            self._choose_pool(url)
        response = self._manager.request(method, url, **options | {"retries": _ONE_TRY})
        is_read = options.get("preload_content")  # As for an ordinary call of an older client.
        return response if is_read or 200 <= response.status < 300 else read_error(response)

    def _choose_pool(self, url: str) -> None:
        if self._configuration.cert_file:  # A refresh hook may have put a new one in place.
            for name in ("cert_file", "key_file"):
                self._manager.connection_pool_kw[name] = getattr(self._configuration, name)
        pool = self._manager.connection_from_url(url)
        if pool is not self._pool:
            if self._pool is not None:
                self._pool.close()
                self._manager.clear()
            self._pool = self._manager.connection_from_url(url)
            compat.connect_with(self._pool, functools.partial(_connect, self.canceller))

    def close(self) -> None:
        """Hang up. The next request makes a new connection."""
        if self._pool is not None:
            self._pool.close()
            self._manager.clear()
            self._pool = None
        self.canceller.release()


def _connect(canceller: SocketCanceller, connection: Any, host: str) -> socket.socket:
    """As urllib3 connects, except that the canceller holds the socket before it connects."""
    try:
        *others, last = socket.getaddrinfo(host, connection.port, type=socket.SOCK_STREAM)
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
