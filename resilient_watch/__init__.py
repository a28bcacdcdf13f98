"""Watch Kubernetes without losing events.

>>> for event in ResilientWatch().stream(v1.list_namespaced_pod, "default"):
...     print(event["type"], event["object"].metadata.name)
"""

from ._protocol.faults import EventTooLarge, ProtocolError
from ._protocol.status import Status
from ._sharing.store import Key, NotSynced, Store
from .informer import Informer, Subscription, wait_for
from .watch import ResilientWatch

__all__ = [
    "EventTooLarge",
    "Informer",
    "Key",
    "NotSynced",
    "ProtocolError",
    "ResilientWatch",
    "Status",
    "Store",
    "Subscription",
    "wait_for",
]
