"""A small Kubernetes API server for tests, which the real client talks to."""

from ._cluster import FakeCluster
from ._http import Request
from ._status import StatusError

__all__ = ["FakeCluster", "Request", "StatusError"]
