"""What quiet watches of Events cost the cluster, while other kinds are written.

Events have no watch cache, so each new watch makes etcd read all history since its version.
"""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

from .. import kinds
from ..bench import Bench, Subject
from ..report import Row
from ..streams import STOCK
from ..subject import WRITE, expect

_WATCHES = 10
_MEGABYTES = 30  # Of other writes.


def run(bench):
    seconds = bench.size(60, 30)
    subjects = Subject(watches), Subject(watches, _request_timeout=30), Subject(watches, stock=True)
    with ThreadPoolExecutor(len(subjects)) as pool:
        mine, renewing, theirs = pool.map(lambda each: _measure(bench, each, seconds), subjects)
    yield Row("etcd allocates", mine["allocated"], "MB", STOCK, theirs["allocated"], at_most=60)
    yield Row("Requests", mine["requests"], "", at_most=0)
    label = "With `_request_timeout=30`"
    yield Row(f"{label}: etcd allocates", renewing["allocated"], "MB", STOCK, theirs["allocated"])
    yield Row(f"{label}: requests", renewing["requests"], "")
    yield f"{_WATCHES} watches, idle for {seconds} s after {_MEGABYTES} MB of other writes, one run"


def _measure(bench, subject, seconds):
    """Each subject has a cluster of its own, since etcd has one counter for all its clients."""
    from tests.support.apiserver import RealCluster, find_assets
    from tests.support.waiting import eventually

    figures = {}

    def write(_):
        eventually(lambda: _count(cluster, "apiserver_longrunning_requests") == _WATCHES)
        own.collection(kinds.secret, _MEGABYTES)
        before = _counters(cluster)
        time.sleep(seconds)
        figures.update({name: now - before[name] for name, now in _counters(cluster).items()})
        events.write_paced(_WATCHES, 0)

    with RealCluster(find_assets()) as cluster:
        own = Bench(cluster, bench.quick, 1, bench.pythons, bench.kubectl)
        events = own.collection(kinds.event, _WATCHES)
        own.run("quiet", subject, [events.listing()], write)
    return figures


def _counters(cluster):
    allocated = re.search(r"^go_memstats_alloc_bytes_total (.*)", cluster.etcd_metrics(), re.M)
    requests = _count(cluster, "apiserver_request_total")
    return {"allocated": float(allocated[1]) / 1e6, "requests": requests}


def _count(cluster, metric):
    """One of the API server's metrics, summed over the requests about Events."""
    pattern = rf'^{metric}{{.*resource="events".*}} (.*)'
    return sum(map(int, re.findall(pattern, cluster.request("GET", "/metrics"), re.M)))


def watches(load, stock=False, **arguments):
    """Each watch must get its one Event, and then the write that ends the quiet time."""
    if stock:
        from kubernetes.watch import Watch
    else:
        from resilient_watch import ResilientWatch as Watch

    def follow(number):
        selector = f"involvedObject.uid={kinds.event(number, '')['involvedObject']['uid']}"
        stream = Watch().stream(function, **load.arguments, **arguments, field_selector=selector)
        with closing(stream):
            return [(event["type"], event["object"].metadata.name) for event in islice(stream, 2)]

    function = load.connect()
    with ThreadPoolExecutor(load.count) as pool:
        seen = pool.map(follow, range(load.count))
        print(json.dumps(WRITE), flush=True)
        for number, events in enumerate(seen):
            expect("events", events, [(name, f"event-{number}") for name in ("ADDED", "MODIFIED")])
    return {}
