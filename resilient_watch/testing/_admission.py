"""Validates and normalizes an object that a client has sent. It never looks at the store."""

import base64
import random
from typing import Any

from .._protocol.selectors import is_label_key, is_label_value, is_subdomain
from ._kinds import DEFINITION, EVENT, NAMESPACE, RBAC, SECRET, Kind, defined_by
from ._status import Json, StatusError

_METADATA = {
    **dict.fromkeys(("name", "generateName", "namespace", "uid", "resourceVersion"), str),
    **dict.fromkeys(("labels", "annotations"), dict),
    **dict.fromkeys(("finalizers", "ownerReferences"), list),
}
_TYPE_FIELDS = ("kind", "apiVersion")


def admit(kind: Kind, body: Any, namespace: str | None, name: str | None = None) -> Json:
    """Return `body` in the form that is stored. `namespace` and `name` come from the URL."""
    if not isinstance(body, dict):
        raise StatusError(400, f"the body must be a {kind.name} object")
    for field, expected in kind.type_fields.items():
        if (body.get(field) or (None if kind.custom else expected)) != expected:
            raise StatusError(400, f"{field} must be {expected!r}, not {body.get(field)!r}")
    content = {k: v for k, v in body.items() if k not in (*_TYPE_FIELDS, "metadata")}
    metadata = _metadata(kind, body.get("metadata") or {}, namespace, name)
    if kind.schema is not None:
        return {"metadata": metadata, **_prune(content, kind.schema)}
    return _built_in(kind, {"metadata": metadata, **_without_nulls(content)})


def _metadata(kind: Kind, sent: Any, namespace: str | None, name: str | None) -> Json:
    if not isinstance(sent, dict):
        raise StatusError(400, "metadata must be an object")
    metadata = {field: sent[field] for field in _METADATA if sent.get(field)}
    for field, value in metadata.items():
        if not isinstance(value, _METADATA[field]):
            raise StatusError(400, f"metadata.{field} must be a {_METADATA[field].__name__}")
    _require_string_maps(metadata, "labels", "annotations")

    if not kind.namespaced:
        metadata.pop("namespace", None)
    elif metadata.setdefault("namespace", namespace) != namespace:
        raise StatusError(400, "the namespace of the object does not match the one in the URL")
    if name is not None and metadata.get("name") != name:
        raise StatusError(400, "the name of the object does not match the one in the URL")
    if "name" not in metadata:
        if "generateName" not in metadata:
            raise StatusError(422, "metadata.name: name or generateName is required")
        suffix = "".join(random.SystemRandom().choices("bcdfghjklmnpqrstvwxz2456789", k=5))
        metadata["name"] = metadata["generateName"][:58] + suffix

    any_name = kind is EVENT or kind.api_version == RBAC
    if "/" in metadata["name"] or not (any_name or is_subdomain(metadata["name"])):
        raise StatusError(422, f"metadata.name: {metadata['name']!r} is not a lower-case DNS name")
    for key, value in metadata.get("labels", {}).items():
        if not (is_label_key(key) and is_label_value(value)):
            raise StatusError(422, f"metadata.labels: {key}={value} is not a valid label")
    return metadata


def _built_in(kind: Kind, obj: Json) -> Json:
    _require_string_maps(obj, "data", "stringData")
    if not all(isinstance(obj.get(field, {}), dict) for field in ("spec", "status")):
        raise StatusError(400, "spec and status must be objects")
    if kind.status is not None or kind.name == "Lease":
        obj.setdefault("spec", {})
    if kind is SECRET:
        obj.setdefault("type", "Opaque")
        for key, text in obj.pop("stringData", {}).items():
            obj.setdefault("data", {})[key] = base64.b64encode(text.encode()).decode()
    elif kind is NAMESPACE:
        metadata = obj["metadata"]
        label = {"kubernetes.io/metadata.name": metadata["name"]}
        metadata["labels"] = {**metadata.get("labels", {}), **label}
    elif kind is DEFINITION:
        defined_by(obj)
    if not obj.get("data"):
        obj.pop("data", None)
    return obj


def _require_string_maps(parent: Json, *fields: str) -> None:
    for field in fields:
        found = parent.get(field, {})
        if not isinstance(found, dict) or not all(isinstance(v, str) for v in found.values()):
            raise StatusError(400, f"{field} must map strings to strings")


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _prune(value: Any, schema: Json, keep_unknown: bool = False) -> Any:
    """Drop the fields that a custom kind's schema does not name, and fill in its defaults."""
    keep_unknown = keep_unknown or schema.get("x-kubernetes-preserve-unknown-fields", False)
    if isinstance(value, list):
        return [_prune(item, schema.get("items", {}), keep_unknown) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    embedded = (*_TYPE_FIELDS, "metadata") if schema.get("x-kubernetes-embedded-resource") else ()
    others = schema.get("additionalProperties")
    pruned = {}
    for name, each in value.items():
        rule = properties.get(name, {"nullable": True} if others is True else others)
        if name in embedded or (not rule and keep_unknown):
            pruned[name] = each
        elif rule and (each is not None or rule.get("nullable")):
            pruned[name] = _prune(each, rule)
    for name, rule in properties.items():
        if "default" in rule and name not in pruned:
            pruned[name] = _prune(rule["default"], rule)
    return pruned
