"""The delay from sending a write until its event is in the caller's hands."""

from .. import objects, paced
from ..bench import Subject
from ..report import Row
from ..streams import STOCK

_INTERVAL = 0.02


def run(bench):
    subjects = {
        "Watch": Subject(paced.ours),
        "Informer handler": Subject(paced.informer),
        STOCK: Subject(paced.stock),
    }
    writes, pods = bench.size(150, 60), bench.collection(objects.pod, 100)
    results = bench.measure_paced(subjects, bench.few_pods(), pods, writes, _INTERVAL)
    theirs = results.pop(STOCK)
    for label, mine in results.items():
        target = 1 if label == "Watch" else None
        yield Row(f"{label}: median", mine["median"], "ms", STOCK, theirs["median"], target)
        yield Row(f"{label}: 95th percentile", mine["p95"], "ms", STOCK, theirs["p95"])
    yield f"{writes} writes, {_INTERVAL * 1000:.0f} ms apart"
