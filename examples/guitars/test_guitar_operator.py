from pathlib import Path

import pytest
import yaml
from guitar_operator import review, shop

GUITAR, SETUP, CATALOG = "guitars/strat", "guitars/strat-setup", "guitars/guitar-catalog"


@pytest.fixture
def cluster(local_cluster):
    for path in sorted((Path(__file__).parent / "manifests").glob("*.yaml")):
        for manifest in yaml.safe_load_all(path.read_text()):
            local_cluster.apply(manifest)
    return local_cluster


@pytest.fixture
def operator(cluster):
    with shop(cluster.client(), "guitars") as controller:
        yield controller


def guitar(strings=6):
    return {
        "apiVersion": "example.com/v1",
        "kind": "Guitar",
        "metadata": {"name": "strat", "namespace": "guitars"},
        "spec": {"brand": "Fender", "strings": strings},
    }


def test_an_odd_number_of_strings_gets_a_poor_review():
    assert review({"brand": "Fender", "strings": 5}) == "Nobody here can tune 5 strings."


def test_a_guitar_is_reviewed_listed_and_set_up_until_it_is_deleted(cluster, operator):
    uid = cluster.apply(guitar())["metadata"]["uid"]
    assert operator.wait_idle(30)
    status = {"review": "A fine Fender with 6 strings.", "observedGeneration": 1}
    assert cluster.get("Guitar", GUITAR)["status"] == status
    assert cluster.get("ConfigMap", CATALOG)["data"] == {"strat": status["review"]}
    first = cluster.get("ConfigMap", SETUP)
    assert first["data"] == {"tuning": "E A D G B E"}
    assert [owner["uid"] for owner in first["metadata"]["ownerReferences"]] == [uid]

    cluster.apply(guitar(strings=7))
    assert operator.wait_idle(30)
    status = {"review": "A fine Fender with 7 strings.", "observedGeneration": 2}
    assert cluster.get("Guitar", GUITAR)["status"] == status
    assert cluster.get("ConfigMap", SETUP)["data"] == {"tuning": "B E A D G B E"}

    with cluster.refuse():  # A setup that is deleted during an outage is put back.
        cluster.delete("ConfigMap", SETUP)
        cluster.expire()
    assert operator.wait_idle(60)
    assert cluster.get("ConfigMap", SETUP)["metadata"]["uid"] != first["metadata"]["uid"]

    cluster.delete("Guitar", GUITAR)
    assert operator.wait_idle(30)
    assert cluster.get("Guitar", GUITAR) is None
    assert "data" not in cluster.get("ConfigMap", CATALOG)


def test_anothers_config_map_is_left_alone_and_no_catalog_holds_a_deletion(
    cluster, operator, caplog
):
    metadata = {"name": "strat-setup", "namespace": "guitars"}
    theirs = cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    assert operator.wait_idle(30)
    cluster.apply(guitar())
    assert operator.wait_idle(30)
    assert "is not this guitar's" in caplog.text
    assert cluster.get("ConfigMap", SETUP) == theirs

    cluster.delete("ConfigMap", CATALOG)
    cluster.delete("Guitar", GUITAR)
    assert operator.wait_idle(30)
    assert cluster.get("Guitar", GUITAR) is None
