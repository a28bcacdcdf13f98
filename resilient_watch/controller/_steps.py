"""What the controller's machines ask of a driver.

As with the watcher, a machine is a generator. It yields a `Request`, a `Wait` or an `Invoke`, and
gets back the result. A failure is raised inside it, at the `yield`. A `Wait` may end early.
"""

from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any

from .._protocol.steps import Step


class Request(Step):
    """Send JSON to the API server. The result is the parsed answer, or a `RequestError`.

    A PATCH is a JSON merge patch. `seconds` limits the whole exchange.
    """

    method: str
    path: str
    body: Any
    seconds: float


class Invoke(Step):
    """Call the user's `reconcile` or `cleanup`. The result is the seconds until again, or None."""

    name: str
    function: Callable[..., object]
    key: str
    obj: Any


def timestamp(epoch_seconds: float) -> str:
    return f"{datetime.fromtimestamp(epoch_seconds, timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"
