"""`python -m tests.soak [minutes]`: churn, faults and restarts, through all interfaces at once.

Each minute the writes pause, and everything must converge on the server's state. At the end memory,
threads and sockets must be where they were early on. The interfaces share one process, which holds
nothing else, so that what it uses is theirs. The checkpointed watch has a process of its own, which
is killed again and again.
"""

import asyncio
import contextlib
import functools
import itertools
import json
import logging
import multiprocessing
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from multiprocessing.managers import BaseManager
from pathlib import Path
from types import SimpleNamespace

import psutil
from kubernetes.client import ApiClient, Configuration, CoreV1Api

from resilient_watch import Controller, Informer, ResilientWatch, aio
from tests.support.apiserver import RealCluster, find_assets
from tests.support.objects import config_map, facts
from tests.support.observers import ASYNC_PACKAGES, DRIVERS, Observer
from tests.support.relay import Relay
from tests.support.waiting import eventually

INTERFACES = [
    *DRIVERS,
    *["shared", "all", "informer", "namespaces", "controller"],
    *(f"{name}:{ASYNC_PACKAGES[-1]}" for name in ("informer", "controller")),
]
NAMESPACE, SELECTOR = "default", "app=test"
QUERY = {"label_selector": SELECTOR, "_request_timeout": 6}
OBJECTS, WRITES_PER_SECOND, ROUND_SECONDS = 200, 25, 50
TENANTS, JOINED = [f"tenant-{number}" for number in range(5)], 3  # `namespaces=` follows a label.
SLACK = {"bytes": 5_000_000, "threads": 1, "sockets": 2, "checkpoint bytes": 5_000_000}
SPAWN = multiprocessing.get_context("spawn")


def configure(settings, configuration):
    for name, value in vars(settings).items():
        setattr(configuration, name, value)
    return configuration


def fold(objects):
    return {name: tuple(rest) for name, *rest in map(facts, objects)}


class Subject(Observer):
    """An observer that keeps no history, with the interfaces that only the soak runs."""

    def record(self, event):
        super().record(event)
        for history in (self.events, self.seen, self.errors):
            history.clear()

    def _namespaces(self, api):
        v1 = CoreV1Api(api)
        tenants = Informer(v1.list_namespace, metadata_only=True, **QUERY)
        informer = Informer(v1.list_namespaced_config_map, namespaces=tenants, **QUERY)
        events = informer.events()
        informer.start()
        self._fold(informer, events)

    def _reconcile(self, key, obj):
        if obj is None:
            self.state.pop(key.name, None)
        else:
            self.state[key.name] = facts(obj)[1:]

    def _controller(self, api):
        controller = Controller(Informer(*self._function(api), **QUERY), self._reconcile, workers=4)
        self._stop = controller.stop
        controller.run()

    async def _async_controller(self, function):
        async def reconcile(key, obj):
            await asyncio.sleep(0.01)  # So that calls overlap, and changes arrive during them.
            self._reconcile(key, obj)

        controller = aio.Controller(aio.Informer(*function, **QUERY), reconcile, workers=4)
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        self._stop = lambda: loop.call_soon_threadsafe(stopping.set)
        async with controller:
            await stopping.wait()


class Subjects:
    """The code under test. `settings` has the client's settings for each interface."""

    def __init__(self, settings):
        logging.getLogger("resilient_watch").setLevel(logging.ERROR)
        self._stack, self._subjects = contextlib.ExitStack(), []
        for interface, own in settings.items():
            subject = Subject(interface, functools.partial(configure, own), **QUERY)
            self._subjects.append(self._stack.enter_context(subject))

    def converge(self, state, state_of_tenants):
        for subject in self._subjects:
            wanted = state_of_tenants if subject.interface == "namespaces" else state
            eventually(lambda s=subject, wanted=wanted: s.failure or s.state == wanted, 90)
            assert (subject.complaints, subject.failure) == ([], None), subject.interface
            if hasattr(subject.subject, "store"):
                assert fold(subject.subject.store.values()) == wanted, subject.interface

    def use(self):
        process = psutil.Process()
        return {
            "bytes": process.memory_info().rss,
            "threads": threading.active_count(),
            "sockets": len(process.net_connections("tcp")),
        }

    def close(self):
        self._stack.close()


class Apart(BaseManager):
    """Keeps `Subjects` in a process of its own."""


Apart.register("Subjects", Subjects)


def follow_with_checkpoint(settings, checkpoint, journal):
    logging.getLogger("resilient_watch").setLevel(logging.ERROR)
    v1 = CoreV1Api(ApiClient(configure(settings, Configuration())))
    watch = ResilientWatch(checkpoint=checkpoint)
    with journal.open("a") as lines:
        for event in watch.stream(v1.list_namespaced_config_map, NAMESPACE, **QUERY):
            entry = {"type": event["type"], "object": event["raw_object"]}
            print(json.dumps(entry), file=lines, flush=True)
            time.sleep(0.01)  # So that many kills find an event in hand.


