"""The three kinds of patch. Each returns a new document, and does not change its target."""

import json
from typing import Any

import jsonpatch

from ._status import Json, StatusError, not_modelled

# The merge key of each list that we can merge, or "" for a list of strings. For any other list,
# only the kind's Go type says whether a patch merges into it or replaces it.
_MERGE_KEYS = {
    "finalizers": "",
    "ownerReferences": "uid",
    "conditions": "type",
    "containers": "name",
    "initContainers": "name",
    "env": "name",
}
_INSTEAD = "send a JSON patch (a list of operations) or replace the object"


def same(left: Any, right: Any) -> bool:
    """Compare as JSON, in which `true` is not 1."""
    return json.dumps(left, sort_keys=True) == json.dumps(right, sort_keys=True)


def merge_patch(target: Any, patch: Any, strategic: bool = False, field: str = "") -> Any:
    """Apply a JSON merge patch (RFC 7386), or its strategic variant."""
    if strategic and isinstance(patch, list):
        return _merge_list(target or [], patch, field)
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if strategic and name.startswith("$"):
            raise not_modelled(f"the strategic merge directive {name}", _INSTEAD)
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge_patch(merged.get(name), value, strategic, name)
    return merged


def _merge_list(target: list[Any], patch: list[Any], field: str) -> list[Any]:
    if not target:
        return [merge_patch(None, item, strategic=True) for item in patch]
    if field not in _MERGE_KEYS:
        raise not_modelled(f"a strategic merge into the list {field!r}", _INSTEAD)
    key = _MERGE_KEYS[field]
    try:
        old, new = ({(i[key] if key else i): i for i in items} for items in (target, patch))
    except (KeyError, TypeError):
        raise StatusError(500, f"an item of {field!r} lacks its merge key {key!r}") from None
    # The patch sets the order. An item that it omits stays ahead of the items it used to precede.
    indexes = {name: index for index, name in enumerate(old)}
    omitted = [name for name in old if name not in new]
    merged = []
    for name, item in new.items():
        while omitted and indexes[omitted[0]] < indexes.get(name, 0):
            merged.append(old[omitted.pop(0)])
        merged.append(merge_patch(old.get(name), item, strategic=True))
    return merged + [old[name] for name in omitted]


def json_patch(target: Json, operations: list[Json]) -> Any:
    """Apply a JSON patch (RFC 6902)."""
    for step in operations:
        try:
            parent, member = jsonpatch.JsonPointer(step["path"]).to_last(target)
            # Unlike the RFC, the server lets a missing member be replaced, or be tested as null.
            if isinstance(parent, dict) and member is not None and member not in parent:
                if step["op"] == "test" and step.get("value") is None:
                    continue
                if step["op"] == "replace":
                    step = {**step, "op": "add"}
            target = jsonpatch.apply_patch(target, [step])
        except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException, KeyError, TypeError):
            raise StatusError(422, f"this operation failed: {json.dumps(step)}") from None
    return target
