"""Kills a program with a checkpoint again and again, and checks the joined output of its runs."""

import asyncio
import collections
import functools
import importlib
import json
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

from kubernetes import client, config

from resilient_watch import ResilientWatch, aio, cli
from resilient_watch.cli._console import Console
from tests.support.apiserver import RealCluster, StatusError, find_assets
from tests.support.objects import config_map
from tests.support.observers import ASYNC_PACKAGES
from tests.support.waiting import eventually

SELECTOR = "app=test"
_BODY_SECONDS = 0.002  # So that many a kill finds an event in hand.


def processes():
    """Each is forked from one that has only done the imports, which take most of a start."""
    context = multiprocessing.get_context("forkserver")
    ours = ["resilient_watch._stream.checkpointed", "resilient_watch.cli._follow"]
    context.set_forkserver_preload([__name__, *ours, f"{ASYNC_PACKAGES[0]}.config"])
    return context


# The program, in each of its forms. All have the same query, and so go on from each other.


def _emit(out, event):
    out.write(json.dumps({"type": event["type"], "object": event["raw_object"]}) + "\n")
    out.flush()
    time.sleep(_BODY_SECONDS)


def blocking(kubeconfig, namespace, path, out):
    v1 = client.CoreV1Api(config.new_client_from_config(kubeconfig))
    function = functools.partial(v1.list_namespaced_config_map, namespace, limit=40)
    for event in ResilientWatch(checkpoint=path).stream(function, label_selector=SELECTOR):
        _emit(out, event)


def stream_all(kubeconfig, namespace, path, out):
    v1 = client.CoreV1Api(config.new_client_from_config(kubeconfig))
    maps = functools.partial(v1.list_namespaced_config_map, namespace)
    sources = {"ours": functools.partial(maps, label_selector=SELECTOR), "all": maps}
    for event in ResilientWatch(checkpoint=path).stream_all(sources):
        if event["source"] == "ours":
            _emit(out, event)


def asynchronous(kubeconfig, namespace, path, out):
    package = importlib.import_module(ASYNC_PACKAGES[0])

    async def main():
        loader = importlib.import_module(f"{package.__name__}.config")
        async with await loader.new_client_from_config(kubeconfig) as api:
            function = package.client.CoreV1Api(api).list_namespaced_config_map
            watch = aio.ResilientWatch(checkpoint=path)
            async for event in watch.stream(function, namespace, label_selector=SELECTOR):
                _emit(out, event)

    asyncio.run(main())


def command(kubeconfig, namespace, path, out):
    arguments = ["configmaps", "-n", namespace, "-l", SELECTOR, "-o", "json"]
    arguments += ["--kubeconfig", kubeconfig, "--checkpoint", str(path)]
    with open(path.with_suffix(".err"), "w") as err:
        cli.run(arguments, Console(out, err))
    sys.exit(path.with_suffix(".err").read_text())


def _run(form, kubeconfig, namespace, path, output):
    tempfile.tempdir = str(path.parent)
    with open(output, "a") as out:
        form(kubeconfig, namespace, path, out)


class Fold:
    """The joined output. It allows one repeat for each kill: that of the event in hand."""

    def __init__(self):
        self.state = {}
        self.events = self.repeats = self.kills = 0
        self._in_hand = set()  # The names in the last events of killed runs, until they recur.
        self._deleted = set()

    def add_run(self, output):
        name = None
        *lines, _cut_by_the_kill = output.read_text().split("\n")
        for line in lines:
            event = json.loads(line)
            name = self._add(event["type"], event["object"]["metadata"])
        self._in_hand.add(name)
        assert self.repeats <= self.kills
        self.kills += 1

    def deletion_was_in_hand(self, name):
        """A kill can fall between its record and its line. If the object is back in the selector by
        the next run, it rightly comes as ADDED, since we might have handled that DELETED."""
        self._in_hand.add(name)

    def _add(self, kind, metadata):
        name, uid, version = metadata["name"], metadata["uid"], int(metadata["resourceVersion"])
        known, was_in_hand = self.state.get(name), name in self._in_hand
        self._in_hand.discard(name)
        self.events += 1
        context = kind, name, uid, version, known
        assert known is None or (known[0] == uid and known[1] <= version), context
        assert known is not None or kind != "MODIFIED", context
        if kind == "DELETED":
            # A kill can also fall between the record of an ADDED and its line.
            self.repeats += known is None
            assert known or was_in_hand or (uid, version) not in self._deleted, context
            self._deleted.add((uid, version))
            self.state.pop(name, None)
            return name
        if known is not None and (kind == "ADDED" or known[1] == version):
            assert was_in_hand, context
            self.repeats += 1
        self.state[name] = uid, version
        return name


