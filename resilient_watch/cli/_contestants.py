"""The two loops of the demo. Each folds its events into a dict, as a program would."""

import threading
import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from kubernetes.client import CoreV1Api
from kubernetes.client.exceptions import ApiException
from kubernetes.watch import Watch
from urllib3.exceptions import HTTPError

from .._transport.blocking.threads import start_thread
from ..testing import FakeCluster
from ..watch import ResilientWatch

_RETRY_SECONDS = 0.3


class Seen(NamedTuple):
    type: str
    name: str
    phase: str
    repeat: bool
    inferred: bool


class Contestant(ABC):
    title: str
    manner: str
    _watch: Any

    def __init__(self, cluster: FakeCluster) -> None:
        self.pods: dict[str, str] = {}  # From name to version.
        self.repeats = 0
        self._cluster = cluster
        self._list_pods = CoreV1Api(cluster.client()).list_namespaced_pod
        self._news: list[Seen | str] = []
        self._changed = threading.Condition()
        self._done = threading.Event()

    def __enter__(self) -> None:
        self._thread = start_thread(self._run)

    def __exit__(self, *exc_info: object) -> None:
        self._done.set()
        while self._thread.is_alive():
            self._watch.stop()
            self._cluster.end_watches()  # Older clients notice a stop only then.
            self._thread.join(0.05)

    def catch_up(self, truth: dict[str, str], deadline: float) -> list[Seen | str]:
        """Wait until it knows every pod in `truth`, and return what it has seen meanwhile."""
        with self._changed:
            self._changed.wait_for(
                lambda: truth.items() <= self.pods.items(), deadline - time.monotonic()
            )
            news, self._news = self._news, []
        return news

    @abstractmethod
    def _run(self) -> None: ...

    def _handle(self, event: Any) -> None:
        pod, deleted = event["object"], event["type"] == "DELETED"
        name, version = pod.metadata.name, pod.metadata.resource_version
        with self._changed:
            repeat = not deleted and self.pods.get(name) == version
            self.repeats += repeat
            self.pods[name] = version
            if deleted:
                del self.pods[name]
            seen = Seen(event["type"], name, pod.status.phase, repeat, "inferred" in event)
            self._news.append(seen)
            self._changed.notify()

    def _remark(self, text: str) -> None:
        with self._changed:
            if text not in self._news:
                self._news.append(text)


class Stock(Contestant):
    """The careful form of the usual loop: it resumes where it can, and starts over on a 410."""

    title = "kubernetes.watch.Watch"
    manner = "in a loop that retries and resumes"

    def __init__(self, cluster: FakeCluster) -> None:
        super().__init__(cluster)
        self._watch = Watch()  # type: ignore[no-untyped-call]

    def _run(self) -> None:
        version = None
        while not self._done.is_set():
            try:
                for event in self._watch.stream(
                    self._list_pods, "default", resource_version=version
                ):
                    version = event["object"].metadata.resource_version
                    self._handle(event)
            except (ApiException, HTTPError) as error:
                if isinstance(error, ApiException) and error.status == 410:
                    self._remark("410 raised; the loop starts over")
                    version = None
                else:
                    self._remark("error raised; the loop resumes")
                    self._done.wait(_RETRY_SECONDS)


class Resilient(Contestant):
    title = "ResilientWatch"
    manner = "in a plain for loop"

    def __init__(self, cluster: FakeCluster) -> None:
        super().__init__(cluster)
        self._watch = ResilientWatch(on_error=lambda _: self._remark("reconnects by itself"))

    def _run(self) -> None:
        for event in self._watch.stream(self._list_pods, "default"):
            self._handle(event)
