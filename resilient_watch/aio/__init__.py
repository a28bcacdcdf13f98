"""The watch, the informer and the controller, for `kubernetes.aio` and `kubernetes_asyncio`.

>>> async with ResilientWatch() as watch:
...     async for event in watch.stream(v1.list_namespaced_pod, "default"):
...         print(event["type"], event["object"].metadata.name)
"""

from ..controller import Finalizer, LeaderElection
from ..informer._asyncio import Informer, Subscription, wait_for
from .controller import Controller, run_all
from .watch import ResilientWatch

__all__ = [
    "Controller",
    "Finalizer",
    "Informer",
    "LeaderElection",
    "ResilientWatch",
    "Subscription",
    "run_all",
    "wait_for",
]
