"""`ResilientWatch`, `Informer` and `wait_for` for `kubernetes.aio` and `kubernetes_asyncio`.

>>> async with ResilientWatch() as watch:
...     async for event in watch.stream(v1.list_namespaced_pod, "default"):
...         print(event["type"], event["object"].metadata.name)
"""

from ..informer._asyncio import Informer, Subscription, wait_for
from .watch import ResilientWatch

__all__ = ["Informer", "ResilientWatch", "Subscription", "wait_for"]
