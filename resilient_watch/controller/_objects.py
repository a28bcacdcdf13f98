"""Reading an object's identity, whether it is a model, a dict or a Struct."""

import re
from collections.abc import Iterable
from typing import Any

from ._source import Source


def field(obj: Any, *path: str) -> Any:
    """Follow the JSON's field names. An attribute may also have the name in snake case."""
    for name in path:
        if isinstance(obj, dict):
            obj = obj.get(name, obj.get(_snake_case(name)))
        else:
            value = getattr(obj, _snake_case(name), None)
            obj = getattr(obj, name, None) if value is None else value
    return obj


def _snake_case(name: str) -> str:
    return name if name.islower() else re.sub("[A-Z]", r"_\g<0>", name).lower()


def _reference(obj: Any, *metadata: str) -> dict[str, Any]:
    reference = {name: field(obj, name) for name in ("apiVersion", "kind")}
    return reference | {name: field(obj, "metadata", name) for name in metadata}


def involved_object(obj: Any, sources: Iterable[Source]) -> dict[str, str]:
    """An Event's reference to `obj`. A Struct may lack its kind, which the stores then supply."""
    about = _reference(obj, "namespace", "name", "uid")
    if not about["name"]:
        raise ValueError(f"record_event takes an object with a name, not {type(obj).__name__}")
    if not about["kind"]:
        key = "/".join(filter(None, (about["namespace"], about["name"])))
        for source in sources:
            entry = source.handle.entry(key)
            if entry and source.kind and about["uid"] in (None, entry.uid):
                about["apiVersion"], about["kind"] = source.kind
                about["uid"] = entry.uid
                break
    return {name: str(value) for name, value in about.items() if value}


def owner_reference(obj: Any) -> dict[str, Any]:
    """The entry for `ownerReferences` that makes `obj` the controlling owner of another object.

    It leaves out `blockOwnerDeletion`, for which some clusters demand another permission.

    >>> metadata = {"name": "setup", "ownerReferences": [owner_reference(guitar)]}
    """
    reference = _reference(obj, "name", "uid")
    if not (reference["uid"] and reference["name"]):
        raise ValueError(
            "an owner needs metadata.uid and metadata.name, so pass an object that came from the "
            "server, and keep both in a transform or a Struct"
        )
    if not (reference["apiVersion"] and reference["kind"]):
        raise ValueError(
            "an owner needs its apiVersion and kind. The items of a list call lack them, so set "
            "them, or pass an informer's object"
        )
    return reference | {"controller": True}
