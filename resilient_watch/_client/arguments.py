"""Reads the arguments of `stream()`: those that the machine decides become its config."""

import dataclasses
import functools
import math
from typing import Any

from .._protocol.config import Config
from .._protocol.steps import FOREVER
from . import packages
from .query import Query

_DEFAULT_SILENCE, _LEAST_SILENCE = 30.0, 2.0
_OVERRIDDEN = (
    "watch follow _preload_content _continue resource_version_match pretty async_req "
    "_return_http_data_only"
)


def read_query(
    func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: Config, asynchronous: bool
) -> Query:
    """The arguments that we act on go into `query.config`. The rest go with every request."""
    query = Query(func, args, kwargs, asynchronous=asynchronous)
    take = query.kwargs.pop
    for name in _OVERRIDDEN.split():
        take(name, None)
    request_timeout = take("_request_timeout", None)
    connect_timeout, idle_timeout = _request_timeouts(request_timeout)
    initial_events = take("send_initial_events", None)
    version = take("resource_version", None)
    if isinstance(version, bool) or not isinstance(version, str | int | None):
        raise TypeError(f"resource_version must be a string or an integer, not {version!r}")
    limit = _number("limit", take("limit", None))
    query.config = dataclasses.replace(
        options,
        version=None if initial_events or version in (None, "", 0, "0") else str(version),
        initial_events=initial_events,
        bookmarks=bool(take("allow_watch_bookmarks", False)),
        deserialize=bool(take("deserialize", True)),
        page_size=500 if limit is None else int(limit),
        lifetime=_number("timeout_seconds", take("timeout_seconds", None)) or None,
        idle_timeout=idle_timeout,
        connect_timeout=connect_timeout,
        long_watches=request_timeout is None,
        log=_log_arguments(query) if query.is_log else None,
        name=query.name,
        api_error=functools.partial(packages.api_error, query.package),
        selective=any(name.endswith("_selector") and v for name, v in query.arguments().items()),
        private=query.private,
    )
    return query


def _log_arguments(query: Query) -> dict[str, Any]:
    take = query.kwargs.pop
    log = {name: take(name, None) for name in ("timestamps", "previous")}
    log["container"] = query.arguments().get("container")
    for name, least in (("tail_lines", 0), ("since_seconds", 1), ("limit_bytes", 1)):
        if (value := _number(name, take(name, None), least)) is not None:
            log[name] = int(value)
    return log


def _request_timeouts(value: Any) -> tuple[float, float]:
    """The time to connect, and the longest silence."""
    if hasattr(value, "sock_read"):  # aiohttp's ClientTimeout
        value = (value.sock_connect or value.connect, value.sock_read or value.total)
    if not isinstance(value, tuple | list):
        value = (None, value)
    if len(value) != 2:
        raise ValueError(f"_request_timeout must be a number or a pair, not {value!r}")
    connect, read = (_number("_request_timeout", part) for part in value)
    silence = max(read or _DEFAULT_SILENCE, _LEAST_SILENCE)
    return connect or silence, silence


def _number(name: str, value: Any, least: int = 0) -> float | None:
    if value is None:
        return None
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not number >= least:
        raise ValueError(f"{name} must be a number, {least} or more, not {value!r}")
    return min(number, FOREVER)