class Checkpointed:
    """Folds the events of all the lives of a checkpointed watch, as one stream.

    Each kill allows one event that repeats, and only of the object that was in hand.
    """

    def __init__(self, settings, folder, counts):
        self._settings, self._counts = settings, counts
        self._checkpoint, self._journal = folder / "checkpoint.db", folder / "journal"
        self._fold, self._in_hand, self._may_repeat = Subject("checkpoint", None), None, set()
        self._start()

    @contextlib.contextmanager
    def killed(self):
        self._read()
        self.kill()
        self._fold_journal()
        self._may_repeat.add(self._in_hand)
        self._counts["kill -9"] += 1
        yield
        self._start()

    def kill(self):
        self._process.kill()
        self._process.join()

    def converge(self, state):
        eventually(lambda: self._read() == state, 90)

    def size(self):
        return sum(file.stat().st_size for file in self._checkpoint.parent.glob("checkpoint.db*"))

    def _start(self):
        self._journal.write_bytes(b"")
        self._offset = 0
        arguments = self._settings, self._checkpoint, self._journal
        self._process = SPAWN.Process(target=follow_with_checkpoint, args=arguments)
        self._process.start()

    def _read(self):
        assert self._process.is_alive(), "The checkpointed watch ended by itself."
        self._fold_journal()
        return self._fold.state

    def _fold_journal(self):
        *lines, _unfinished = self._journal.read_bytes()[self._offset :].split(b"\n")
        for line in lines:
            self._offset += len(line) + 1
            self._fold.record(event := json.loads(line))
            self._in_hand = facts(event["object"])[0]
            if self._fold.complaints:
                complaint = self._fold.complaints.pop()
                assert self._in_hand in self._may_repeat, complaint
                self._may_repeat.remove(self._in_hand)
                self._counts["repeats after a kill"] += 1


class Soak:
    def __init__(self, cluster, stack):
        self.cluster, self.rng, self.counts = cluster, random.Random(1), Counter()
        self.shuffle_tenants()
        names = [*INTERFACES, "checkpoint"]
        self.relays = [stack.enter_context(Relay(cluster.port)) for _ in names]
        *settings, last = (cluster.configure(SimpleNamespace(), port=r.port) for r in self.relays)
        apart = stack.enter_context(Apart(ctx=SPAWN))
        self.subjects = apart.Subjects(dict(zip(INTERFACES, settings, strict=True)))
        stack.callback(self.subjects.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.checkpointed = Checkpointed(last, folder, self.counts)
        stack.callback(self.checkpointed.kill)
        self.connections = [{"all": 2, "namespaces": 1 + JOINED}.get(name, 1) for name in names]

    def shuffle_tenants(self):
        self.joined = self.rng.sample(TENANTS, JOINED)
        for name in TENANTS:
            metadata = {"name": name, "labels": {"app": "test" if name in self.joined else "other"}}
            self.cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def write_for(self, seconds):
        rng = self.rng
        for _ in range(int(seconds * WRITES_PER_SECOND)):
            self.write(NAMESPACE, f"c{rng.randrange(OBJECTS)}")
            if rng.random() < 0.3:
                tenant = rng.choice(TENANTS)
                self.write(tenant, f"{tenant}-c{rng.randrange(OBJECTS // len(TENANTS))}")
            time.sleep(1 / WRITES_PER_SECOND)

    def write(self, namespace, name):
        fate = self.rng.random()
        if fate < 0.1 and self.cluster.get("ConfigMap", f"{namespace}/{name}"):
            self.cluster.delete("ConfigMap", f"{namespace}/{name}")
        else:
            labels = {"app": "other" if fate > 0.9 else "test"}
            value = self.rng.randbytes(self.rng.randrange(10, 2000)).hex()
            self.cluster.apply(config_map(name, value, namespace, labels))
        self.counts["writes"] += 1

    def fault(self):
        rng = self.rng
        kind = rng.choice(
            ["reset", "cut", "freeze", "refuse", "blackhole"] * 3 + ["restart", "expire"]
        )
        self.counts[kind] += 1
        with contextlib.ExitStack() as lasting:
            if rng.random() < 0.5:
                self.write(NAMESPACE, f"c{rng.randrange(OBJECTS)}")
                time.sleep(rng.uniform(0, 0.02))  # The kill comes before, in or after its handling.
                lasting.enter_context(self.checkpointed.killed())
            for relay in rng.sample(self.relays, rng.randint(1, len(self.relays))):
                if kind in ("reset", "freeze"):
                    getattr(relay, kind)()
                elif kind == "cut":
                    relay.cut_after(rng.randrange(30_000))
                elif kind != "restart":
                    lasting.enter_context(
                        relay.blackhole() if kind == "blackhole" else relay.refuse()
                    )
            if rng.random() < 0.3:
                self.shuffle_tenants()
                self.counts["changes of namespaces"] += 1
            self.write_for(rng.uniform(0.2, 3))
            if kind in ("restart", "expire"):
                getattr(self.cluster, kind)()

    def converge(self):
        state = self.state_of([NAMESPACE])
        self.subjects.converge(state, self.state_of(self.joined))
        self.checkpointed.converge(state)
        eventually(lambda: [relay.open for relay in self.relays] == self.connections, 90)

    def state_of(self, namespaces):
        lists = (self.cluster.list("ConfigMap", namespace, SELECTOR) for namespace in namespaces)
        return fold(itertools.chain.from_iterable(lists))


def main(minutes):
    samples, started = [], time.monotonic()
    with RealCluster(find_assets()) as cluster, contextlib.ExitStack() as stack:
        soak = Soak(cluster, stack)
        for round_ in itertools.count(1):
            until = time.monotonic() + min(ROUND_SECONDS, minutes * 60 / 4)
            while time.monotonic() < until:
                soak.write_for(soak.rng.uniform(1, 5))
                soak.fault()
            soak.converge()
            samples.append({**soak.subjects.use(), "checkpoint bytes": soak.checkpointed.size()})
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
