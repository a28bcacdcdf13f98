"""`python -m tests.install`: installs the last commit as users would, outside the checkout."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import manual

REAL_TYPES = """
from collections.abc import Generator
from functools import partial
from typing import Any

import msgspec
from kubernetes.client import CoreV1Api, CustomObjectsApi, V1Pod
from typing_extensions import assert_type

from resilient_watch import Informer, Key, ResilientWatch, Status

class Slim(msgspec.Struct): ...

def check(v1: CoreV1Api, custom: CustomObjectsApi) -> None:
    pods = Informer(v1.list_namespaced_pod, "default")
    assert_type(pods.store["default/a"], V1Pod)
    assert_type(list(pods.store), list[Key])
    assert_type(Informer(v1.list_node, return_type=Slim).store.select(), list[Slim])
    assert_type(Informer(v1.list_node, deserialize=False).store["a"], dict[str, Any])
    assert_type(ResilientWatch().status, Status)
    assert_type(ResilientWatch().stream(v1.list_node), Generator[dict[str, Any], None, None])
    Informer(custom.list_cluster_custom_object, "example.com", "v1", "things")
    Informer(partial(custom.list_cluster_custom_object, "example.com", "v1", "things"))
"""


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


def environment(folder, *requirements):
    run(sys.executable, "-m", "venv", folder, cwd=folder.parent)
    python = folder / "bin" / "python"
    run(python, "-m", "pip", "install", "-q", *requirements, cwd=folder)
    return python


def check_fixtures(python, folder):
    folder.mkdir()
    run(python, "-m", "pip", "install", "-q", "pytest", cwd=folder)
    test = "def test(fake_cluster): assert fake_cluster.list('Namespace')"
    (folder / "test_it.py").write_text(test)
    run(python, "-m", "pytest", "-q", cwd=folder)


def check_types(python, clone, folder):
    folder.mkdir()
    tools = "mypy", "kubernetes_asyncio", "prometheus_client"
    run(python, "-m", "pip", "install", "-q", *tools, cwd=folder)
    (folder / "real_types.py").write_text(REAL_TYPES)
    for example in (clone / "examples").rglob("*.py"):
        if not example.name.startswith(("test_", "conftest")):
            shutil.copy(example, folder)
    run(python, "-m", "mypy", "--strict", ".", cwd=folder)
    for page in filter(manual.program, [manual.README, *manual.PAGES]):
        (folder / f"page_{page.stem}.py").write_text(manual.program(page))
    # The pages call the client's own load_kube_config, which has no annotations.
    lenient = "--untyped-calls-exclude=kubernetes.config"
    run(python, "-m", "mypy", "--strict", lenient, *folder.glob("page_*.py"), cwd=folder)


def main(scratch):
    clone = scratch / "clone"
    run("git", "clone", "-q", manual.ROOT, clone, cwd=scratch)
    builder = environment(scratch / "builder", "build")
    run(builder, "-m", "build", "-q", "-o", scratch, clone, cwd=scratch)
    (wheel,), (sdist,) = scratch.glob("*.whl"), scratch.glob("*.tar.gz")
    for name, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{clone.as_uri()}"}.items():
        python = environment(scratch / name, source)
        run(python.with_name("resilient-watch"), "--demo", cwd=scratch)
        manual.check_readme_example(python, cwd=scratch)
        print(f"From {name}: the demo and the README's example run.", flush=True)
    check_fixtures(python, scratch / "fixtures")
    check_types(python, clone, scratch / "typed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
