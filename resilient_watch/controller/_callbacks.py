"""The user's functions: what they must be, what they may return, and how a failure is logged."""

import inspect
import logging
import math
import numbers
import traceback
from typing import Any

from .._client.errors import classify
from .._protocol.errors import RequestError, printable
from .._protocol.retry_policy import logger

_MAX_DEPTH = 8  # Of causes and groups inside each other.


class PermanentError(Exception):
    """Raise it from `reconcile` when no retry could help. The key waits for its next change.

    >>> raise PermanentError("spec.strings must be 4 or 6")
    """


def require_function(
    name: str, function: Any, *parameters: str, coroutine: bool | None = False
) -> None:
    """`coroutine` says whether it must be a coroutine function. If None, it may be either."""
    wanted = f"{name} must be a function of ({', '.join(parameters)})"
    if not callable(function):
        raise TypeError(f"{wanted}, not {type(function).__name__}")
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    # A plain wrapper of a coroutine function passes as either, since it may run the coroutine.
    if coroutine and not (is_async or inspect.iscoroutinefunction(inspect.unwrap(function))):
        raise TypeError(f"{wanted} that is async, or else use resilient_watch.Controller")
    if coroutine is False and is_async:
        raise TypeError(
            f"{wanted} that is not async; only resilient_watch.aio.Controller awaits anything, "
            "and only reconcile and cleanup"
        )
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Some built-in functions have none.
        return
    try:
        signature.bind(*parameters)
    except TypeError as error:
        raise TypeError(f"{wanted}: {error}") from None


def seconds_until_again(name: str, result: object) -> float | None:
    if result is None:
        return None
    if isinstance(result, bool) or not isinstance(result, numbers.Real):
        raise TypeError(f"{name} must return None or seconds, not {type(result).__name__}")
    if math.isnan(seconds := float(result)):
        raise ValueError(f"{name} must return None or seconds, not NaN")
    return max(seconds, 0.0)  # A deadline that has just passed gives a negative number.


def is_conflict(error: BaseException) -> bool:
    """Whether it is a 409, or a group of nothing else."""
    if members := _members(error):
        return all(map(is_conflict, members))
    failure = _as_api_error(error)
    return failure is not None and failure.code == 409


def describe(error: BaseException) -> str:
    """The whole message on one printable line, without the headers or the body of a response."""
    if failure := _as_api_error(error):
        message = failure.message or getattr(error, "reason", None) or ""
        return printable(f"{type(error).__name__}: {failure.code} {message}".rstrip())
    return printable("".join(traceback.format_exception_only(error)).rstrip())


def log_failure(error: BaseException, message: str, *args: object) -> None:
    """As `logger.exception`, but with no response body or control character in the traceback."""
    if logger.isEnabledFor(logging.ERROR):
        path, line, function, _ = logger.findCaller(stacklevel=2)
        info = type(error), error, error.__traceback__
        record = logger.makeRecord(
            logger.name, logging.ERROR, path, line, message, args, info, function
        )
        record.exc_text = _traceback(error, _MAX_DEPTH)  # Formatters use this, not their own.
        logger.handle(record)


def _traceback(error: BaseException, depth: int) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    text = f"Traceback (most recent call last):\n{frames}{describe(error)}"
    if not depth:
        return text
    members = _members(error)
    for number, member in enumerate(members, 1):
        inner = _traceback(member, depth - 1).replace("\n", "\n  | ")
        text += f"\n  +- {number} of {len(members)}\n  | {inner}"
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return f"{_traceback(cause, depth - 1)}\nwhich led to:\n{text}" if cause else text


def _members(error: BaseException) -> tuple[BaseException, ...]:
    """By name, since Python 3.10 has exception groups only from a backport."""
    grouped = any(cls.__name__ == "BaseExceptionGroup" for cls in type(error).__mro__)
    return getattr(error, "exceptions", ()) if grouped else ()


def _as_api_error(error: BaseException) -> RequestError | None:
    failure = classify(error, ()) if isinstance(error, Exception) else None
    return failure if isinstance(failure, RequestError) and failure.code else None
