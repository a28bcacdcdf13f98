"""`python -m tests.soak [minutes]`: churn, faults and restarts, through all interfaces at once.

Each minute the writes pause, and everything must converge on the server's state. At the end memory,
threads and sockets must be where they were early on. The interfaces share one process, which holds
nothing else, so that what it uses is theirs.
"""

import contextlib
import functools
import itertools
import logging
import multiprocessing
import random
import statistics
import sys
import threading
import time
from collections import Counter
from multiprocessing.managers import BaseManager
from types import SimpleNamespace

import psutil
from kubernetes.client import ApiClient, Configuration, CoreV1Api

from resilient_watch import Controller, Informer
from tests.support.apiserver import RealCluster, find_assets
from tests.support.objects import config_map, facts
from tests.support.observers import ASYNC_PACKAGES, DRIVERS, Observer
from tests.support.relay import Relay
from tests.support.waiting import eventually

INTERFACES = [*DRIVERS, "shared", "all", "informer", f"informer:{ASYNC_PACKAGES[-1]}", "controller"]
NAMESPACE, SELECTOR = "default", "app=test"
QUERY = {"label_selector": SELECTOR, "_request_timeout": 6}
OBJECTS, WRITES_PER_SECOND, ROUND_SECONDS = 200, 25, 50
SLACK = {"bytes": 5_000_000, "threads": 1, "sockets": 2}


class Subjects:
    """The code under test. `settings` has the client's settings for each interface."""

    def __init__(self, settings):
        logging.getLogger("resilient_watch").setLevel(logging.ERROR)
        self._stack, self._observers, self._states = contextlib.ExitStack(), [], []
        for interface, own in settings.items():
            configure = functools.partial(self._configure, own)
            if interface == "controller":
                self._control(ApiClient(configure(Configuration())))
            else:
                self._observe(Observer(interface, configure, **QUERY))

    def converge(self, state):
        for folded in self._states:
            eventually(lambda folded=folded: folded == state, 90)
        for observer in self._observers:
            assert (observer.complaints, observer.failure) == ([], None), observer.interface

    def use(self):
        process = psutil.Process()
        return {
            "bytes": process.memory_info().rss,
            "threads": threading.active_count(),
            "sockets": len(process.net_connections("tcp")),
        }

    def close(self):
        self._stack.close()

    @staticmethod
    def _configure(settings, configuration):
        for name, value in vars(settings).items():
            setattr(configuration, name, value)
        return configuration

    def _observe(self, observer):
        def forget(event):
            for history in (observer.events, observer.seen, observer.errors):
                history.clear()

        observer.on_event = forget
        self._observers.append(self._stack.enter_context(observer))
        self._states.append(observer.state)

    def _control(self, api):
        self._states.append(reconciled := {})

        def reconcile(key, obj):
            if obj is None:
                reconciled.pop(key.name, None)
            else:
                reconciled[key.name] = facts(obj)[1:]

        informer = Informer(CoreV1Api(api).list_namespaced_config_map, NAMESPACE, **QUERY)
        self._stack.enter_context(Controller(informer, reconcile, workers=4))


class Apart(BaseManager):
    """Keeps `Subjects` in a process of its own."""


Apart.register("Subjects", Subjects)


class Soak:
    def __init__(self, cluster, stack):
        self.cluster, self.rng, self.counts = cluster, random.Random(1), Counter()
        self.relays = [stack.enter_context(Relay(cluster.port)) for _ in INTERFACES]
        settings = [cluster.configure(SimpleNamespace(), port=relay.port) for relay in self.relays]
        apart = stack.enter_context(Apart(ctx=multiprocessing.get_context("spawn")))
        self.subjects = apart.Subjects(dict(zip(INTERFACES, settings, strict=True)))
        stack.callback(self.subjects.close)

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
        listed = map(facts, self.cluster.list("ConfigMap", NAMESPACE, SELECTOR))
        self.subjects.converge({name: tuple(rest) for name, *rest in listed})
        wanted = [2 if interface == "all" else 1 for interface in INTERFACES]
        eventually(lambda: [relay.open for relay in self.relays] == wanted, 90)


def main(minutes):
    samples, started = [], time.monotonic()
    with RealCluster(find_assets()) as cluster, contextlib.ExitStack() as stack:
        soak = Soak(cluster, stack)
        for round_ in itertools.count(1):
            until = time.monotonic() + ROUND_SECONDS
            while time.monotonic() < until:
                soak.write_for(soak.rng.uniform(1, 5))
                soak.fault()
            soak.converge()
            samples.append(soak.subjects.use())
            elapsed = (time.monotonic() - started) / 60
            use = ", ".join(f"{amount:,} {what}" for what, amount in samples[-1].items())
            print(f"{elapsed:4.1f} min: converged; {use}", flush=True)
            if elapsed >= minutes and round_ >= 4:
                break
    print(dict(soak.counts))
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    for what, slack in SLACK.items():
        before, after = (statistics.median(s[what] for s in part) for part in (early, late))
        print(f"{what}: {before:,.0f} in the second quarter, {after:,.0f} in the last")
        assert after <= before + slack, f"{what} grew by more than {slack:,}"
    print("No divergence, and flat memory, threads and sockets.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20)
