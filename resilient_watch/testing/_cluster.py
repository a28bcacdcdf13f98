"""The life cycle and the network faults that both clusters have."""

import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

from ._access import CRD, ClusterAccess
from ._listener import Listener

AnyCluster = TypeVar("AnyCluster", bound="Cluster")


class Cluster(ClusterAccess):
    def __init__(self, *manifests: Mapping[str, Any]) -> None:
        super().__init__()
        self._manifests = manifests
        self._started: Listener | None = None

    def __enter__(self: AnyCluster) -> AnyCluster:
        if self._started:
            raise RuntimeError(f"A {type(self).__name__} runs only once: make a new one.")
        with ExitStack() as stack:
            self._started = self._start(stack)
            stack.callback(self._started.close)
            self._populate()
            self._cleanup, self._pid = stack.pop_all(), os.getpid()
        return self

    def __exit__(self, *exc_info: object) -> None:
        if os.getpid() == self._pid:  # A forked child leaves its parent's cluster alone.
            self._cleanup.close()

    @property
    def port(self) -> int:
        """The loopback port that the cluster listens on."""
        return self._listener.port

    def drop(self) -> None:
        """Reset every open connection, as a load balancer that restarts does."""
        self._listener.reset()

    def refuse(self) -> AbstractContextManager[None]:
        """Be down for a block: reset the open connections, and refuse new ones.

        with cluster.refuse():
            cluster.apply(changed)
        """
        return self._listener.refuse()

    @contextmanager
    def freeze(self) -> Iterator[None]:
        """Pass nothing on any connection for a block, and close none.

        A watch caught by this stays open and silent for ever. An ordinary call caught by it gets a
        reset when the block ends, so that one with no timeout does not hang.

            with cluster.freeze():
                cluster.apply(changed)
        """
        listener = self._listener
        try:
            with listener.blackhole():
                yield
        finally:
            self._release_frozen()

    @abstractmethod
    def _start(self, stack: ExitStack) -> Listener:
        """Start the server, and return the listener that clients connect to."""

    @abstractmethod
    def _release_frozen(self) -> None:
        """End a freeze for every connection but the watches."""

    def _populate(self) -> None:
        # Namespaces and CRDs first, since other objects may need them.
        for each in sorted(self._manifests, key=lambda m: m.get("kind") not in ("Namespace", CRD)):
            self.apply(each)

    @property
    def _listener(self) -> Listener:
        if not self._started:
            usage = f"with {type(self).__name__}() as cluster"
            raise RuntimeError(f"This cluster has not started: use `{usage}`.")
        return self._started
