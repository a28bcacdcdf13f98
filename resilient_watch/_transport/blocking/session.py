"""One connection, made as the caller's client would make it, that any thread can cancel."""

import contextlib
import functools
import socket
import weakref
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3
from urllib3.exceptions import NewConnectionError

from ..._client import compat
from ..base import BaseSession
from ..keepalive import keep_alive
from ..tls import with_shared_context
from .canceller import SocketCanceller, borrowed
from .response import discard, read_error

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
        self._pool_key: object = None
        self._socket: Callable[[], Any] = lambda: None  # The latest that answered.
        self._manager = api_client.rest_client.pool_manager
        if isinstance(self._manager, urllib3.PoolManager):  # Anything else is used as it is.
            self._manager = compat.private_copy(self._manager)
            self._manager.pools = urllib3.PoolManager().pools
            self._settings = {**self._manager.connection_pool_kw, "maxsize": 1}

    @property
    def is_connected(self) -> bool:
        """Whether the next request can do without connecting. A closed socket reads as ready."""
        sock = self._socket()
        return sock is not None and sock.fileno() >= 0 and not urllib3.util.wait_for_read(sock, 0)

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
        if (sock := compat.socket_of(response)) is not None and sock is not self._socket():
            self._socket = weakref.ref(sock)
            try:
                self.canceller.hold(sock)
                with borrowed(sock) as plain:  # `_connect` never sees a SOCKS proxy's socket.
                    keep_alive(plain)
            except BaseException:
                discard(response)
                raise
        is_read = options.get("preload_content")  # As for an ordinary call of an older client.
        return response if is_read or 200 <= response.status < 300 else read_error(response)

    def _choose_pool(self, url: str) -> None:
        settings, configuration = self._settings, self._configuration
        key = urlsplit(url)[:2], configuration.cert_file, configuration.key_file
        if self._pool is not None and key == self._pool_key:
            return
        self.close()
        if configuration.cert_file:  # A refresh hook may have put a new one in place.
            settings = settings | {"cert_file": key[1], "key_file": key[2]}
        proxy = self._manager.proxy  # A TLS proxy needs the certificate files as well.
        if url.startswith("https:") and not (proxy and proxy.scheme == "https"):
            settings = with_shared_context(settings)
        self._manager.connection_pool_kw = settings
        self._pool, self._pool_key = self._manager.connection_from_url(url), key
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
        canceller.hold_new(sock)
        for option in connection.socket_options or ():
            sock.setsockopt(*option)
        keep_alive(sock)
        sock.settimeout(connection.timeout)
        if connection.source_address:
            sock.bind(connection.source_address)
        sock.connect(destination)
    except BaseException:
        sock.close()
        raise
    return sock
