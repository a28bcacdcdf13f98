"""The command's start-up and throughput into a pipe, beside kubectl's."""

import itertools
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time

from .. import objects
from ..bench import Subject
from ..report import Row
from ..subject import Tally, expect

_OUTPUTS = ("table", "json")
_STARTS = 3
_TIMEOUT = 60  # Seconds.


def run(bench):
    with tempfile.TemporaryDirectory() as cache:
        programs = {"ours": [sys.executable, "-m", "resilient_watch"]}
        if bench.kubectl:
            # With pages, kubectl prints a whole page as the object of one event.
            flags = ["--watch", "--output-watch-events", "--chunk-size=0", f"--cache-dir={cache}"]
            programs["kubectl"] = [bench.kubectl, "get", *flags]
        subjects = {
            (name, output): Subject(command, program=program, output=output)
            for output in _OUTPUTS
            for name, program in programs.items()
        }
        count = 2000  # With fewer, the jitter of the start-up would swamp the rest.
        one, many = (bench.collection(objects.pod, n) for n in (1, count))
        loads = [one.listing("one")] * (1 + _STARTS) + [many.listing("many")]
        results = bench.measure(subjects, loads.copy)

    def row(label, unit, output, figure):
        mine, *theirs = (figure(**results[name, output]) for name in programs)
        return Row(label, mine, unit, *(("kubectl", *theirs) if theirs else ()))

    def per_event(one, many, figure):
        return (many[figure] - one[figure]) / (count - 1)

    yield row("Start-up, until the first event", "ms", "table", lambda one, many: one["wall"] * 1e3)
    for output in _OUTPUTS:
        yield row(
            f"`-o {output}`", "events/s", output, lambda **r: 1 / per_event(**r, figure="wall")
        )
        label = f"`-o {output}`: CPU per event"
        yield row(label, "µs", output, lambda **r: 1e6 * per_event(**r, figure="cpu"))
    yield f"A listing of {count:,} pods, less the start-up"
    if bench.kubectl:
        about = subprocess.check_output([bench.kubectl, "version", "--client", "-o", "json"])
        yield f"kubectl {json.loads(about)['clientVersion']['gitVersion']}"


def command(load, program, output):
    """Seconds from spawning `program` until it has printed the last pod."""
    table = output == "table"
    arguments = ["pods", "-n", load.arguments["namespace"], "--kubeconfig", load.kubeconfig]
    arguments += [] if table else ["-o", output]
    used, started = _cpu_of_children(), time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*program, *arguments], text=True, **pipes) as process:
        timer = threading.Timer(_TIMEOUT, process.kill)
        timer.start()
        lines = list(itertools.islice(process.stdout, load.count + table))
        wall = time.perf_counter() - started
        timer.cancel()
        process.kill()
        expect(f"lines, with {process.stderr.read()!r} on stderr", len(lines), load.count + table)
    if table:
        column = lines[0].split().index("NAME")
        Tally(load, "text", "text").read(line.split()[column] for line in lines[1:])
    else:
        Tally(load, "dict").read(json.loads(line)["object"] for line in lines)
    return {"wall": wall, "cpu": _cpu_of_children() - used}


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
