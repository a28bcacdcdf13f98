"""What the caller asked for, in the form that the machines read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tenacity import RetryCallState

from .frames import Parser

Backoff = Callable[[RetryCallState], float]
GiveUp = Callable[[RetryCallState], bool]
Transform = Callable[[dict[str, Any]], dict[str, Any]]
OnError = Callable[[Exception], object]


@dataclass(frozen=True, slots=True)
class Options:
    """The arguments of a watch's constructor, which hold for each of its streams."""

    dedup: bool = True
    metadata_only: bool = False
    transform: Transform | None = None
    backoff: Backoff | None = None
    give_up: GiveUp | None = None
    on_error: OnError | None = None

    def __post_init__(self) -> None:
        kinds = {
            "transform": "a function from a dict to a dict",
            "backoff": "a tenacity wait strategy, such as wait_fixed(1)",
            "give_up": "a tenacity stop strategy, such as stop_after_delay(60)",
            "on_error": "a function that takes an exception",
        }
        for name, kind in kinds.items():
            value = getattr(self, name)
            if value is not None and not callable(value):
                raise TypeError(f"{name} must be {kind}, not {value!r}")


@dataclass(frozen=True, slots=True)
class Plan:
    """One stream."""

    name: str  # For logs.
    api_error: Callable[[int, str], Exception]  # Makes the client's own exception.
    options: Options = field(default_factory=Options)
    version: str | None = None
    initial_events: bool | None = None
    bookmarks: bool = False
    page_size: int | None = 500
    selective: bool = False  # The query has a selector.
    lifetime: float | None = None
    silence: float = 30.0
    private: bool = False  # The driver can send requests that `func` has no arguments for.
    parse: Parser | None = None  # What every live object will be parsed with.
    informer: bool = False
    log: dict[str, Any] | None = None  # For a pod log, the caller's arguments that shape it.
