"""Errors of the network and the server, and their one-line descriptions."""

import http.client
import re
import ssl

import urllib3
from kubernetes.client.exceptions import ApiException
from kubernetes.config import ConfigException
from oauthlib.oauth2 import OAuth2Error  # type: ignore[import-untyped]

from .._client.errors import classify
from .._protocol.errors import EventTooLarge, ProtocolError, RequestError

# What the network, the server or a renewal of credentials can cause. Anything else is a bug.
REMOTE = (
    ApiException,
    urllib3.exceptions.HTTPError,
    http.client.HTTPException,
    OSError,
    ConfigException,
    OAuth2Error,
    EventTooLarge,
    ProtocolError,
)


def explain(error: Exception) -> str:
    """Return the server's message if there is one, or else that of the root cause."""
    failure = classify(error, ())
    if isinstance(failure, RequestError) and failure.code:
        phrase = http.client.responses.get(failure.code, "")
        answer = f"{failure.code} {phrase}".strip()
        if failure.code == 401:
            return f"{answer}: the credentials are missing, wrong or expired"
        # An ERROR event has no body, only a reason.
        message = failure.message or getattr(error, "reason", None) or phrase
        return answer if message == phrase else f"{answer}: {message}"
    cause: BaseException = error
    while earlier := cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__):
        cause = earlier
    if isinstance(cause, ssl.SSLError) and re.search("X509|PEM", str(cause)):
        return f"a certificate or key in the kubeconfig is damaged: {cause}"
    return getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
