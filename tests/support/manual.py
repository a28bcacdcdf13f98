"""The programs in the manual, and a cluster for them to run against."""

import contextlib
import os
import re
import subprocess
from pathlib import Path

from resilient_watch.testing import FakeCluster
from tests.support.kubelet import Kubelet

ROOT = Path(__file__).resolve().parents[2]
README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def program(page):
    """A page's Python blocks are one program, and its `output` blocks are what that prints."""
    return "\n".join(blocks(page, "python"))


def _pod(name, node, phase, **labels):
    spec = {"nodeName": node, "containers": [{"name": "app", "image": "app"}]}
    metadata = {"name": name, "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec,
        "status": {"phase": phase},
    }


@contextlib.contextmanager
def environment():
    """Variables that point `load_kube_config()` at a cluster with three pods."""
    pods = [
        _pod("db-0", "node-1", "Pending", tier="db"),
        _pod("web-0", "node-1", "Running", tier="web"),
        _pod("web-1", "node-2", "Running", tier="web", canary="yes"),
    ]
    with FakeCluster(*pods) as cluster:
        yield _variables(cluster)


@contextlib.contextmanager
def log_environment(cluster):
    """The same for a real `cluster`, with a finished pod whose log is cut once on its way."""
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "batch"}})
    with Kubelet(cluster) as node:
        pod = node.run("batch", "migrate")
        pod["app"].write(
            "Connecting\nApplying 0041_add_invoices\nApplying 0042_index_orders\nDone\n"
        )
        pod["app"].exit()
        node.cuts.append(100)
        yield _variables(cluster)
        pod.delete()


def _variables(cluster):
    return {**os.environ, "KUBECONFIG": cluster.kubeconfig(), "PYTHONUNBUFFERED": "1"}


def check_readme_example(python, cwd=None):
    """It never ends, so its first lines must do."""
    command = [python, "-c", program(README)]
    with (
        environment() as env,
        subprocess.Popen(command, env=env, cwd=cwd, stdout=subprocess.PIPE, text=True) as process,
    ):
        lines = [process.stdout.readline() for _ in range(3)]
        process.kill()
    assert lines == ["ADDED db-0\n", "ADDED web-0\n", "ADDED web-1\n"]
