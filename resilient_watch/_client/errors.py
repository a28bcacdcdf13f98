"""Tells the failures of a server or a network from the caller's own exceptions."""

import contextlib
import socket
import ssl
import traceback
from typing import Any

from .._json import loads
from .._protocol.errors import RequestError, causes_of, printable
from .._protocol.signals import from_signal_handler
from .credentials import Reason

NETWORK: tuple[type[Exception], ...] = (
    ConnectionError,
    TimeoutError,
    socket.gaierror,
    ssl.SSLError,
)


def classify(error: Exception, transport: tuple[type[Exception], ...]) -> Exception:
    """A `RequestError` for an `ApiException` or one of `transport`; any other error as it is."""
    if isinstance(interruption := from_signal_handler(error), Exception):
        return interruption
    answer: Any = next(filter(_is_api_exception, causes_of(error)), None)
    # Client 36 trips over the empty body of its own TLS error.
    tripped = isinstance(error, AttributeError) and answer and not answer.status
    if _is_api_exception(error) or tripped:
        status = None
        with contextlib.suppress(ValueError):
            body = answer.body or ""
            status = loads(body if isinstance(body, bytes) else str(body).encode())
        retry_after = (answer.headers or {}).get("Retry-After")
        code = answer.status if isinstance(answer.status, int) else 0
        failure = RequestError(answer, code, status, retry_after, untrusted=_untrusted(error))
        if isinstance(getattr(answer, "reason", None), Reason):  # So that the log has its advice.
            failure.message = str(answer.reason)
        return failure
    if isinstance(error, transport):
        return RequestError(error, untrusted=_untrusted(error))
    return error


def name_missing_resource(error: Any, query: str) -> None:
    """The server's 404 for a collection says neither which it is, nor what usually causes that."""
    if _is_api_exception(error) and error.status == 404:
        error.reason = Reason(error.reason or "Not Found")
        error.reason.advice = f"The server has no resource for {query}; is its CRD installed?"


def summary(error: BaseException) -> str:
    """One printable line, without the headers or the body of a response."""
    failure = classify(error, ()) if isinstance(error, Exception) else None
    if isinstance(failure, RequestError) and failure.code:
        return f"{type(error).__name__}: {failure.describe()}"
    return printable("".join(traceback.format_exception_only(error)).rstrip()[:400])


def _is_api_exception(error: BaseException) -> bool:
    # Each client package has its own, and a wrapper does not say which it uses.
    return any(cls.__name__ == "ApiException" for cls in type(error).__mro__)


def _untrusted(error: BaseException) -> bool:
    # urllib3 checks `assert_hostname` itself, and raises its own CertificateError.
    # With pyOpenSSL, only the message tells.
    return any(
        isinstance(cause, ssl.SSLCertVerificationError)
        or type(cause).__name__ == "CertificateError"
        or (isinstance(cause, ssl.SSLError) and "certificate verify failed" in str(cause))
        for cause in causes_of(error)
    )