class Trial:
    def __init__(self, cluster, namespace, folder, objects, seed):
        self.fold, self.moments = Fold(), collections.Counter()
        self._cluster, self._namespace, self._folder = cluster, namespace, folder
        self._path, self._kubeconfig = folder / "watch.db", cluster.kubeconfig()
        self._names = [f"map-{number}" for number in range(objects)]
        self._rng, self._writer_rng = random.Random(seed), random.Random(-seed)
        self._is_churning = threading.Event()

    def run(self, kills, restart_every):
        """Every other restart of the server falls inside a run, and the rest lose all history."""
        for name in self._names:
            self._cluster.apply(config_map(name, "0", self._namespace))
        self._is_churning.set()
        writer = threading.Thread(target=self._churn)
        writer.start()
        try:
            for number in range(1, kills + 1):
                restarts, remainder = divmod(number, restart_every)
                if not remainder and restarts % 2:
                    for _ in self._names:
                        self._write()
                    self._cluster.expire()
                    self.moments["lost histories"] += 1
                self._run_once(
                    number, functools.partial(self._wait, not (remainder or restarts % 2))
                )
        finally:
            self._is_churning.clear()
            writer.join()
        self._cluster.apply(config_map("zz-last", "0", self._namespace))
        self._run_once(0, lambda output: eventually(lambda: "zz-last" in output.read_text(), 60))
        listed = (o["metadata"] for o in self._cluster.list("ConfigMap", self._namespace, SELECTOR))
        assert self.fold.state == {m["name"]: (m["uid"], int(m["resourceVersion"])) for m in listed}

    def _run_once(self, number, wait):
        form = (blocking, asynchronous, stream_all, command)[number % 4]
        (output := self._folder / "output").write_text("")
        arguments = form, self._kubeconfig, self._namespace, self._path, output
        process = processes().Process(target=_run, args=arguments, daemon=True)
        process.start()
        try:
            wait(output)
        finally:
            os.kill(process.pid, signal.SIGKILL)
            process.join()
        assert process.exitcode == -signal.SIGKILL
        self.fold.add_run(output)
        if number:
            self._note_moment()

    def _wait(self, restarts_server, output):
        rng = self._rng
        if rng.random() < 0.2 and not restarts_server:
            return time.sleep(rng.uniform(0, 0.15))  # While it opens, recovers or loads the file.
        lines = rng.randrange(1, len(self._names) // 5)
        eventually(lambda: output.read_text().count("\n") >= lines, 60)
        if restarts_server:
            self._cluster.restart()
            self.moments["restarts during a run"] += 1
            time.sleep(rng.uniform(0, 3))
        time.sleep(rng.uniform(0, 0.01))

    def _note_moment(self):
        """From a copy, so that it is the next run that recovers the file."""
        with tempfile.TemporaryDirectory() as folder, suppress(sqlite3.OperationalError):
            for file in self._folder.glob("watch.db*"):
                shutil.copy(file, folder)
            with closing(sqlite3.connect(Path(folder, "watch.db"))) as database:
                for (state,) in database.execute(
                    "SELECT state FROM states JOIN queries ON id = query "
                    "WHERE CAST(name AS TEXT) LIKE '%app=test%'"
                ):
                    state = json.loads(state)
                    self.moments["kills in a listing"] += state["next"] != "check"
                    self.moments["kills with an event in hand"] += bool(state["unconfirmed"])
                    for key, kind in state["unconfirmed"].items():
                        if kind == "DELETED":
                            self.fold.deletion_was_in_hand(key.rpartition("/")[2])

    def _churn(self):
        while self._is_churning.is_set():
            self._write()
            time.sleep(0.015)

    def _write(self):
        rng = self._writer_rng
        name, luck = rng.choice(self._names), rng.random()
        with suppress(StatusError, OSError, HTTPException):  # It is gone, or the server is down.
            if luck < 0.25:
                return self._cluster.delete("ConfigMap", f"{self._namespace}/{name}")
            labels = {"app": "other" if luck < 0.35 else "test"}
            self._cluster.apply(config_map(name, str(luck), self._namespace, labels))


def main(kills=200, seed=1):
    with RealCluster(find_assets()) as cluster, tempfile.TemporaryDirectory() as folder:
        trial = Trial(cluster, "default", Path(folder), 300, seed)
        trial.run(kills, restart_every=10)
    fold = trial.fold
    print(f"{kills} kills, {fold.events} events, {fold.repeats} repeats; the fold is the server's")
    print(", ".join(f"{count} {name}" for name, count in trial.moments.items()))
