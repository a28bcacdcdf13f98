"""Chooses a proxy and connects through it, by kubectl's rules. Each client version has its own."""

import contextlib
import ipaddress
import os
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.contrib.socks import SOCKSProxyManager

from ._failures import Failure


def proxy_from_environment(server: str) -> str | None:
    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exempt = _variable("no_proxy").lower().split(",")
    if is_loopback(host) or any(_matches(entry.strip(), host, port) for entry in exempt):
        return None
    proxy = _variable(f"{url.scheme}_proxy")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None


def is_loopback(host: str | None) -> bool:
    return host == "localhost" or _is_in(host, "127.0.0.0/8") or _is_in(host, "::1")


def pool_manager(proxy: str | None, **options: Any) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(**options)
    # The URL may hold a password, so no message shows it.
    scheme = proxy.partition("://")[0].lower()
    if scheme not in ("http", "https", "socks5", "socks5h"):
        raise Failure("the proxy's URL must start with http://, https:// or socks5://")
    try:
        url = urlsplit(proxy)
        address = url.netloc.rpartition("@")[2]
        user, password = unquote(url.username or ""), unquote(url.password or "")
        if not url.hostname or url.port == 0:
            raise ValueError
    except ValueError:
        raise Failure("the proxy's URL has no valid host and port") from None
    if scheme.startswith("socks"):
        # With "socks5h" the proxy resolves the server's name, which may be unknown on this side.
        return SOCKSProxyManager(f"socks5h://{address}", user or None, password, **options)
    login = f"{user}:{password}" if user else None
    headers = urllib3.make_headers(proxy_basic_auth=login and login.encode().decode("latin-1"))
    return urllib3.ProxyManager(
        f"{scheme}://{address}",
        proxy_headers=headers,
        proxy_ssl_context=options["ssl_context"],
        **options,
    )


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _matches(entry: str, host: str, port: int) -> bool:
    """An entry of NO_PROXY is "*", a CIDR block, or an address or domain with an optional port."""
    if entry == "*" or _is_in(host, entry):
        return True
    name = entry.removesuffix(f":{port}").strip("[]")
    if _is_in(host, host):  # An address is in no domain.
        return _is_in(host, name)
    # "a.com" covers itself and its subdomains; ".a.com" and "*.a.com" only the subdomains.
    return bool(name) and (host == name or host.endswith("." + name.lstrip("*.")))


def _is_in(host: str | None, network: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "") in ipaddress.ip_network(network, strict=False)
    return False
