"""Kubernetes API servers for tests, which the real client talks to: a fake one and a real one."""

from ._fake import FakeCluster
from ._http import Request
from ._local import LocalCluster
from ._status import StatusError

__all__ = ["FakeCluster", "LocalCluster", "Request", "StatusError"]
