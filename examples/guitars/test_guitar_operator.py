from pathlib import Path

import pytest
import yaml
from guitar_operator import Shop, review
from kubernetes.client import CoreV1Api, CustomObjectsApi

from resilient_watch import Key, wait_for
from resilient_watch.testing import FakeCluster

MANIFESTS = [
    manifest
    for path in sorted((Path(__file__).parent / "manifests").glob("*.yaml"))
    for manifest in yaml.safe_load_all(path.read_text())
]


@pytest.fixture
def cluster():
    with FakeCluster(*MANIFESTS) as cluster:
        yield cluster


@pytest.fixture
def shop(cluster):
    shop = Shop(cluster.client(), "guitars")
    with shop.controller:
        yield shop


def guitar(strings=6):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Guitar",
        "metadata": {"name": "strat", "namespace": "guitars"},
        "spec": {"brand": "Fender", "strings": strings},
    }


def wait_for_guitar(cluster, until):
    guitars = CustomObjectsApi(cluster.client()).list_namespaced_custom_object
    address = "example.com", "v1", "guitars", "guitars"
    return wait_for(guitars, *address, name="strat", until=until, timeout=20)


def wait_for_review(cluster, text="A fine Fender with 6 strings."):
    return wait_for_guitar(cluster, lambda g: g and g.get("status", {}).get("review") == text)


def wait_for_setup(cluster, tuning="E A D G B E"):
    return wait_for(
        CoreV1Api(cluster.client()).list_namespaced_config_map,
        "guitars",
        name="strat-setup",
        until=lambda setup: setup and setup.data == {"tuning": tuning},
        timeout=20,
    )


def catalog(cluster):
    return cluster.get("ConfigMap", "guitars/guitar-catalog").get("data", {})


def test_an_odd_number_of_strings_gets_a_poor_review():
    assert review({"brand": "Fender", "strings": 5}) == "Nobody here can tune 5 strings."


def test_a_new_guitar_is_reviewed_listed_and_set_up(cluster, shop):
    uid = cluster.apply(guitar())["metadata"]["uid"]
    assert wait_for_review(cluster)["status"]["observedGeneration"] == 1
    assert catalog(cluster) == {"strat": "A fine Fender with 6 strings."}
    assert [owner.uid for owner in wait_for_setup(cluster).metadata.owner_references] == [uid]


def test_a_restrung_guitar_is_reviewed_and_set_up_again(cluster, shop):
    cluster.apply(guitar())
    wait_for_review(cluster)
    cluster.apply(guitar(strings=7))
    reviewed = wait_for_review(cluster, "A fine Fender with 7 strings.")
    assert reviewed["status"]["observedGeneration"] == 2
    wait_for_setup(cluster, "B E A D G B E")


def test_a_setup_deleted_during_an_outage_is_put_back(cluster, shop):
    cluster.apply(guitar())
    wait_for_review(cluster)
    first = wait_for_setup(cluster)
    with cluster.refuse():
        cluster.delete("ConfigMap", "guitars/strat-setup")
        cluster.expire()
    assert wait_for_setup(cluster).metadata.uid != first.metadata.uid


def test_a_config_map_of_someone_elses_is_left_alone(cluster):
    metadata = {"name": "strat-setup", "namespace": "guitars"}
    theirs = cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    stored = cluster.apply(guitar())
    shop = Shop(cluster.client(), "guitars")
    with shop.config_maps, pytest.raises(RuntimeError, match="is not this guitar's"):
        shop.reconcile(Key("guitars/strat"), stored)
    assert cluster.get("ConfigMap", "guitars/strat-setup") == theirs


def test_a_deleted_guitar_leaves_the_catalog_before_it_goes(cluster, shop):
    cluster.apply(guitar())
    wait_for_review(cluster)
    cluster.delete("Guitar", "guitars/strat")
    wait_for_guitar(cluster, lambda g: g is None)
    assert catalog(cluster) == {}


def test_a_guitar_can_be_deleted_when_the_catalog_is_gone(cluster, shop):
    cluster.apply(guitar())
    wait_for_review(cluster)
    cluster.delete("ConfigMap", "guitars/guitar-catalog")
    cluster.delete("Guitar", "guitars/strat")
    assert wait_for_guitar(cluster, lambda g: g is None) is None
