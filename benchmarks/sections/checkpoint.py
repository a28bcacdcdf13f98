"""What a checkpoint costs: CPU per event, bytes per pod, the time of a restart, and holds."""

import os
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

from ..bench import ROOT, Subject
from ..report import Row
from ..streams import ours
from ..subject import Tally, expect
from .scale import holds

_PLAIN = "no checkpoint"
_CHURN_ROUNDS = 5


def run(bench):
    from ..replay import replay

    few, pods = bench.few_pods(), bench.pods()
    live = pods.live()
    subjects = {"ours": Subject(recorded), _PLAIN: Subject(ours)}
    results = bench.measure(subjects, lambda: [few.listing(), pods.listing(), live])
    for load in ("listing", "live"):
        mine, theirs = (results[each][load]["cpu"] for each in subjects)
        yield Row(f"CPU per event: {load}", mine, "µs", _PLAIN, theirs, 0.5)
    yield Row("File per pod", results["ours"]["listing"]["file"], "kB", at_most=3)

    changes = [{n: _changed(n, lap) for n in range(200)} for lap in range(2 * _CHURN_ROUNDS)]
    churn = pods.live(changes)
    sizes = _once(bench, Subject(growth), few.listing(), churn)
    beside = "the first half"
    yield Row("File and log under churn, at most", sizes["late"], "MB", beside, sizes["early"], 0.9)

    # The largest cluster takes minutes, so it is measured only on request.
    size = int(os.environ.get("CHECKPOINT_PODS") or bench.size(15_000, 3000))
    with replay(bench, size) as loads:
        times = _once(bench, Subject(restart), *loads)
        hold = _once(bench, Subject(hold_with_restart), *loads)["hold"]
    for label, figure in (("time", "wall"), ("CPU", "cpu")):
        beside = f"first listing, {_PLAIN}"
        mine, theirs = times[f"restart {figure}"], times[f"plain {figure}"]
        yield Row(f"Restart with {size:,} pods: {label}", mine, "s", beside, theirs, 1)
    yield Row(f"File per pod, of {size:,}", times["file"], "kB", at_most=3)
    yield Row("Longest hold of the asyncio loop", hold, "ms", at_most=50)
    yield f"{live.count:,} pods as models; the hold is over a listing and a restart of {size:,}"


def _changed(number, lap):
    return {"metadata": {"annotations": {"example.com/lap": f"{number} {lap}"}}}


def _once(bench, subject, warm_up, load):
    return bench.measure({"ours": subject}, lambda: [warm_up, load], repeats=1)["ours"][load.name]


@contextmanager
def _new_file():
    """On the disk of the checkout, since the system's temporary folder may be in memory."""
    (ROOT / ".cache").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / ".cache") as folder:
        yield Path(folder, "pods.db")


def _size(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


def recorded(load):
    with _new_file() as path:
        return {**ours(load, checkpoint=path), "file": _size(path) / load.count / 1000}


def growth(load):
    from resilient_watch import ResilientWatch

    with _new_file() as path:
        sizes, tally = [], Tally(load)
        events = ResilientWatch(checkpoint=path).stream(load.connect(), **load.watch_arguments)
        with closing(events):
            tally.take(sizes.append(_size(path) / 1e6) or event["object"] for event in events)
    half = len(sizes) // 2
    return {"early": max(sizes[:half]), "late": max(sizes[half:])}


def restart(load):
    """It lasts until the file is loaded and checked against a listing, and the watch is open."""
    from resilient_watch import ResilientWatch

    plain = ours(load)
    figures = {f"plain {name}": plain[name] * load.count / 1e6 for name in ("wall", "cpu")}
    with _new_file() as path:
        watch, tally = ResilientWatch(checkpoint=path), Tally(load)
        for event in watch.stream(load.connect(), **load.arguments):
            if tally.see(event["object"]):
                watch.stop()
        tally.figures()
        figures["file"] = _size(path) / load.count / 1000

        function, watch = load.connect(), ResilientWatch(checkpoint=path)
        wall, cpu = time.perf_counter(), time.process_time()
        threading.Thread(target=_stop_once_synced, args=[watch], daemon=True).start()
        expect("replayed objects", sum(1 for _ in watch.stream(function, **load.arguments)), 0)
        figures["restart wall"] = time.perf_counter() - wall
        figures["restart cpu"] = time.process_time() - cpu
    expect("objects and relists", (watch.status.objects, watch.status.relists), (load.count, 0))
    return figures


def _stop_once_synced(watch):
    while not watch.status.synced:
        time.sleep(0.02)
    watch.stop()


async def hold_with_restart(load):
    from resilient_watch.aio import ResilientWatch

    async with load.connect_async("kubernetes_asyncio") as function:
        with _new_file() as path:
            async with holds() as longest:
                watch, tally = ResilientWatch(checkpoint=path), Tally(load)
                async for event in watch.stream(function, **load.arguments):
                    if tally.see(event["object"]):
                        watch.stop()
                tally.figures()
                again = ResilientWatch(checkpoint=path)
                threading.Thread(target=_stop_once_synced, args=[again], daemon=True).start()
                replayed = [event async for event in again.stream(function, **load.arguments)]
    expect("objects and replays", (again.status.objects, replayed), (load.count, []))
    return longest
