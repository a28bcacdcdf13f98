"""The fixtures `fake_cluster` and `local_cluster`.

pytest loads this in every project that has us installed, so the test kit is imported only on use.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .testing import FakeCluster, LocalCluster


@pytest.fixture
def fake_cluster() -> Iterator["FakeCluster"]:
    """A new, empty `resilient_watch.testing.FakeCluster`."""
    from .testing import FakeCluster

    with FakeCluster() as cluster:
        yield cluster


@pytest.fixture
def local_cluster() -> Iterator["LocalCluster"]:
    """A new, empty `resilient_watch.testing.LocalCluster`. It needs etcd and kube-apiserver."""
    from .testing import LocalCluster

    with LocalCluster() as cluster:
        yield cluster
