"""Finds the real server's programs, for the tests and for those of the examples."""

import os

import pytest

from tests.support.assets import find_assets

NO_SERVER = "no kube-apiserver: set KUBEBUILDER_ASSETS or install micromamba"


@pytest.fixture(scope="session")
def assets():
    """The folder of etcd and kube-apiserver, where a `LocalCluster` then finds them too."""
    if (folder := find_assets()) is None:
        if os.environ.get("RESILIENT_WATCH_REQUIRE_SERVER") == "1":
            pytest.fail(NO_SERVER, pytrace=False)
        pytest.skip(NO_SERVER)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBEBUILDER_ASSETS", str(folder))
        # Many servers share few cores, and with these each starts on a third less CPU.
        patch.setenv("GOMAXPROCS", "1")
        patch.setenv("GOGC", "400")
        yield folder


@pytest.fixture
def local_cluster(assets, local_cluster):
    """The package's own fixture, once its programs are installed."""
    return local_cluster


def pytest_terminal_summary(terminalreporter):
    skipped = [r for r in terminalreporter.stats.get("skipped", []) if NO_SERVER in str(r.longrepr)]
    if skipped:
        terminalreporter.write_line(
            f"This run used FakeCluster alone and skipped {len(skipped)} tests ({NO_SERVER}).",
            yellow=True,
        )
