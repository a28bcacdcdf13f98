"""One connection, made as the caller's client would make it."""

import asyncio
import functools
import ssl
import weakref
from typing import Any

import aiohttp

from ..._client import compat
from ..base import BaseSession
from ..tls import file_stamps
from . import sockets

# By the caller's context, one with the certificate that is now on disk, and that file's stamp.
_renewed: "weakref.WeakKeyDictionary[ssl.SSLContext, tuple[object, ssl.SSLContext]]" = (
    weakref.WeakKeyDictionary()
)


class Session(BaseSession):
    """Sends through a copy of the client's aiohttp session, with its headers, hooks and connector.

    Our connections are in a pool of their own, so they never count against the caller's limit.
    """

    def __init__(self, api_client: Any, connect_timeout: float | None = None) -> None:
        super().__init__(api_client)
        self._timeout = aiohttp.ClientTimeout(connect=connect_timeout)
        self._protocols: weakref.WeakSet[Any] = weakref.WeakSet()
        self._to_close: list[Any] = []
        theirs = api_client.rest_client.pool_manager
        if theirs is None or not compat.is_usable(theirs, asyncio.get_running_loop()):
            theirs = compat.new_session(api_client.rest_client, self._configuration)
            self._to_close.append(theirs)
        self._tls = compat.tls_context_of(getattr(theirs, "connector", None))
        on_connect = functools.partial(_connected, self._protocols)
        self._session = compat.with_own_pool(theirs, on_connect) or theirs
        if self._session is not theirs:
            self._to_close.append(self._session.connector)

    def request(self, method: str, url: str, headers: Any, **options: Any) -> Any:
        options["raise_for_status"] = False
        if self.route is not None:
            url, headers = self.route.adjust(url, headers)
            options |= {"timeout": self._timeout, "auto_decompress": False}
        if self._tls is not None and self._tls in _renewed:
            options["ssl"] = _renewed[self._tls][1]
        return self._session.request(method, url, headers=headers, **options)

    def reload_certificate(self) -> None:
        """The client reads its certificate only once, and the file may have been replaced since."""
        settings, theirs = self._configuration, self._tls
        if theirs is None or not settings.cert_file:
            return
        stamps = file_stamps(settings.cert_file, settings.key_file)
        if theirs in _renewed and _renewed[theirs][0] == stamps:
            return
        ours = ssl.create_default_context(
            cafile=settings.ssl_ca_cert, cadata=getattr(settings, "ca_cert_data", None)
        )
        if ours.get_ca_certs(True) == theirs.get_ca_certs(True):  # Or else the caller made it.
            ours.load_cert_chain(settings.cert_file, settings.key_file)
            for name in ("check_hostname", "verify_mode", "verify_flags", "minimum_version"):
                setattr(ours, name, getattr(theirs, name))
            _renewed[theirs] = stamps, ours

    async def close(self) -> None:
        """After a cancellation, call it again."""
        for protocol in self._protocols:
            if protocol.transport is not None:
                protocol.transport.abort()  # An orderly TLS shutdown would wait on a dead peer.
        while self._to_close:
            await self._to_close.pop().close()


def _connected(protocols: "weakref.WeakSet[Any]", protocol: Any) -> None:
    protocols.add(protocol)
    sockets.adopt(protocol)
