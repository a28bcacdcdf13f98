from contextlib import ExitStack

import pytest

from tests.fake_cluster.wire import Wire


@pytest.fixture
def wire(cluster, namespace):
    with ExitStack() as stack:
        yield Wire(cluster, namespace, stack)


@pytest.fixture
def fake_wire(fake):
    with ExitStack() as stack:
        yield Wire(fake, "default", stack)
