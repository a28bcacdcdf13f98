"""The demo's two watch loops. The events of each are folded into what its users believe."""

import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import CoreV1Api
from kubernetes.client.exceptions import ApiException
from kubernetes.watch import Watch
from urllib3.exceptions import HTTPError

from .._transport.blocking.threads import start_thread
from ..testing import FakeCluster
from ..watch import ResilientWatch
from ._console import EVENT_STYLES

_RETRY_SECONDS = 0.3


class Cell(NamedTuple):
    text: str
    style: str = "dim"


class DemoWatcher:
    """Runs a subclass's loop on a thread, and keeps a log of what it sees."""

    heading: tuple[Cell, Cell]

    def __init__(self, cluster: FakeCluster) -> None:
        self.pods: dict[str, str] = {}  # From name to resource version.
        self.repeats = 0
        self._cluster = cluster
        self._list_pods = CoreV1Api(cluster.client()).list_namespaced_pod
        self._log: list[Cell] = []
        self._changed = threading.Condition()
        self._done = threading.Event()

    def start(self) -> None:
        """As a new process would: the loop keeps nothing in memory from an earlier one."""
        self._done.clear()
        self._watch = self._new_watch()
        self._thread = start_thread(self._run)

    def stop(self) -> None:
        self._done.set()
        while self._thread.is_alive():
            self._watch.stop()
            self._cluster.end_watches()  # An older client notices stop() only when its watch ends.
            self._thread.join(0.05)

    def catch_up(self, pods: dict[str, str], deadline: float) -> list[Cell]:
        """Wait until the loop has seen all of `pods`, and return the new part of its log."""
        with self._changed:
            timeout = deadline - time.monotonic()
            self._changed.wait_for(lambda: pods.items() <= self.pods.items(), timeout)
            log, self._log = self._log, []
        return log

    def _new_watch(self) -> Any:
        raise NotImplementedError

    def _run(self) -> None:
        raise NotImplementedError

    def _handle(self, event: Any) -> None:
        pod, deleted = event["object"], event["type"] == "DELETED"
        name, version = pod.metadata.name, pod.metadata.resource_version
        with self._changed:
            repeat = not deleted and self.pods.get(name) == version
            self.repeats += repeat
            self.pods[name] = version
            if deleted:
                del self.pods[name]
            marks = "  (repeat)" * repeat + "  (inferred)" * ("inferred" in event)
            phase = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase
            text = f"{event['type']:<8}  {name}  {phase}{marks}"
            self._log.append(Cell(text, EVENT_STYLES[event["type"]]))
            self._changed.notify()

    def _note(self, text: str) -> None:
        with self._changed:
            if Cell(text) not in self._log:
                self._log.append(Cell(text))


class StockWatcher(DemoWatcher):
    """The usual loop, written with care: it resumes where it can, and starts over on a 410."""

    heading = Cell("kubernetes.watch.Watch", "bold"), Cell("in a loop that retries and resumes")

    def _new_watch(self) -> Any:
        return Watch()  # type: ignore[no-untyped-call]

    def _run(self) -> None:
        version = None
        while not self._done.is_set():
            events = self._watch.stream(self._list_pods, "default", resource_version=version)
            try:
                for event in events:
                    version = event["object"].metadata.resource_version
                    self._handle(event)
            except (ApiException, HTTPError) as error:
                if isinstance(error, ApiException) and error.status == 410:
                    self._note("410 raised; the loop starts over")
                    version = None
                elif not self._done.is_set():
                    self._note("error raised; the loop resumes")
                    self._done.wait(_RETRY_SECONDS)


class ResilientWatcher(DemoWatcher):
    heading = Cell("ResilientWatch", "bold"), Cell("in a plain for loop, with checkpoint=")

    def __init__(self, cluster: FakeCluster, checkpoint: Path) -> None:
        super().__init__(cluster)
        self._checkpoint = checkpoint

    def _new_watch(self) -> Any:
        return ResilientWatch(
            checkpoint=self._checkpoint, on_error=lambda _: self._note("reconnects by itself")
        )

    def _run(self) -> None:
        for event in self._watch.stream(self._list_pods, "default"):
            self._handle(event)
