import pytest
from kubernetes import client

from tests.support.objects import config_map


@pytest.fixture
def put(cluster, namespace):
    return lambda name, value="1", **labels: cluster.apply(
        config_map(name, value, namespace, labels)
    )


@pytest.fixture
def maps(cluster, namespace):
    """The function and the argument that list the test's ConfigMaps."""
    return client.CoreV1Api(cluster.client()).list_namespaced_config_map, namespace
