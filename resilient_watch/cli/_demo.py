"""`--demo`: both watches run against one `FakeCluster` through four kinds of fault."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ..testing import FakeCluster
from ._console import Console
from ._demo_watchers import Cell, DemoWatcher, ResilientWatcher, StockWatcher

_WIDTH = 39
_READING_SECONDS = 1.0
_TIMEOUT = 10.0


def demonstrate(console: Console) -> int:
    """Returns the exit status: 0 if `ResilientWatch` ended up matching the server."""
    with ExitStack() as stack:
        cluster = stack.enter_context(FakeCluster(*(_pod(n, "Pending") for n in (1, 2, 3))))
        checkpoint = Path(stack.enter_context(tempfile.TemporaryDirectory()), "pods.db")
        pair = [StockWatcher(cluster), ResilientWatcher(cluster, checkpoint)]
        for each in pair:
            stack.callback(each.stop)
            each.start()
        console.write("Two watches on the same pods, while a small local API server fails.\n\n")
        _side_by_side(console, [each.heading for each in pair])
        for title, act in _ACTS:
            console.write(f"\n{console.paint(title, 'bold')}\n")
            act(cluster, pair)
            metadata = [pod["metadata"] for pod in cluster.list("Pod")]
            actual = {each["name"]: each["resourceVersion"] for each in metadata}
            deadline = time.monotonic() + _TIMEOUT
            _side_by_side(console, [each.catch_up(actual, deadline) for each in pair])
            if console.interactive:
                time.sleep(_READING_SECONDS)
    console.write(f"\n{console.paint('The server ends with ' + ', '.join(actual) + '.', 'bold')}\n")
    _side_by_side(console, [_verdict(each, actual) for each in pair])
    return 0 if pair[-1].pods == actual else 1


def _connect(cluster: FakeCluster, pair: list[DemoWatcher]) -> None:
    """Wait until both watches are open, so that the faults hit both."""
    deadline = time.monotonic() + _TIMEOUT
    while sum(each.is_watch for each in cluster.requests) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)


def _reset(cluster: FakeCluster, pair: list[DemoWatcher]) -> None:
    cluster.drop()
    cluster.apply(_pod(1, "Running"))


def _time_out(cluster: FakeCluster, pair: list[DemoWatcher]) -> None:
    cluster.end_watches()
    cluster.apply(_pod(2, "Running"))


def _lose_history(cluster: FakeCluster, pair: list[DemoWatcher]) -> None:
    with cluster.refuse():
        cluster.delete("Pod", "default/web-2")
        cluster.apply(_pod(3, "Running"))
        cluster.expire()


def _restart(cluster: FakeCluster, pair: list[DemoWatcher]) -> None:
    for each in pair:
        each.stop()
    cluster.delete("Pod", "default/web-3")
    cluster.apply(_pod(4, "Pending"))
    for each in pair:
        each.start()


_ACTS: list[tuple[str, Callable[[FakeCluster, list[DemoWatcher]], None]]] = [
    ("Three pods exist.", _connect),
    ("1. The connection is reset. Then web-1 starts.", _reset),
    ("2. The server times the watch out. Then web-2 starts.", _time_out),
    ("3. In an outage web-2 is deleted, web-3 starts, and history expires (410).", _lose_history),
    ("4. Both programs restart. Meanwhile web-3 is deleted and web-4 is created.", _restart),
]


def _pod(number: int, phase: str) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"web-{number}"},
        "spec": {"containers": [{"name": "web", "image": "shop:1"}]},
        "status": {"phase": phase},
    }


def _verdict(watcher: DemoWatcher, actual: dict[str, str]) -> Iterator[Cell]:
    pods = watcher.pods
    style = "green" if pods == actual else "red"
    yield Cell("MATCHES the server" if pods == actual else "DIFFERS from the server", style)
    yield Cell(f"has {', '.join(sorted(pods)) or 'nothing'}", style)
    if deleted := sorted(pods.keys() - actual.keys()):
        yield Cell(f"missed the deletion of {', '.join(deleted)}", "red")
    if stale := [name for name, version in actual.items() if pods.get(name) != version]:
        yield Cell(f"is behind on {', '.join(stale)}", "red")
    yield Cell(f"repeated events: {watcher.repeats}", "red" if watcher.repeats else "green")


def _side_by_side(console: Console, columns: Iterable[Iterable[Cell]]) -> None:
    for left, right in itertools.zip_longest(*columns, fillvalue=Cell("")):
        line = f"  {console.paint(left.text.ljust(_WIDTH), left.style)}{console.paint(*right)}"
        console.write(line.rstrip() + "\n")
