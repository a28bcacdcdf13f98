import pytest
from kubernetes import client

from tests.support.observers import DRIVERS
from tests.support.scripted import ScriptedServer
from tests.support.virtual_time import SkippingClock


@pytest.fixture
def server():
    """A scripted server that holds the ConfigMaps a, b and c."""
    with ScriptedServer() as server:
        for name in "abc":
            server.model.put(name)
        yield server


@pytest.fixture
def virtual_waits(server, monkeypatch):
    """Backoffs pass at once, and still show in the times of `server.requests`."""
    server.clock = SkippingClock(monkeypatch)


@pytest.fixture
def scripted_list(server):
    api = client.ApiClient(server.configure(client.Configuration()))
    return client.CoreV1Api(api).list_namespaced_config_map


@pytest.fixture(params=DRIVERS)
def driver(request):
    return request.param
