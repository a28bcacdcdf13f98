"""What a pod's status says about the container whose log is followed."""

from enum import Flag, auto
from typing import Any, NamedTuple

from ..errors import dig

_STATUSES = ("containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses")
_FINAL_PHASES = ("Succeeded", "Failed")


class RunState(Flag):
    UNKNOWN = auto()  # The pod cannot be read, or does not say.
    RUNNING = auto()  # Or has yet to start.
    ENDED = auto()
    PREVIOUS = auto()  # It has ended, and the node serves its log with `previous=true`.
    OVER = ENDED | PREVIOUS


class Container(NamedTuple):
    """Each run of a container has a log of its own, and is known here by its restart count."""

    pod_uid: str | None
    state: RunState
    current: int  # The run whose log a plain request gets.
    previous: int  # The run whose log `previous=true` gets.


def find_container(pod: Any, name: str | None) -> Container | None:
    """None if the pod does not say. Without a name, the server takes the only container."""
    name = name or dig((dig(pod, "spec", "containers") or [None])[0], "name")
    statuses = [status for field in _STATUSES for status in dig(pod, "status", field) or ()]
    status = next((each for each in statuses if name in (None, dig(each, "name"))), None)
    state, phase = dig(status, "state") or {}, dig(pod, "status", "phase")
    if not state and phase not in ("Pending", *_FINAL_PHASES):
        return None
    run = dig(status, "restartCount") or 0
    backing_off = "waiting" in state and bool(run or dig(status, "lastState"))
    # An evicted pod may keep the states that its containers had.
    ended = backing_off or "terminated" in state or phase in _FINAL_PHASES
    run_state = RunState.ENDED if ended else RunState.RUNNING
    return Container(dig(pod, "metadata", "uid"), run_state, run, run if backing_off else run - 1)
