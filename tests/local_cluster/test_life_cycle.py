"""Finding the programs, and leaving none of them running."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from resilient_watch.testing import LocalCluster, StatusError
from tests.support.waiting import eventually


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}")
    path.chmod(0o700)


@pytest.fixture
def nothing_installed(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path / "assets"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))


def test_a_missing_program_is_named_with_the_way_to_get_it(nothing_installed, tmp_path):
    for folder, name in [
        ("assets", "etcd"),
        ("bin", "kube-apiserver"),
        ("assets", "kube-controller-manager"),
    ]:
        with pytest.raises(FileNotFoundError, match=f"needs {name},.*micromamba create"):
            LocalCluster(garbage_collector=True).__enter__()
        program(tmp_path / folder / name, "echo 'no space left'; exit 1")
    with pytest.raises(RuntimeError, match=r"etcd did not start. Its log ends:\nno space left"):
        LocalCluster(garbage_collector=True).__enter__()


def test_a_cluster_that_has_not_started_says_so():
    for call in (LocalCluster().restart, LocalCluster().client, lambda: LocalCluster().list("Pod")):
        with pytest.raises(RuntimeError, match="with"):
            call()


def test_no_server_or_file_outlives_a_kill_even_if_a_forked_child_does(assets):
    source = """
import os, sys, threading
from resilient_watch.testing import LocalCluster

cluster = LocalCluster()
starter = threading.Thread(target=cluster.__enter__)
starter.start()
starter.join()  # The servers must outlive the thread that started them.
if not os.fork():
    sys.exit(cluster.__exit__())  # And a child that leaves the block.
os.wait()
cluster.list("Namespace")
if child := os.fork():
    print(child, cluster.kubeconfig(), flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as owner:
        child, kubeconfig = owner.stdout.readline().split()
        started = psutil.Process(owner.pid).children(recursive=True)
        assert {"etcd", "kube-apiserver"} <= {each.name() for each in started}
        owner.send_signal(signal.SIGKILL)
        eventually(lambda: [each.pid for each in started if not is_gone(each)] == [int(child)])
        assert not Path(kubeconfig).parent.exists()


def test_a_manifest_that_is_refused_leaves_nothing_running(assets):
    before = set(psutil.Process().children())
    with pytest.raises(StatusError, match="422"):
        LocalCluster({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}).__enter__()
    assert set(psutil.Process().children()) <= before


def test_the_fixtures_need_no_import_are_fresh_and_never_skip(nothing_installed, tmp_path):
    (tmp_path / "test_it.py").write_text("""
import sys, pytest

def test_the_plugin_loads_no_client():
    assert "kubernetes" not in sys.modules

@pytest.mark.parametrize("lap", [1, 2])
def test_fake(fake_cluster, lap):
    assert fake_cluster.list("ConfigMap") == []
    fake_cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}})

def test_local(local_cluster):
    pass
""")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "resilient_watch._pytest_plugin"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "3 passed, 1 error" in result.stdout and "LocalCluster needs etcd" in result.stdout
