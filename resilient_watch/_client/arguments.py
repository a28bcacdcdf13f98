"""Reads the arguments of `stream()`: those that the machine decides become its plan."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from .._protocol.plan import Options, Plan
from . import packages
from .source import Source

_DEFAULT_SILENCE, _LEAST_SILENCE = 30.0, 2.0
_LONGEST = 1e8  # Seconds. Sockets and timers overflow not far beyond.
_OVERRIDDEN = (
    "watch follow _preload_content _continue resource_version_match pretty async_req "
    "_return_http_data_only"
)


@dataclass(frozen=True, slots=True)
class Query:
    source: Source
    plan: Plan
    deserialize: bool
    connect_timeout: float


def read_query(source: Source, options: Options) -> Query:
    """Take the machine's arguments out of `source.kwargs`. The rest go with every request."""
    take = source.kwargs.pop
    for name in _OVERRIDDEN.split():
        take(name, None)
    connect, silence = _request_timeouts(take("_request_timeout", None))
    initial_events = take("send_initial_events", None)
    version = take("resource_version", None)
    if isinstance(version, bool) or not isinstance(version, str | int | None):
        raise TypeError(f"resource_version must be a string or an integer, not {version!r}")
    limit = _number("limit", take("limit", None))
    lifetime = _number("timeout_seconds", take("timeout_seconds", None))
    deserialize = take("deserialize", True)
    plan = Plan(
        name=source.name,
        api_error=functools.partial(packages.api_error, source.package),
        options=options,
        version=None if initial_events or version in (None, "", 0, "0") else str(version),
        initial_events=initial_events,
        bookmarks=bool(take("allow_watch_bookmarks", False)),
        page_size=500 if limit is None else int(limit),
        selective=any(name.endswith("_selector") and v for name, v in source.arguments().items()),
        lifetime=lifetime or None,
        silence=silence,
        private=source.private,
        log=_log_arguments(source) if source.is_log else None,
    )
    return Query(source, plan, bool(deserialize), connect)


def _log_arguments(source: Source) -> dict[str, Any]:
    take = source.kwargs.pop
    log = {name: take(name, None) for name in ("timestamps", "previous")}
    log["container"] = source.arguments().get("container")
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
    return min(number, _LONGEST)
