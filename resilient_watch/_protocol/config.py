"""What the caller asked for, in the form that the state machines read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tenacity import RetryCallState

from .._cache.compression import Compressor, Entry
from .frames import Parser

Backoff = Callable[[RetryCallState], float]
GiveUp = Callable[[RetryCallState], bool]
Transform = Callable[[dict[str, Any]], dict[str, Any]]
OnError = Callable[[Exception], object]


@dataclass(frozen=True, slots=True)
class Config:
    # The options of a watch's constructor, which hold for each of its streams.
    dedup: bool = True
    metadata_only: bool = False
    transform: Transform | None = None
    backoff: Backoff | None = None
    give_up: GiveUp | None = None
    on_error: OnError | None = None
    checkpoint: str | None = None

    # The arguments of one stream.
    version: str | None = None
    initial_events: bool | None = None
    bookmarks: bool = False
    deserialize: bool = True
    page_size: int | None = 500
    lifetime: float | None = None  # The caller's `timeout_seconds`.
    idle_timeout: float = 30.0  # The longest silence before a connection is replaced.
    connect_timeout: float = 30.0
    long_watches: bool = False  # A kind with no bookmarks may be watched for minutes on end.
    log: dict[str, Any] | None = None  # For a pod log, the caller's arguments that shape it.

    # What follows from the list function.
    name: str = ""  # For log messages.
    api_error: Callable[[int, str], Exception] = Exception  # Makes the client's own exception.
    selective: bool = False  # The query has a selector.
    private: bool = False  # The driver can send requests that the function has no arguments for.

    # What the consumer needs.
    parse: Parser | None = None  # What every live object will be parsed with.
    validate: Callable[[Entry], object] | None = None  # Raises for an object that is of no use.
    # Gets the error when an outage begins and each minute while it lasts, and None when it ends.
    on_outage: Callable[[Exception | None], object] = lambda error: None
    # Gets the objects that a checkpoint held, before any change to them.
    on_restored: Callable[[dict[str, Entry]], object] = lambda objects: None
    skip_bad_objects: bool = False  # Such an object is a change with `error`, and ends nothing.
    compressor: Compressor | None = None  # One to share with other watches.
    keep_labels: bool = False  # Entries carry their labels.
    retry_forever: bool = False  # Once synced, every error is retried.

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
