"""How time and memory grow with a tenfold collection, from a replayed listing."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager, closing

from ..bench import Subject
from ..report import Row
from ..subject import Tally, expect, resident

_LINEAR = 0.8  # A cost per pod counts as constant if it grows by no more than a quarter.
_TICK = 0.001


def run(bench):
    from ..replay import replay

    small = bench.size(15_000, 1500)
    with replay(bench, small, 10 * small, changing=True) as (warm_up, *loads):
        # A process for each size, since memory that was used once is not given back.
        less, more = (_measure(bench, Subject(watch), warm_up, load) for load in loads)
    beside = f"{small:,} pods"
    for label, figure, unit in (
        ("Listing: time per pod", "wall", "µs"),
        ("Listing: CPU per pod", "cpu", "µs"),
        ("Memory per pod", "memory", "kB"),
        ("CPU per live event", "live", "µs"),
        ("Relist: CPU per pod", "relist", "µs"),
    ):
        yield Row(label, more[figure], unit, beside, less[figure], _LINEAR)
    yield Row("Peak of the process, with a relist", more["peak"], "MB", at_most=600)

    with replay(bench, 10 * small) as loads:
        for label, options in (("watch", {}), ("Informer", {"informer": True})):
            hold = _measure(bench, Subject(longest_hold, **options), *loads)["hold"]
            yield Row(f"Longest hold of the asyncio loop: {label}", hold, "ms", at_most=50)
    yield f"Ours is at {10 * small:,} pods, of which a tenth change before the relist, one run"


def _measure(bench, subject, warm_up, load):
    return bench.measure({"ours": subject}, lambda: [warm_up, load], repeats=1)["ours"][load.name]


def watch(load):
    from resilient_watch import ResilientWatch

    function, watcher, tally = load.connect(), ResilientWatch(), Tally(load)
    live, relisted = load.then
    with closing(watcher.stream(function, **load.arguments)) as events:
        figures = tally.consume(events)
        figures["live"] = Tally(live).consume(events)["cpu"]
        figures["relist"] = Tally(relisted).consume(events)["cpu"] * relisted.count / load.count
    expect("relists", watcher.status.relists, 1)
    return {**figures, "peak": resident("VmHWM") / 1000}


@asynccontextmanager
async def holds():
    """The longest that a task which sleeps for a millisecond at a time is kept waiting."""
    figures, due = {"hold": 0.0}, None

    def note():
        nonlocal due
        now = time.perf_counter()
        figures["hold"], due = max(figures["hold"], (now - (due or now)) * 1000), now + _TICK

    async def tick():
        while True:
            note()
            await asyncio.sleep(_TICK)

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    try:
        yield figures
        note()
    finally:
        ticker.cancel()


async def longest_hold(load, informer=False):
    from resilient_watch.aio import Informer, ResilientWatch

    async with load.connect_async("kubernetes_asyncio") as function, AsyncExitStack() as stack:
        async with holds() as longest:
            if informer:
                pods = await stack.enter_async_context(Informer(function, **load.arguments))
                expect("objects", len(pods.store), load.count)
            else:
                watcher = await stack.enter_async_context(ResilientWatch())
                await Tally(load).consume_async(watcher.stream(function, **load.arguments))
        return longest
