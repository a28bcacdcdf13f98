"""Watch Kubernetes without losing events.

>>> for event in ResilientWatch().stream(v1.list_namespaced_pod, "default"):
...     print(event["type"], event["object"].metadata.name)
"""

import importlib
from typing import TYPE_CHECKING

from ._cache.checkpoint import CheckpointError
from ._protocol.errors import EventTooLarge, ProtocolError
from ._protocol.status import Status

if TYPE_CHECKING:
    from .controller import (
        Controller,
        ControllerStatus,
        Finalizer,
        LeaderElection,
        LeadershipLost,
        PermanentError,
        generation_changed,
        owner_reference,
        run_all,
    )
    from .informer import Informer, Key, NotSynced, Store, Subscription, wait_for
    from .watch import ResilientWatch
else:
    # These need the blocking client, whose import takes a second or more. The command's `--help`
    # and programs on `kubernetes_asyncio` have no use for it.
    def __getattr__(name):
        homes = ["watch"] if name == "ResilientWatch" else ["informer", "controller"]
        for home in homes if name in __all__ else ():
            if value := getattr(importlib.import_module(f".{home}", __name__), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__all__ = [
    "CheckpointError",
    "Controller",
    "ControllerStatus",
    "EventTooLarge",
    "Finalizer",
    "Informer",
    "Key",
    "LeaderElection",
    "LeadershipLost",
    "NotSynced",
    "PermanentError",
    "ProtocolError",
    "ResilientWatch",
    "Status",
    "Store",
    "Subscription",
    "generation_changed",
    "owner_reference",
    "run_all",
    "wait_for",
]
