"""The kinds that the fake serves, and the ways in which they differ from one another."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ._status import Json, StatusError, not_modelled


@dataclass(frozen=True)
class Kind:
    """One version of one resource."""

    api_version: str
    name: str
    short_names: tuple[str, ...] = ()
    irregular_plural: str = ""
    namespaced: bool = True
    status: Json | None = None  # A new object's status. None if there is no status subresource.
    has_generation: bool = False
    # The selectable fields besides name and namespace, each with its default.
    fields: dict[str, str] = field(default_factory=dict)
    update_needs_version: bool = False
    update_creates: bool = False
    delete_returns_object: bool = False
    schema: Json | None = None  # Only a custom kind has one.

    @property
    def plural(self) -> str:
        return self.irregular_plural or f"{self.name.lower()}s"

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def resource(self) -> str:
        """PLURAL.GROUP, which is the same for all versions. It is also the name of a CRD."""
        return f"{self.plural}.{self.group}".rstrip(".")

    @property
    def custom(self) -> bool:
        return self.schema is not None

    @property
    def type_fields(self) -> Json:
        return {"kind": self.name, "apiVersion": self.api_version}


def _workload(api_version: str, name: str, short: str, counters: str = "") -> Kind:
    status = dict.fromkeys(counters.split(), 0)
    return Kind(api_version, name, (short,), status=status, has_generation=True)


def _text_fields(names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "")


RBAC = "rbac.authorization.k8s.io/v1"
_PENDING = {"phase": "Pending"}
_NO_ADDRESS: Json = {"loadBalancer": {}}
_DAEMON_COUNTERS = "currentNumberScheduled desiredNumberScheduled numberMisscheduled numberReady"
NAMESPACE = Kind(
    "v1",
    "Namespace",
    ("ns",),
    namespaced=False,
    status={"phase": "Active"},
    fields={"status.phase": ""},
)
POD = Kind(
    "v1",
    "Pod",
    ("po",),
    status=_PENDING,
    has_generation=True,
    delete_returns_object=True,
    fields={
        **_text_fields("spec.nodeName spec.serviceAccountName"),
        **_text_fields("status.phase status.podIP status.nominatedNodeName"),
        "spec.restartPolicy": "Always",
        "spec.schedulerName": "default-scheduler",
        "spec.hostNetwork": "false",
    },
)
NODE = Kind(
    "v1", "Node", ("no",), namespaced=False, status={}, fields={"spec.unschedulable": "false"}
)
SECRET = Kind("v1", "Secret", fields={"type": ""})
_EVENT_FIELDS = _text_fields(
    "reason type involvedObject.kind involvedObject.namespace involvedObject.name "
    "involvedObject.uid involvedObject.apiVersion involvedObject.fieldPath"
)
EVENT = Kind("v1", "Event", ("ev",), update_creates=True, fields=_EVENT_FIELDS)
DEPLOYMENT = _workload("apps/v1", "Deployment", "deploy")
DEFINITION = Kind(
    "apiextensions.k8s.io/v1",
    "CustomResourceDefinition",
    ("crd", "crds"),
    namespaced=False,
    status={},
    has_generation=True,
    update_needs_version=True,
)
BUILT_IN = (
    NAMESPACE,
    POD,
    NODE,
    SECRET,
    EVENT,
    Kind("v1", "ConfigMap", ("cm",)),
    Kind("v1", "ServiceAccount", ("sa",), delete_returns_object=True),
    Kind(
        "v1",
        "Service",
        ("svc",),
        status=_NO_ADDRESS,
        update_creates=True,
        delete_returns_object=True,
    ),
    Kind("v1", "PersistentVolumeClaim", ("pvc",), status=_PENDING, delete_returns_object=True),
    DEPLOYMENT,
    _workload("apps/v1", "ReplicaSet", "rs", "replicas"),
    _workload("apps/v1", "StatefulSet", "sts", "replicas availableReplicas"),
    _workload("apps/v1", "DaemonSet", "ds", _DAEMON_COUNTERS),
    _workload("batch/v1", "CronJob", "cj"),
    Kind("batch/v1", "Job", status={}, has_generation=True),
    Kind(
        "networking.k8s.io/v1",
        "Ingress",
        ("ing",),
        "ingresses",
        status=_NO_ADDRESS,
        has_generation=True,
    ),
    Kind("coordination.k8s.io/v1", "Lease", update_needs_version=True, update_creates=True),
    Kind(RBAC, "Role"),
    Kind(RBAC, "RoleBinding"),
    Kind(RBAC, "ClusterRole", namespaced=False),
    Kind(RBAC, "ClusterRoleBinding", namespaced=False),
    DEFINITION,
)


def defined_by(definition: Json) -> list[Kind]:
    """Return the kinds that a CustomResourceDefinition serves, one for each version."""
    try:
        spec = definition["spec"]
        names = spec["names"]
        if spec.get("conversion", {}).get("strategy", "None") != "None":
            raise not_modelled("conversion webhooks")
        if definition["metadata"]["name"] != (name := f"{names['plural']}.{spec['group']}"):
            raise StatusError(422, f"metadata.name must be {name!r}")
        return [
            Kind(
                f"{spec['group']}/{version['name']}",
                names["kind"],
                tuple(names.get("shortNames", ())),
                names["plural"],
                namespaced=spec["scope"] == "Namespaced",
                status=version.get("subresources", {}).get("status"),
                has_generation=True,
                fields={each["jsonPath"][1:]: "" for each in version.get("selectableFields", ())},
                update_needs_version=True,
                schema=version["schema"]["openAPIV3Schema"],
            )
            for version in spec["versions"]
            if version["served"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise StatusError(422, f"a field of the definition is missing or wrong: {error}") from None


def discovery(kinds: Iterable[Kind]) -> dict[str, Json]:
    """Return the documents that tell a client what is served, by path."""
    groups: list[Json] = []
    documents: dict[str, Json] = {
        "version": _VERSION,
        "api": {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []},
        "apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": groups},
    }
    for kind in kinds:
        path = f"{'apis' if kind.group else 'api'}/{kind.api_version}"
        version = {"groupVersion": kind.api_version, "version": path.rpartition("/")[2]}
        if kind.group and f"apis/{kind.group}" not in documents:
            groups.append({"name": kind.group, "versions": [], "preferredVersion": version})
            documents[f"apis/{kind.group}"] = {"kind": "APIGroup", "apiVersion": "v1", **groups[-1]}
        if path not in documents:
            documents[path] = {"kind": "APIResourceList", "groupVersion": kind.api_version}
            if kind.group:
                documents[f"apis/{kind.group}"]["versions"].append(version)
        documents[path].setdefault("resources", []).extend(_resources(kind))
    return documents


def _resources(kind: Kind) -> Iterable[Json]:
    common = {"kind": kind.name, "namespaced": kind.namespaced}
    verbs = ["get", "patch", "update"]
    yield {
        "name": kind.plural,
        "singularName": kind.name.lower(),
        "verbs": sorted([*verbs, "create", "delete", "deletecollection", "list", "watch"]),
        **common,
        **({"shortNames": list(kind.short_names)} if kind.short_names else {}),
    }
    if kind.status is not None:
        yield {"name": f"{kind.plural}/status", "singularName": "", "verbs": verbs, **common}


_VERSION = {
    "major": "1",
    "minor": "34",
    "gitVersion": "v1.34.0-fake",
    **_text_fields("gitCommit gitTreeState buildDate goVersion compiler platform"),
}
