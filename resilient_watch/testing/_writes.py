"""The rules of creating, updating and deleting. Objects arrive here already admitted."""

import uuid
from datetime import datetime, timedelta, timezone

from ._kinds import DEFINITION, DEPLOYMENT, NAMESPACE, NODE, POD, Kind
from ._patches import same
from ._status import Json, StatusError, not_modelled
from ._store import Store, key_of, with_metadata

PERMANENT_NAMESPACES = ("default", "kube-public", "kube-system")
_SET_BY_SERVER = (
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)


def create(store: Store, kind: Kind, obj: Json) -> Json:
    metadata = obj["metadata"]
    if kind.namespaced and _is_deleting(store.get(NAMESPACE, metadata["namespace"])):
        raise StatusError(403, f"namespace {metadata['namespace']} is being terminated")
    if kind.custom and _is_deleting(store.get(DEFINITION, kind.resource)):
        raise StatusError(403, f"the definition of {kind.resource} is being terminated")
    if "resourceVersion" in metadata:
        raise StatusError(500, "resourceVersion should not be set on objects to be created")
    if key_of(obj) in store.objects[kind.resource]:
        message = f'{kind.resource} "{metadata["name"]}" already exists'
        raise StatusError(409, message, "AlreadyExists")
    if kind is DEFINITION:
        obj = _with_status(obj, _established(obj["spec"]))
    elif kind is NODE:  # A node registers itself, status and all.
        obj = {"status": {}, **obj}
    elif kind.status is not None:
        obj = _with_status(obj, None if kind.custom else kind.status)
    generation = 1 if kind.has_generation else None
    return store.put(
        kind,
        with_metadata(obj, uid=str(uuid.uuid4()), generation=generation, creationTimestamp=_time()),
    )


def update(store: Store, kind: Kind, sent: Json, status_only: bool) -> Json:
    old = store.get(kind, key_of(sent))
    before, after = old["metadata"], sent["metadata"]
    if kind.update_needs_version and "resourceVersion" not in after:
        raise StatusError(422, "metadata.resourceVersion: must be specified for an update")
    check_preconditions(kind, old, after, "resourceVersion")
    if after.get("uid", before["uid"]) != before["uid"]:
        raise StatusError(422, "metadata.uid: field is immutable")

    new = with_metadata(sent, **{field: before.get(field) for field in _SET_BY_SERVER})
    if status_only:
        metadata = before if kind.custom else new["metadata"]
        if kind is DEPLOYMENT:
            metadata = with_metadata(new, labels=before.get("labels"))["metadata"]
        status = sent.get("status", None if kind.custom else {})
        new = _with_status({**old, "metadata": metadata}, status)
    else:
        if kind.status is not None:
            new = _with_status(new, old.get("status"))
        if not same(_desired_state(kind, old), _desired_state(kind, new)):
            new = _next_generation(new)

    finalizers = new["metadata"].get("finalizers", [])
    if _is_deleting(old) and any(each not in before.get("finalizers", ()) for each in finalizers):
        raise StatusError(422, "no new finalizers can be added if the object is being deleted")
    if _may_be_removed(store, kind, new):
        _remove(store, kind, old)
        return new
    return old if same(old, new) else store.put(kind, new)


