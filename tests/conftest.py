import gc
import secrets
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.apiserver import RealCluster

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=100,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

# A shell's background job ignores SIGINT, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def real(assets):
    """A real API server, shared by all the tests of this process."""
    with RealCluster(assets) as cluster:
        yield cluster


@pytest.fixture
def fake(fake_cluster):
    return fake_cluster


@pytest.fixture(params=["fake", "real"])
def cluster(request):
    """Each of the two servers in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def namespace(request):
    """The name of a new namespace, on every server that the test uses."""
    name = f"test-{secrets.token_hex(4)}"
    manifest = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
    for fixture in {"real", "fake", "cluster"}.intersection(request.fixturenames):
        request.getfixturevalue(fixture).apply(manifest)
    return name


@pytest.fixture(autouse=True)
def _server_is_left_running(request):
    """Keep a test that fails while the shared server is down from failing all that follow."""
    used = [request.getfixturevalue(n) for n in ("real", "cluster") if n in request.fixturenames]
    yield
    for server in used:
        if isinstance(server, RealCluster):
            server.start_server()


def pytest_collection_finish():
    """A full collection would walk every client's models, which stalls a timed test."""
    gc.collect()
    gc.freeze()
