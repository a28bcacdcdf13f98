"""What ends the command, and how an error is put in one line."""

import http.client

import urllib3
from kubernetes.client.exceptions import ApiException

from .._client.errors import classify
from .._protocol.faults import EventTooLarge, Fault, ProtocolError

# What the network or the server can cause. Anything else is a bug, and keeps its traceback.
REMOTE = (
    ApiException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    OSError,
    EventTooLarge,
    ProtocolError,
)


class Failure(Exception):
    """Its message is all that the user sees."""

    status = 1


class Misuse(Failure):
    status = 2


class OutputLost(Failure):
    """Standard output takes no more."""


def explain(error: Exception) -> str:
    """The server's own words, or else the first cause, without the layers wrapped around it."""
    fault = classify(error, ())
    if isinstance(fault, Fault) and fault.code:
        phrase = http.client.responses.get(fault.code, "")
        answer = f"{fault.code} {phrase}".strip()
        if fault.code == 401:
            return f"{answer}: the credentials are missing, wrong or expired"
        # An ERROR event has no body, only a reason.
        message = fault.message or getattr(error, "reason", None) or phrase
        return answer if message == phrase else f"{answer}: {message}"
    cause: BaseException = error
    while earlier := cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__):
        cause = earlier
    return getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
