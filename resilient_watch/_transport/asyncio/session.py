"""One connection, made as the caller's client would make it."""

import asyncio
import functools
import ssl
import urllib.request
import weakref
from typing import Any

import aiohttp

from ..._client import compat
from ..._client.route import Route, without_retries
from ..tls import file_stamps

# By the caller's context, one with the certificate that is now on disk, and that file's stamp.
_renewed: "weakref.WeakKeyDictionary[ssl.SSLContext, tuple[object, ssl.SSLContext]]" = (
    weakref.WeakKeyDictionary()
)


class Session:
    """Stands in for the client's aiohttp session, with its headers, hooks and connector.

    Our connections are in a pool of their own, so they never count against the caller's limit.
    """

    route: Route | None = None  # Without one, a request is sent as it is.

    def __init__(self, api_client: Any, connect_timeout: float | None = None) -> None:
        self._configuration = api_client.configuration
        self._rest_client = api_client.rest_client
        self._timeout = aiohttp.ClientTimeout(connect=connect_timeout)
        self._owned: list[Any] = []
        theirs = self._rest_client.pool_manager
        if theirs is None or not compat.is_usable(theirs, asyncio.get_running_loop()):
            theirs = compat.new_session(self._rest_client, self._configuration)
            self._owned.append(theirs)
        self._tls = compat.tls_context_of(getattr(theirs, "connector", None))
        self.transports: list[Any] = []
        on_connect = functools.partial(_connected, self.transports)
        self._session = compat.with_own_pool(theirs, on_connect) or theirs
        if self._session is not theirs:
            self._owned.insert(0, self._session.connector)
            # aiohttp consults the environment on a thread, for each request. Mostly it is empty.
            if not urllib.request.getproxies() and aiohttp.helpers.netrc_from_env() is None:
                compat.ignore_environment(self._session)

    def rest_client(self) -> Any:
        """A copy of the caller's REST layer, which sends through this session."""
        rest = compat.private_copy(self._rest_client)
        rest.pool_manager, rest.configuration = self, without_retries(self._configuration)
        compat.disable_retries(rest)
        return rest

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
        for transport in self.transports:
            transport.abort()  # An orderly TLS shutdown would wait on a peer that may be gone.
        for each in self._owned:
            await each.close()


def _connected(transports: list[Any], transport: Any) -> None:
    transports[:] = [*(each for each in transports if not each.is_closing()), transport]
