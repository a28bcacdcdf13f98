"""The error that stands for a `Status` failure."""

from http.client import responses
from typing import Any

Json = dict[str, Any]

_REASONS = {410: "Expired", 422: "Invalid", 500: "InternalError", 504: "Timeout"}


class StatusError(Exception):
    """A request that the cluster refused, with its HTTP `code` and the API's `reason`.

    try:
        cluster.delete("Pod", "default/absent")
    except StatusError as error:
        assert (error.code, error.reason) == (404, "NotFound")
    """

    def __init__(
        self, code: int, message: str, reason: str | None = None, details: Json | None = None
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.reason = reason or _REASONS.get(code) or responses.get(code, "").replace(" ", "")
        self.details = details or {}

    def __str__(self) -> str:
        return f"{self.code} {self.reason}: {self.message}"

    @property
    def body(self) -> Json:
        """The `Status` object that carries this error on the wire."""
        return {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            "reason": self.reason,
            **({"details": self.details} if self.details else {}),
            "code": self.code,
        }


def not_modelled(what: str, instead: str = "test this against a real API server") -> StatusError:
    """A 400, because no client retries that or takes it for "not found"."""
    return StatusError(400, f"FakeCluster does not model {what}: {instead}")
