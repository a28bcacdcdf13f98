"""Write an operator as one reconcile function.

>>> Controller(Informer(v1.list_namespaced_pod, "default"), reconcile).run()
"""

from ._controller import Controller, ControllerStatus
from ._election import LeaderElection, LeadershipLost
from ._finalizer import Finalizer
from ._triggers import generation_changed

__all__ = [
    "Controller",
    "ControllerStatus",
    "Finalizer",
    "LeaderElection",
    "LeadershipLost",
    "generation_changed",
]
