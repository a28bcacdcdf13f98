"""TLS contexts that last as long as the certificate files that they were made from."""

import functools
import os
import ssl
from typing import Any

import urllib3
from urllib3.util import create_urllib3_context, resolve_cert_reqs, resolve_ssl_version

# The settings of a urllib3 pool that are read into its context, and the others that shape it.
_LOADED = ("ca_certs", "ca_cert_dir", "ca_cert_data", "cert_file", "key_file", "key_password")
_SHAPING = (
    "cert_reqs",
    "assert_hostname",
    "assert_fingerprint",
    "ssl_version",
    "ssl_minimum_version",
    "ssl_maximum_version",
)


def file_stamps(*paths: str | None) -> tuple[object, ...]:
    """A value that changes when any of these files is replaced."""
    stats = (os.stat(path) for path in paths if path)
    return paths, *((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats)


def with_shared_context(settings: dict[str, Any]) -> dict[str, Any]:
    """A urllib3 pool's settings, with one TLS context in place of its certificate files.

    urllib3 would make a context for each connection, and read the whole trust store into it.
    """
    if settings.get("ssl_context") is not None:
        return settings
    names = (*_LOADED, *_SHAPING)
    files = [settings.get(name) for name in ("ca_certs", "cert_file", "key_file")]
    try:
        stamps = file_stamps(*files, ssl.get_default_verify_paths().cafile)
        context = _context(
            (stamps, urllib3.util.SSLContext), **{name: settings.get(name) for name in names}
        )
    except (OSError, TypeError):  # urllib3 will meet the same trouble, and raise its own error.
        context = None
    if context is None:
        return settings
    return {k: v for k, v in settings.items() if k not in _LOADED} | {"ssl_context": context}


@functools.lru_cache(maxsize=32)
def _context(key: object, **settings: Any) -> ssl.SSLContext | None:
    context: Any = create_urllib3_context(
        settings["ssl_version"] and resolve_ssl_version(settings["ssl_version"]),
        resolve_cert_reqs(settings["cert_reqs"]),
        ssl_minimum_version=settings["ssl_minimum_version"],
        ssl_maximum_version=settings["ssl_maximum_version"],
    )
    if type(context).__module__ != "ssl":  # Those of pyOpenSSL and truststore cannot be shared.
        return None
    trusted = [settings[name] for name in ("ca_certs", "ca_cert_dir", "ca_cert_data")]
    if any(trusted):
        context.load_verify_locations(*trusted)
    else:
        context.load_default_certs()
    if settings["cert_file"]:
        password = settings["key_password"] or ""  # Or OpenSSL would ask on the terminal.
        context.load_cert_chain(settings["cert_file"], settings["key_file"], password)
    # urllib3 sets these for each connection, which frees memory that another thread may be reading.
    context.set_alpn_protocols(["http/1.1"])
    context.set_alpn_protocols = lambda protocols: None
    shared: ssl.SSLContext = context
    return shared
