"""`--demo`: both watches run against one `FakeCluster` while it fails in three ways."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

from ..testing import FakeCluster
from ._console import EVENT_STYLES, Console
from ._contestants import Contestant, Resilient, Seen, Stock
from ._listening import listening

_WIDTH = 39
_READING_SECONDS = 1.0
_PATIENCE = 10.0

Cell = tuple[str, str]  # A text and its style.


def demonstrate(console: Console) -> int:
    """Returns the exit status: 0 if `ResilientWatch` ended up matching the server."""
    with ExitStack() as stack:
        stack.enter_context(listening("resilient_watch", lambda _: None))
        cluster = stack.enter_context(FakeCluster(*(_pod(n, "Pending") for n in (1, 2, 3))))
        pair = [kind(cluster) for kind in (Stock, Resilient)]
        console.write("Two watches on the same pods, while a small local API server fails.\n\n")
        _side_by_side(console, [[(each.title, "bold"), (each.manner, "dim")] for each in pair])
        for each in pair:
            stack.enter_context(each)
        for story, act in _ACTS:
            console.write(f"\n{console.paint(story, 'bold')}\n")
            act(cluster)
            truth = {
                pod["metadata"]["name"]: pod["metadata"]["resourceVersion"]
                for pod in cluster.list("Pod")
            }
            deadline = time.monotonic() + _PATIENCE
            news = [each.catch_up(truth, deadline) for each in pair]
            _side_by_side(console, [list(map(_cell, seen)) for seen in news])
            if console.interactive:
                time.sleep(_READING_SECONDS)
    console.write(f"\n{console.paint('The server ends with ' + ', '.join(truth) + '.', 'bold')}\n")
    _side_by_side(console, [list(_verdict(each, truth)) for each in pair])
    return 0 if pair[-1].pods == truth else 1


def _connect(cluster: FakeCluster) -> None:
    """A fault that came before a watch was open would prove nothing."""
    deadline = time.monotonic() + _PATIENCE
    while sum(each.is_watch for each in cluster.requests) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)


def _reset(cluster: FakeCluster) -> None:
    cluster.drop()
    cluster.apply(_pod(1, "Running"))


def _time_out(cluster: FakeCluster) -> None:
    cluster.end_watches()
    cluster.apply(_pod(2, "Running"))


def _lose_history(cluster: FakeCluster) -> None:
    with cluster.refuse():
        cluster.delete("Pod", "default/web-2")
        cluster.apply(_pod(3, "Running"))
        cluster.expire()


_ACTS: list[tuple[str, Callable[[FakeCluster], None]]] = [
    ("Three pods exist.", _connect),
    ("1. The connection is reset. Then web-1 starts.", _reset),
    ("2. The server times the watch out. Then web-2 starts.", _time_out),
    ("3. In an outage web-2 is deleted, web-3 starts, and history expires (410).", _lose_history),
]


def _pod(number: int, phase: str) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": f"web-{number}"},
        "spec": {"containers": [{"name": "web", "image": "shop:1"}]},
        "status": {"phase": phase},
    }


def _cell(seen: Seen | str) -> Cell:
    if isinstance(seen, str):
        return seen, "dim"
    remark = "  (repeat)" * seen.repeat + "  (inferred)" * seen.inferred
    return f"{seen.type:<8}  {seen.name}  {seen.phase}{remark}", EVENT_STYLES[seen.type]


def _verdict(contestant: Contestant, truth: dict[str, str]) -> Iterator[Cell]:
    pods = contestant.pods
    style = "green" if pods == truth else "red"
    yield "MATCHES the server" if pods == truth else "DIFFERS from the server", style
    yield f"has {', '.join(sorted(pods)) or 'nothing'}", style
    if ghosts := sorted(pods.keys() - truth.keys()):
        yield f"missed the deletion of {', '.join(ghosts)}", "red"
    if stale := [name for name, version in truth.items() if pods.get(name) != version]:
        yield f"is behind on {', '.join(stale)}", "red"
    yield f"repeated events: {contestant.repeats}", "red" if contestant.repeats else "green"


def _side_by_side(console: Console, columns: list[list[Cell]]) -> None:
    for left, right in itertools.zip_longest(*columns, fillvalue=("", "dim")):
        line = f"  {console.paint(left[0].ljust(_WIDTH), left[1])}{console.paint(*right)}"
        console.write(line.rstrip() + "\n")
