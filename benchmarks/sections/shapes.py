"""CPU per event for objects that are unlike pods. None may cost more than with the stock Watch."""

import json

from .. import kinds, objects
from ..bench import Subject
from ..report import Row
from ..streams import STOCK, ours, stock

_SUBJECTS = {"ours": Subject(ours), STOCK: Subject(stock)}
_FEW = 3
_ROUNDS = 15  # A collection of 10 takes milliseconds, so each process times it again and again.


def run(bench):
    many = bench.size(1000, 300)
    bench.custom_objects(_FEW)
    for label, make, count in (
        ("Tiny ConfigMaps", kinds.config_map, many),
        ("1 MB Secrets", kinds.secret, bench.size(30, 10)),
        ("Nodes", kinds.node, bench.size(300, 100)),
        ("Events", kinds.event, many),
        ("Custom objects", kinds.guitar, many),
    ):
        collection = bench.collection(make, count)
        results = _measure(bench, make, collection, collection.live())
        yield from _rows(f"{label} ({count:,})", results)

    few, ten = bench.few_pods(), bench.collection(objects.pod, 10)
    results = bench.measure(_SUBJECTS, lambda: [few.listing()] + [ten.listing()] * _ROUNDS)
    mine, theirs = (results[each]["listing"]["cpu"] * 10 / 1000 for each in _SUBJECTS)
    yield Row("10 pods, from constructor to last event", mine, "ms", STOCK, theirs, 1)

    # Some objects stay behind in each era, so the cache has to serve all shapes at once.
    count = bench.size(2000, 600)
    collection = bench.collection(kinds.drifting, count)
    live = collection.live(
        {n: kinds.drift(n, era) for n in range(count) if n % kinds.ERAS >= era}
        for era in range(1, kinds.ERAS)
    )
    results = _measure(bench, kinds.drifting, collection, live)
    label = f"Changing shapes ({count:,})"
    yield from _rows(label, results)
    memory = results["ours"]["live"]["memory"] * live.count / count
    size = len(json.dumps(collection.read(count)["items"], separators=(",", ":"))) / count / 1000
    yield Row(f"{label}: memory per object", memory, "kB", "its JSON", size)


def _measure(bench, make, collection, live):
    """Live events come first, so that their memory is not that of an earlier listing, reused."""
    few = bench.collection(make, _FEW)
    return bench.measure(_SUBJECTS, lambda: [few.listing(), live, collection.listing()])


def _rows(label, results):
    for load in ("listing", "live"):
        mine, theirs = (results[each][load]["cpu"] for each in _SUBJECTS)
        yield Row(f"{label}: {load}", mine, "µs", STOCK, theirs, 1)
