"""What a section works with: the server, its collections, and a way to run subjects."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path

from . import kinds, objects
from .collection import Collection
from .subject import WRITE

ROOT = Path(__file__).resolve().parents[1]
_WARM_UP, _WARM_UP_WRITES = "warm-up", 5
_TIMEOUT = 600  # Seconds for one process.


class Subject:
    """A function to call with each load and `options`, under this interpreter or `python`."""

    def __init__(self, function, python=sys.executable, **options):
        self.function, self.python, self.options = function, python, options


class Bench:
    def __init__(self, cluster, quick, repeats, pythons, kubectl):
        self.cluster, self.quick, self.repeats = cluster, quick, repeats
        self.pythons, self.kubectl = pythons, kubectl
        self._collections = {}
        # A proxy must not come between a subject and the server, nor another kubeconfig.
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.lower().endswith("_proxy") and not name.startswith("PYTHON")
        }
        self._environment["KUBECONFIG"] = cluster.kubeconfig()
        # Installed packages normally have bytecode, and compiling would be most of a start-up.
        self._environment["PYTHONPYCACHEPREFIX"] = str(ROOT / ".cache" / "bytecode")

    def size(self, full, quick):
        return quick if self.quick else full

    def collection(self, make, count):
        """Written once, however many sections ask."""
        name = f"{make.__name__.replace('_', '-')}-{count}"
        if name not in self._collections:
            self._collections[name] = Collection(self.cluster, name, make, count)
        return self._collections[name]

    def pods(self):
        return self.collection(objects.pod, self.size(2000, 500))

    def few_pods(self):
        """One of each workload, so that a warm-up meets every model class."""
        return self.collection(objects.pod, objects.WORKLOADS)

    def custom_objects(self, count):
        self.cluster.apply(kinds.GUITARS)
        return self.collection(kinds.guitar, count)

    def measure_paced(self, subjects, few, collection, writes, interval):
        """Each subject lists, and then follows paced writes. Returns `medians[label][figure]`."""

        def loads():
            counts = (few, _WARM_UP_WRITES), (collection, writes)
            return [dataclasses.replace(each.listing(), writes=n) for each, n in counts]

        def write(load):
            (few if load.name == _WARM_UP else collection).write_paced(load.writes, interval)

        results = self.measure(subjects, loads, write=write)
        return {label: by_load["listing"] for label, by_load in results.items()}

    def measure(self, subjects, loads, repeats=None, write=None):
        """Return `medians[label][load name][figure]`, with the subjects' runs interleaved.

        `loads()` gives the loads of one process, and the first is its warm-up. `write(load)` makes
        the writes that a subject asks for. `repeats` lowers the number of runs, for a large load.
        """
        samples = {label: defaultdict(list) for label in subjects}
        for _ in range(min(repeats or self.repeats, self.repeats)):
            for label, subject in subjects.items():
                warm_up, *timed = loads()
                given = [dataclasses.replace(warm_up, name=_WARM_UP), *timed]
                results = self.run(label, subject, given, write)
                for load, figures in zip(timed, results[1:], strict=True):
                    samples[label][load.name].append(figures)
        return {
            label: {name: _medians(runs) for name, runs in by_load.items()}
            for label, by_load in samples.items()
        }

    def run(self, label, subject, loads, write=None):
        """Run `subject` in one process, and return its figures for each load."""
        job = {
            "module": subject.function.__module__,
            "function": subject.function.__name__,
            "options": subject.options,
            "loads": [dataclasses.asdict(load) for load in loads],
        }
        command = [subject.python, "-c", "from benchmarks.subject import main; main()"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        results = []
        with subprocess.Popen(command, cwd=ROOT, env=self._environment, **pipes) as process:
            timer = threading.Timer(_TIMEOUT, process.kill)
            timer.start()
            try:
                process.stdin.write(json.dumps(job).encode())
                process.stdin.close()
                while len(results) < len(loads) and (line := process.stdout.readline()):
                    if (message := json.loads(line)) == WRITE:
                        write(loads[len(results)])
                    else:
                        results.append(message)
            finally:
                timer.cancel()
                process.kill()
        if len(results) < len(loads):
            failed = loads[len(results)].name
            raise RuntimeError(f"{label!r} failed, or took over {_TIMEOUT} s, on {failed!r}")
        return results


def _medians(runs):
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}
