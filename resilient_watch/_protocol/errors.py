"""What can go wrong, and what each failure means."""

import re
from collections.abc import Iterator
from typing import Any

_TRANSIENT_4XX = (408, 409, 410, 425, 429)

# Servers before 1.34 give these two a plain 500, so only the message tells.
_FUTURE = re.compile(r"too large resource version|is a future revision", re.IGNORECASE)
_MALFORMED = re.compile(r"resourceVersion: Invalid value|invalid resource version", re.IGNORECASE)


class ProtocolError(Exception):
    """The server, or a proxy before it, sent something that the API does not allow."""


class EventTooLarge(Exception):
    """One event or log line was larger than the limit, which the message names."""


class RequestError(Exception):
    """A failed exchange. It never reaches the caller, who sees only `error`."""

    def __init__(
        self,
        error: Exception,
        code: int = 0,
        status: Any = None,
        retry_after: Any = None,
        *,
        untrusted: bool = False,
        timed_out: bool = False,
    ) -> None:
        """`code` is 0 if no server answered. `status` is the parsed body, of any shape."""
        self.error = error
        self.code = code
        self.timed_out = timed_out
        self.expected = False  # A timeout on a watch that a wrapper made longer than we asked.
        self.age = 0.0  # Seconds for which the driver knew of it before it could report it.
        self.token_expired = False  # A 410 for a later page of a list.
        self.message = str(dig(status, "message") or "")
        self.retry_after = _seconds(retry_after or dig(status, "details", "retryAfterSeconds"))
        causes = str(dig(status, "details", "causes"))
        self.future = "ResourceVersionTooLarge" in causes or bool(_FUTURE.search(self.message))
        client_error = 400 <= code < 500 and code not in _TRANSIENT_4XX
        malformed = code == 500 and bool(_MALFORMED.search(self.message))
        self.permanent = untrusted or client_error or malformed

    @classmethod
    def of_timeout(cls, seconds: float, kind: type[TimeoutError] = TimeoutError) -> "RequestError":
        return cls(kind(f"the API server sent nothing for {seconds:.1f} s"), timed_out=True)

    def describe(self) -> str:
        """One printable line, without the headers or the body of the response."""
        text = f"{self.code} {self.message}" if self.code else repr(self.error)
        return printable(text.strip()[:400])


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        wrapped = next((arg for arg in error.args if isinstance(arg, BaseException)), None)
        error = wrapped or error.__cause__ or error.__context__


def printable(text: str) -> str:
    """Escape whatever a terminal or a log reader would take for something other than text."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def dig(document: Any, *path: str) -> Any:
    """Follow `path` through nested dicts; None where it leads nowhere."""
    for name in path:
        document = document.get(name) if isinstance(document, dict) else None
    return document


def _seconds(value: Any) -> float | None:
    return float(value) if re.fullmatch(r"\d{1,6}(\.\d+)?", str(value)) else None
