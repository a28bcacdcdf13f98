"""Child processes that cannot outlive a test run."""

from resilient_watch.testing._processes import Processes

__all__ = ["Processes"]
