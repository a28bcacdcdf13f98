"""The example as it ships: its manifests on a real server, and its process under its own role."""

import contextlib
import re
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml

from tests.support.apiserver import RealCluster, find_assets
from tests.support.processes import Processes
from tests.support.waiting import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "guitars"
KEY, SETUP, CATALOG = "guitars/stratocaster", "guitars/stratocaster-setup", "guitars/guitar-catalog"


@pytest.fixture
def server(request):
    """A server of its own, since the manifests have fixed names."""
    if (assets := find_assets()) is None:
        request.getfixturevalue("real")  # It skips or fails, as the run is set up to.
    with RealCluster(assets) as server:
        for path in sorted((EXAMPLE / "manifests").glob("*.yaml")):
            for manifest in yaml.safe_load_all(path.read_text()):
                server.apply(manifest)
        yield server


@pytest.fixture
def operator(server):
    """The process, and its log."""
    pod = server.get("Deployment", "guitars/guitar-operator")["spec"]["template"]["spec"]
    path = f"/api/v1/namespaces/guitars/serviceaccounts/{pod['serviceAccountName']}/token"
    token = server.request("POST", path, {"spec": {}})["status"]["token"]
    right = {"group": "example.com", "resource": "guitars", "verb": "list", "namespace": "guitars"}
    reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = {"spec": {"resourceAttributes": right}}
    eventually(lambda: server.request("POST", reviews, review, token=token)["status"]["allowed"])
    settings = "NAMESPACE=guitars", "POD_IP=127.0.0.1", "PROBE_PORT=0"
    command = ["env", f"KUBECONFIG={server.kubeconfig(token)}", *settings, sys.executable]
    with contextlib.closing(Processes()) as processes:
        processes.start("operator", [*command, EXAMPLE / "guitar_operator.py"], lambda: True)
        yield processes.running["operator"], processes.directory / "operator.log"


def test_the_operator_does_all_its_work_under_its_own_role(server, operator):
    process, log = operator

    def review():
        return server.get("Guitar", KEY).get("status", {}).get("review")

    def tuning():
        return (server.get("ConfigMap", SETUP) or {}).get("data", {}).get("tuning")

    guitar = yaml.safe_load((EXAMPLE / "stratocaster.yaml").read_text())
    server.apply(guitar)
    assert eventually(review, 60) == "A fine Fender with 6 strings."
    assert server.get("ConfigMap", CATALOG)["data"] == {"stratocaster": review()}

    server.delete("ConfigMap", SETUP)
    assert eventually(tuning) == "E A D G B E"

    server.apply(server.get("Guitar", KEY) | {"spec": {"brand": "Fender", "strings": 4}})
    eventually(lambda: tuning() == "E A D G" and "4 strings" in review())

    eventually(lambda: len(server.list("Event", "guitars")) == 2)

    port = re.search(r"probes on port (\d+)", log.read_text())[1]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for probe in "livez", "readyz":
        with direct.open(f"http://127.0.0.1:{port}/{probe}", timeout=20) as response:
            assert response.status == 200

    server.delete("Guitar", KEY)
    eventually(lambda: server.get("Guitar", KEY) is None)
    assert "data" not in server.get("ConfigMap", CATALOG)

    process.terminate()
    assert process.wait(20) == 0
    assert not server.get("Lease", "guitars/guitar-operator")["spec"].get("holderIdentity")
    assert "forbidden" not in log.read_text()
