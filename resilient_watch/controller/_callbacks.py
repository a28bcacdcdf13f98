"""The user's functions: what they must be, what they may return, and how a failure is logged."""

import inspect
import logging
import numbers
import traceback
from typing import Any

from .._client.errors import summary
from .._protocol.retry_policy import logger


def require_function(name: str, function: Any, *parameters: str) -> None:
    wanted = f"{name} must be a function of ({', '.join(parameters)})"
    if not callable(function):
        raise TypeError(f"{wanted}, not {type(function).__name__}")
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"{wanted} that is not async, since a controller calls it on a thread")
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
    if (seconds := float(result)) != seconds:
        raise ValueError(f"{name} must return None or seconds, not NaN")
    return max(seconds, 0.0)  # A deadline that has just passed gives a negative number.


def log_failure(error: BaseException, message: str, *args: object) -> None:
    """As `logger.exception`, but with no response body or control character in the traceback."""
    if logger.isEnabledFor(logging.ERROR):
        path, line, function, _ = logger.findCaller(stacklevel=2)
        info = type(error), error, error.__traceback__
        record = logger.makeRecord(
            logger.name, logging.ERROR, path, line, message, args, info, function
        )
        record.exc_text = _traceback(error)  # Formatters use this in place of their own.
        logger.handle(record)


def _traceback(error: BaseException, depth: int = 5) -> str:
    frames = "".join(traceback.format_tb(error.__traceback__))
    text = f"Traceback (most recent call last):\n{frames}{summary(error)}"
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return f"{_traceback(cause, depth - 1)}\nwhich led to:\n{text}" if cause and depth else text
