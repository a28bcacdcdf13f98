import pytest

from tests.checkpoint.program import Program
from tests.support.observers import ASYNC_PACKAGES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "watch.db"


@pytest.fixture(params=[None, ASYNC_PACKAGES[-1]], ids=["blocking", "asyncio"])
def package(request):
    return request.param


@pytest.fixture
def program(real, namespace, path, package):
    """On the real server, in each driver."""
    return Program(real, namespace, path, package)


@pytest.fixture
def on_fake(fake, path):
    """For lost history, which costs the real server a restart."""
    return Program(fake, "default", path)
