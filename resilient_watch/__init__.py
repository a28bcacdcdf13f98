"""Watch Kubernetes without losing events.

>>> for event in ResilientWatch().stream(v1.list_namespaced_pod, "default"):
...     print(event["type"], event["object"].metadata.name)
"""

from ._protocol.faults import EventTooLarge, ProtocolError
from ._protocol.status import Status
from ._sharing.store import Key, NotSynced, Store
from .controller import (
    Controller,
    ControllerStatus,
    Finalizer,
    LeaderElection,
    LeadershipLost,
    generation_changed,
)
from .informer import Informer, Subscription, wait_for
from .watch import ResilientWatch

__all__ = [
    "Controller",
    "ControllerStatus",
    "EventTooLarge",
    "Finalizer",
    "Informer",
    "Key",
    "LeaderElection",
    "LeadershipLost",
    "NotSynced",
    "ProtocolError",
    "ResilientWatch",
    "Status",
    "Store",
    "Subscription",
    "generation_changed",
    "wait_for",
]
