"""The table's columns for each kind. Only the fields named here are parsed."""

from datetime import datetime
from typing import Any, ClassVar

from msgspec import Struct, field

from .._protocol.errors import dig


class _Part(Struct, rename="camel", gc=False):
    pass


class Metadata(_Part):
    name: str = ""
    namespace: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: Any = None


class Summary(_Part):
    # From each heading to its least width, which leaves room for values that may come later.
    HEADINGS: ClassVar[dict[str, int]] = {}
    AGED: ClassVar[bool] = True

    metadata: Metadata

    def cells(self) -> list[str]:
        """Return one cell for each heading."""
        raise NotImplementedError


class _Any(Summary):
    HEADINGS: ClassVar = {"STATUS": len("Terminating")}

    status: Any = None

    def cells(self) -> list[str]:
        if self.metadata.deletion_timestamp:
            return ["Terminating"]
        phase, conditions = dig(self.status, "phase"), dig(self.status, "conditions")
        if phase and isinstance(phase, str):
            return [phase]
        holds = {
            str(dig(each, "type")): dig(each, "status") == "True"
            for each in (conditions if isinstance(conditions, list) else ())
        }
        for name in ("Failed", "Complete", "Ready", "Available", "Established"):
            if holds.get(name):
                return [name]
        return ["NotReady" if "Ready" in holds else "-"]


class _Data(Summary):
    HEADINGS: ClassVar = {"DATA": 0}

    data: dict[str, Any] = field(default_factory=dict)
    binary_data: dict[str, Any] = field(default_factory=dict)

    def cells(self) -> list[str]:
        return [str(len(self.data) + len(self.binary_data))]


class _Wanted(_Part):
    replicas: int = 1


class _Counts(_Part):
    ready_replicas: int = 0
    available_replicas: int = 0
    number_ready: int = 0
    number_available: int = 0
    desired_number_scheduled: int = 0


class _Replicated(Summary):
    HEADINGS: ClassVar = {"READY": 0, "AVAILABLE": 0}

    spec: _Wanted = field(default_factory=_Wanted)
    status: _Counts = field(default_factory=_Counts)

    def cells(self) -> list[str]:
        status = self.status
        return [f"{status.ready_replicas}/{self.spec.replicas}", str(status.available_replicas)]


class _DaemonSet(_Replicated):
    def cells(self) -> list[str]:
        status = self.status
        ready = f"{status.number_ready}/{status.desired_number_scheduled}"
        return [ready, str(status.number_available)]


class _Involved(_Part):
    kind: str = ""
    name: str = ""


class _Event(Summary):
    HEADINGS: ClassVar = {"TYPE": len("Warning"), "REASON": 16, "MESSAGE": 0}
    AGED: ClassVar = False

    type: str = ""
    reason: str = ""
    # The core group and events.k8s.io have different names for the same two fields.
    message: str = ""
    note: str = ""
    involved_object: _Involved | None = None
    regarding: _Involved | None = None

    def cells(self) -> list[str]:
        about = self.involved_object or self.regarding or _Involved()
        message = f"{about.kind.lower()}/{about.name}: {(self.message or self.note).strip()}"
        return [self.type or "-", self.reason or "-", message]


class _Cause(_Part):
    reason: str = ""
    exit_code: int = 0


class _State(_Part):
    waiting: _Cause | None = None
    terminated: _Cause | None = None

    def reason(self) -> str:
        if ended := self.terminated:
            return ended.reason or f"ExitCode:{ended.exit_code}"
        return self.waiting.reason if self.waiting else ""


class _ContainerStatus(_Part):
    name: str = ""
    ready: bool = False
    started: bool | None = None
    restart_count: int = 0
    state: _State = field(default_factory=_State)


class _Container(_Part):
    name: str = ""
    restart_policy: str = ""


class _PodSpec(_Part):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


class _PodStatus(_Part):
    phase: str = "-"
    reason: str = ""
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()


class _Pod(Summary):
    HEADINGS: ClassVar = {"READY": 0, "STATUS": len("ContainerCreating"), "RESTARTS": 0}

    spec: _PodSpec = field(default_factory=_PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)

    def cells(self) -> list[str]:
        spec, status = self.spec, self.status
        sidecars = {each.name for each in spec.init_containers if each.restart_policy == "Always"}
        counted = [each for each in status.init_container_statuses if each.name in sidecars]
        counted += status.container_statuses
        ready = f"{sum(each.ready for each in counted)}/{len(spec.containers) + len(sidecars)}"
        if state := self._initializing(sidecars):
            counted = list(status.init_container_statuses)
        if self.metadata.deletion_timestamp and status.phase not in ("Succeeded", "Failed"):
            state = "Terminating"
        return [ready, state or self._state(), str(sum(each.restart_count for each in counted))]

    def _initializing(self, sidecars: set[str]) -> str | None:
        for done, each in enumerate(self.status.init_container_statuses):
            ended = each.state.terminated
            if (ended and not ended.exit_code) or (each.name in sidecars and each.started):
                continue
            reason = each.state.reason()
            if reason in ("", "PodInitializing"):
                reason = f"{done}/{len(self.spec.init_containers)}"
            return f"Init:{reason}"
        return None

    def _state(self) -> str:
        containers = self.status.container_statuses
        for each in containers:
            reason = each.state.reason()
            if reason and not (reason == "Completed" and any(c.ready for c in containers)):
                return reason
        return self.status.reason or self.status.phase


_BY_RESOURCE: dict[str, type[Summary]] = {
    "pods": _Pod,
    "configmaps": _Data,
    "secrets": _Data,
    "events": _Event,
    "events.events.k8s.io": _Event,
    "deployments.apps": _Replicated,
    "replicasets.apps": _Replicated,
    "statefulsets.apps": _Replicated,
    "daemonsets.apps": _DaemonSet,
}


def summary_type(resource: str) -> type[Summary]:
    return _BY_RESOURCE.get(resource, _Any)


def age(created: datetime | None, now: float) -> str:
    if created is None:
        return "-"
    seconds = max(int(now - created.timestamp()), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