def delete(store: Store, kind: Kind, key: str, options: Json) -> Json | None:
    """Delete an object, or mark it for deletion. Return it, or None to answer with a Status."""
    obj = store.get(kind, key)
    if options.get("propagationPolicy", "Background") != "Background":
        raise not_modelled("garbage collection, which this propagationPolicy needs")
    if kind is NAMESPACE and key in PERMANENT_NAMESPACES:
        raise StatusError(403, "this namespace may not be deleted")
    check_preconditions(kind, obj, options.get("preconditions") or {}, "uid", "resourceVersion")

    if kind not in (POD, NAMESPACE, DEFINITION) and "finalizers" not in obj["metadata"]:
        _remove(store, kind, obj)
        return obj if kind.delete_returns_object else None

    grace = _grace_period(obj, options) if kind is POD else 0
    if not _is_deleting(obj) or grace < obj["metadata"]["deletionGracePeriodSeconds"]:
        obj = obj if _is_deleting(obj) else _next_generation(obj)
        if kind is NAMESPACE:
            obj = _with_status(obj, {"phase": "Terminating"})
        marks = {"deletionTimestamp": _time(grace), "deletionGracePeriodSeconds": grace}
        obj = store.put(kind, with_metadata(obj, **marks))
    if _may_be_removed(store, kind, obj):
        _remove(store, kind, obj)
    else:
        for inner_kind, inner_key in _contents(store, kind, obj):
            delete(store, inner_kind, inner_key, {"gracePeriodSeconds": 0})
    return obj


def check_preconditions(kind: Kind, obj: Json, expected: Json, *fields: str) -> None:
    metadata = obj["metadata"]
    for field in fields:
        if expected.get(field) not in (None, metadata[field]):
            raise StatusError(
                409,
                f'Operation cannot be fulfilled on {kind.resource} "{metadata["name"]}": '
                f"its {field} is {metadata[field]}, not {expected[field]}",
            )


def _remove(store: Store, kind: Kind, obj: Json) -> None:
    """Remove an object, then a namespace or definition that was waiting only for that."""
    store.remove(kind, key_of(obj))
    for outer, name in (NAMESPACE, obj["metadata"].get("namespace")), (DEFINITION, kind.resource):
        container = store.objects[outer.resource].get(name)
        if container and _may_be_removed(store, outer, container):
            store.remove(outer, name)


def _is_deleting(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def _may_be_removed(store: Store, kind: Kind, obj: Json) -> bool:
    """Whether an object is being deleted, with no grace period, finalizer or content left."""
    metadata = obj["metadata"]
    return (
        metadata.get("deletionGracePeriodSeconds") == 0
        and "finalizers" not in metadata
        and not _contents(store, kind, obj)
    )


def _contents(store: Store, kind: Kind, obj: Json) -> list[tuple[Kind, str]]:
    """Return the objects that must go before a namespace or a definition can."""
    name = obj["metadata"]["name"]
    return [
        (inner, key)
        for inner in {each.resource: each for each in store.kinds}.values()
        if kind is NAMESPACE or (kind is DEFINITION and inner.resource == name)
        for key in store.objects[inner.resource]
        if kind is DEFINITION or key.startswith(f"{name}/")
    ]


def _grace_period(pod: Json, options: Json) -> int:
    if not pod["spec"].get("nodeName") or pod["status"].get("phase") in ("Succeeded", "Failed"):
        return 0
    default = pod["spec"].get("terminationGracePeriodSeconds", 30)
    return int(options.get("gracePeriodSeconds", default))


def _desired_state(kind: Kind, obj: Json) -> Json:
    """Return the part of an object whose change starts a new generation."""
    return {**obj, "metadata": obj["metadata"].get("annotations") if kind is DEPLOYMENT else None}


def _next_generation(obj: Json) -> Json:
    generation = obj["metadata"].get("generation")
    return with_metadata(obj, generation=generation and generation + 1)


def _with_status(obj: Json, status: Json | None) -> Json:
    rest = {field: value for field, value in obj.items() if field != "status"}
    return rest if status is None else {**rest, "status": status}


def _established(spec: Json) -> Json:
    return {
        "conditions": [{"type": t, "status": "True"} for t in ("NamesAccepted", "Established")],
        "acceptedNames": spec["names"],
        "storedVersions": [each["name"] for each in spec["versions"] if each.get("storage")],
    }


def _time(from_now: int = 0) -> str:
    return f"{datetime.now(timezone.utc) + timedelta(seconds=from_now):%Y-%m-%dT%H:%M:%SZ}"
