"""Write an operator as one reconcile function.

>>> Controller(Informer(v1.list_namespaced_pod, "default"), reconcile).run()
"""

from ._blocking import Controller, run_all
from ._callbacks import PermanentError
from ._election import LeaderElection
from ._elector import LeadershipLost
from ._finalizer import Finalizer
from ._objects import owner_reference
from ._status import ControllerStatus
from ._triggers import generation_changed

__all__ = [
    "Controller",
    "ControllerStatus",
    "Finalizer",
    "LeaderElection",
    "LeadershipLost",
    "PermanentError",
    "generation_changed",
    "owner_reference",
    "run_all",
]
