"""Renews credentials after a 401, once for all the streams that share them."""

import copy
import dataclasses
import functools
import math
import os
import threading
import time
import weakref
from typing import Any

from .._protocol.errors import causes_of
from . import compat

_ADVICE = (
    "This client has no way to renew its credentials. If they have expired, call "
    "load_kube_config(client_configuration=api_client.configuration) again, or set "
    "refresh_api_key_hook on that configuration"
)


@dataclasses.dataclass
class _Login:
    lock: threading.RLock = dataclasses.field(default_factory=threading.RLock)
    renewed_at: float = -math.inf


# By loader, since each copy of a configuration has the same one.
_logins: "weakref.WeakKeyDictionary[Any, _Login]" = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # A child would wait for ever on a lock of its parent's.
    os.register_at_fork(after_in_child=_logins.clear)


def renew(configuration: Any, refused_at: float) -> None:
    """Fetch new credentials, unless that was done since the refused request began."""
    if found := compat.credential_loader(configuration):
        loader, reload = found
        login = _logins.setdefault(loader, _Login())
        with login.lock:
            if login.renewed_at < refused_at:
                reload()
                login.renewed_at = time.monotonic()


def one_login_at_a_time(configuration: Any) -> Any:
    """The configuration for one request. When a token expires, only the first request logs in."""
    found = compat.credential_loader(configuration)
    if found is None:
        return configuration
    login, guarded = _logins.setdefault(found[0], _Login()), copy.copy(configuration)
    guarded.auth_settings = functools.partial(_auth_settings, configuration, login)
    return guarded


def _auth_settings(configuration: Any, login: _Login) -> Any:
    with login.lock:
        return configuration.auth_settings()


class Reason(str):
    """Prints with the advice, but still equals the reason that programs compare with."""

    advice = _ADVICE

    def __str__(self) -> str:
        return f"{super().__str__()}. {self.advice}"


def advise(error: BaseException, configuration: Any) -> None:
    """If this is a 401 that no retry can cure, make it say what would."""
    if not getattr(configuration, "refresh_api_key_hook", None):
        cause: Any
        for cause in causes_of(error):
            if getattr(cause, "status", None) == 401 and type(getattr(cause, "reason", 0)) is str:
                cause.reason = Reason(cause.reason)
