"""What a state machine asks its driver to do.

A state machine is a generator. It yields a `Step`, and the driver carries it out and sends back
what happened. Anything else that it yields is output for the caller. A failure of the server or the
connection comes back as a `RequestError`, and any other exception comes back as it is.
"""

import math
import re
from collections.abc import Callable, Generator
from typing import Any, Literal, TypeVar

from msgspec import Struct

FOREVER = 1e8  # Seconds. Sockets and timers overflow not far beyond.

T = TypeVar("T")
Steps = Generator[Any, Any, T]

# "kinds" is the discovery document of the collection's group; "pod" is the owner of a log.
Target = Literal["list", "watch", "kinds", "log", "pod"]


class Step(Struct, gc=False):
    """Something for the driver to do."""


class Open(Step):
    """Drop any unfinished response and send a request. The reply is `Origin` or `RequestError`."""

    target: Target
    params: dict[str, Any]
    timeout: float
    reauthenticate: bool = False
    max_wait: float = math.inf  # For its turn among other streams. After that it is `Overdue`.


class Overdue(Exception):
    """The reply to an `Open` that was not sent, since it is no longer wanted."""


class Read(Step):
    """Read what has arrived. The reply is bytes, empty at a clean end, or a `RequestError`."""

    timeout: float


class Wait(Step):
    """Drop any unfinished response and sleep."""

    seconds: float


class Call(Step):
    """Call a function of the client's that may block, or whose result may have to be awaited.

    The reply is its result, or the exception that it raised.
    """

    function: Callable[[], Any]


class Dispatch(Step):
    """Start `step` on one of several connections. The reply is the next to finish: (index, reply).

    At first each connection counts as finished, with the reply None.
    """

    index: int
    step: Step | None


class YieldPoint(Step):
    """A point in a long computation at which the driver may stop, or let other tasks run."""


def group_url(collection: str) -> str:
    """Cut the URL or path of a collection down to that of its group and version.

    An empty namespace, which the server takes for all, leaves two slashes in a row.
    """
    return re.sub(r"(/namespaces/[^/]*)?/[^/]+$", "", collection)
