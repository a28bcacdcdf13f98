"""The three kinds of patch. Each returns a new document and leaves the one it was given alone."""

from __future__ import annotations

import copy
import json
from typing import Any

from ._status import Json, StatusError, not_modelled

# The lists whose strategic merge is known here: by which field their items are matched, or ""
# for plain strings. Any other list needs the kind's Go type to tell merging from replacing.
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
    # The patch sets the order. An item that it leaves out stays ahead of those it used to precede.
    places = {name: place for place, name in enumerate(old)}
    unnamed = [name for name in old if name not in new]
    merged = []
    for name, item in new.items():
        while unnamed and places[unnamed[0]] < places.get(name, 0):
            merged.append(old[unnamed.pop(0)])
        merged.append(merge_patch(old.get(name), item, strategic=True))
    return merged + [old[name] for name in unnamed]


def json_patch(target: Json, operations: list[Json]) -> Any:
    """Apply a JSON patch (RFC 6902). As on the server, a missing member counts as null."""
    root = {"": copy.deepcopy(target)}
    for operation in operations:
        try:
            _apply(root, operation)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise StatusError(422, f"this operation failed: {json.dumps(operation)}") from None
    return root.get("")


def _apply(root: Json, operation: Json) -> None:
    action, value = operation["op"], operation.get("value")
    if action in ("move", "copy"):
        parent, slot = _locate(root, operation["from"])
        value = parent.pop(slot) if action == "move" else copy.deepcopy(parent[slot])
        action = "add"
    parent, slot = _locate(root, operation["path"])
    if action == "test":
        if not same(parent.get(slot) if isinstance(parent, dict) else parent[slot], value):
            raise ValueError
    elif action == "remove":
        del parent[slot]
    elif action == "add" and isinstance(parent, list) and slot <= len(parent):
        parent.insert(slot, value)
    elif action in ("add", "replace"):
        parent[slot] = value
    else:
        raise ValueError


def _locate(root: Json, pointer: str) -> tuple[Any, Any]:
    """Return the container that a JSON pointer leads to, and the key or index within it."""
    parent: Any = root
    slot: Any
    slot, *steps = pointer.split("/")
    if slot:
        raise ValueError
    for step in steps:
        parent = parent[slot]
        if isinstance(parent, list):
            slot = len(parent) if step == "-" else int(step)
        else:
            slot = step.replace("~1", "/").replace("~0", "~")
    return parent, slot
