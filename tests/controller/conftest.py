import contextlib
import json
import sys
from pathlib import Path

import pytest
from kubernetes.client import Configuration

from tests.controller.tools import define_widgets
from tests.support.processes import Processes

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def group(real):
    """That of a kind of widgets on the real server, with a status subresource."""
    return define_widgets(real)


class Replica:
    """A process of replica.py. It shares our monotonic clock."""

    def __init__(self, processes, settings):
        name = f"replica-{len(processes.running)}"
        self.gate = processes.directory / f"{name}.gate"  # While it exists, calls are held.
        settings["server"]["gate"] = str(self.gate)
        module = "-m", "tests.controller.replica", json.dumps(settings)
        processes.start(name, ["env", f"PYTHONPATH={ROOT}", sys.executable, *module], lambda: True)
        self.process = processes.running[name]
        self._log = processes.directory / f"{name}.log"

    def __repr__(self):
        return self._log.read_text()[-900:]

    def notes(self, what):
        lines = [line.split() for line in self._log.read_text().split("\n")[:-1]]
        return [(line[1], float(line[2])) for line in lines if line[:1] == [what]]

    def times(self, what="call"):
        return sorted(when for _, when in self.notes(what))


@pytest.fixture
def replica(real, namespace):
    def start(package="kubernetes", port=None, **settings):
        found = real.configure(Configuration(), port=port)
        server = {"host": found.host, "ca": found.ssl_ca_cert, "api_key": found.api_key}
        settings |= {"package": package, "server": server, "namespace": namespace}
        return Replica(processes, settings)

    with contextlib.closing(Processes()) as processes:
        yield start
