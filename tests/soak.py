"""`python -m tests.soak [minutes]`: churn, faults and restarts, through all interfaces at once.

Each minute the writes pause, and everything must converge on the server's state. At the end memory,
threads and sockets must be where they were early on.
"""

import contextlib
import functools
import gc
import itertools
import logging
import random
import statistics
import sys
import threading
import time
from collections import Counter

import psutil
from kubernetes.client import CoreV1Api

from resilient_watch import Controller, Informer
from tests.support.apiserver import RealCluster, find_assets
from tests.support.objects import config_map, facts
from tests.support.observers import ASYNC_PACKAGES, DRIVERS, Observer
from tests.support.relay import Relay
from tests.support.waiting import eventually

INTERFACES = [*DRIVERS, "shared", "all", "informer", f"informer:{ASYNC_PACKAGES[-1]}"]
NAMESPACE, SELECTOR = "default", "app=test"
OBJECTS, WRITES_PER_SECOND, ROUND_SECONDS = 200, 25, 50
MEMORY_SLACK = 5_000_000


class Soak:
    def __init__(self, cluster, stack):
        self.cluster, self.rng, self.counts = cluster, random.Random(1), Counter()
        self.relays = [stack.enter_context(Relay(cluster.port)) for _ in range(len(INTERFACES) + 1)]
        self.observers = []
        for interface, relay in zip(INTERFACES, self.relays, strict=False):
            configure = functools.partial(cluster.configure, port=relay.port)
            observer = Observer(interface, configure, label_selector=SELECTOR, _request_timeout=6)
            observer.on_event = functools.partial(self._forget, observer)
            self.observers.append(stack.enter_context(observer))
        self.reconciled = {}
        func = CoreV1Api(cluster.client(port=self.relays[-1].port)).list_namespaced_config_map
        informer = Informer(func, NAMESPACE, label_selector=SELECTOR, _request_timeout=6)
        stack.enter_context(Controller(informer, self._reconcile, workers=4))

    @staticmethod
    def _forget(observer, event):
        for history in (observer.events, observer.seen, observer.errors):
            history.clear()

    def _reconcile(self, key, obj):
        if obj is None:
            self.reconciled.pop(key.name, None)
        else:
            self.reconciled[key.name] = facts(obj)[1:]

    def write_for(self, seconds):
        rng = self.rng
        for _ in range(int(seconds * WRITES_PER_SECOND)):
            name, fate = f"c{rng.randrange(OBJECTS)}", rng.random()
            if fate < 0.1 and self.cluster.get("ConfigMap", f"{NAMESPACE}/{name}"):
                self.cluster.delete("ConfigMap", f"{NAMESPACE}/{name}")
            else:
                labels = {"app": "other" if fate > 0.9 else "test"}
                value = rng.randbytes(rng.randrange(10, 2000)).hex()
                self.cluster.apply(config_map(name, value, NAMESPACE, labels))
            self.counts["writes"] += 1
            time.sleep(1 / WRITES_PER_SECOND)

    def fault(self):
        rng = self.rng
        kind = rng.choice(
            ["reset", "cut", "freeze", "refuse", "blackhole"] * 3 + ["restart", "expire"]
        )
        self.counts[kind] += 1
        with contextlib.ExitStack() as lasting:
            for relay in rng.sample(self.relays, rng.randint(1, len(self.relays))):
                if kind in ("reset", "freeze"):
                    getattr(relay, kind)()
                elif kind == "cut":
                    relay.cut_after(rng.randrange(30_000))
                elif kind != "restart":
                    lasting.enter_context(
                        relay.blackhole() if kind == "blackhole" else relay.refuse()
                    )
            self.write_for(rng.uniform(0.2, 3))
            if kind in ("restart", "expire"):
                getattr(self.cluster, kind)()

    def converge(self):
        """Returns resident memory, threads and sockets, once all is well."""
        listed = map(facts, self.cluster.list("ConfigMap", NAMESPACE, SELECTOR))
        state = {name: tuple(rest) for name, *rest in listed}
        for observer in self.observers:
            eventually(lambda observer=observer: observer.state == state, 90)
            assert (observer.complaints, observer.failure) == ([], None), observer.interface
        eventually(lambda: self.reconciled == state, 90)
        wanted = [2 if interface == "all" else 1 for interface in [*INTERFACES, "controller"]]
        eventually(lambda: [relay.open for relay in self.relays] == wanted, 90)
        gc.collect()  # The relays share this process, and their dead connections are cycles.
        process = psutil.Process()
        return (
            process.memory_info().rss,
            threading.active_count(),
            len(process.net_connections("tcp")),
        )


def main(minutes):
    logging.getLogger("resilient_watch").setLevel(logging.ERROR)
    samples, started = [], time.monotonic()
    with RealCluster(find_assets()) as cluster, contextlib.ExitStack() as stack:
        soak = Soak(cluster, stack)
        for round_ in itertools.count(1):
            until = time.monotonic() + ROUND_SECONDS
            while time.monotonic() < until:
                soak.write_for(soak.rng.uniform(1, 5))
                soak.fault()
            samples.append(sample := soak.converge())
            elapsed = (time.monotonic() - started) / 60
            use = f"{sample[0] / 1e6:.1f} MB, {sample[1]} threads, {sample[2]} sockets"
            print(f"{elapsed:4.1f} min: converged; {use}", flush=True)
            if elapsed >= minutes and round_ >= 4:
                break
    print(dict(soak.counts))
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    for index, (what, slack) in enumerate(
        [("memory", MEMORY_SLACK), ("threads", 1), ("sockets", 2)]
    ):
        before, after = (statistics.median(s[index] for s in part) for part in (early, late))
        assert after <= before + slack, f"{what} grew from {before} to {after}"
    print("No divergence, and flat memory, threads and sockets.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
