"""The errors that come from outside, and how one is put in one line."""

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
    """The server's own words, or else the first cause, without the layers wrapped around it."""
    fault = classify(error, ())
    if isinstance(fault, RequestError) and fault.code:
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
    if isinstance(cause, ssl.SSLError) and re.search("X509|PEM", str(cause)):
        return f"a certificate or key in the kubeconfig is damaged: {cause}"
    return getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
