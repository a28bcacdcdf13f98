"""`--diff`: the fields in which an object differs from its last state."""

import difflib
import itertools
import json
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._cache.compression import Compressor, Entry
from .._json import dumps, loads

# A step into a map is its key. A step into a list is a 1-tuple of the item's index or name.
Step = str | tuple[str | int]
Path = tuple[Step, ...]

_ABSENT: Any = object()
_NOISE: set[Path] = {
    ("metadata", "managedFields"),
    ("metadata", "resourceVersion"),
    ("metadata", "generation"),
    ("metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"),
}
_LONGEST_VALUE = 100
_LEAD = 20  # How much of a long value is shown before its first difference.
_MOST_LINES = 2000  # A line diff takes quadratic time.


class History:
    """The last state of each object, compressed."""

    def __init__(self, secret: bool) -> None:
        self._secret = secret
        self._compressor = Compressor()
        self._known: dict[str, Entry] = {}

    def restore(self, objects: Mapping[str, Entry]) -> None:
        """Start from a checkpoint's objects. Its Secrets lack their values, so all would differ."""
        if not self._secret:
            self._known.update(objects)

    def changes(self, event_type: str, obj: dict[str, Any]) -> list[str]:
        """Record an event. For a modification, return lines that start with +, - or ~."""
        key = "/".join(filter(None, map(obj["metadata"].get, ("namespace", "name"))))
        known = self._known.pop(key, None)
        if event_type != "DELETED":
            self._known[key] = entry = Entry(None, None, dumps(obj))
            self._compressor.add(entry, len(self._known), known)
        if event_type != "MODIFIED" or known is None:
            return []
        return describe(loads(known.body()), obj, self._secret)


def describe(old: dict[str, Any], new: dict[str, Any], secret: bool = False) -> list[str]:
    lines = []
    for path, before, after in _differences((), old, new):
        sign = "+" if before is _ABSENT else "-" if after is _ABSENT else "~"
        label = f"{sign} {''.join(map(_spelled, path)).removeprefix('.')}:"
        if secret and not _is_public(path):
            lines.append(f"{label} (hidden)")
        elif sign != "~":
            lines.append(f"{label} {_shortened(_text(after if sign == '+' else before), 0)}")
        elif changed := _changed_lines(before, after):
            lines += [label, *changed]
        else:
            was, now = _text(before), _text(after)
            start = sum(itertools.takewhile(bool, map(operator.eq, was, now))) - _LEAD
            lines.append(f"{label} {_shortened(was, start)} -> {_shortened(now, start)}")
    return lines


def _is_public(path: Path) -> bool:
    """Annotations are hidden too, since deployment tools copy a Secret's values into them."""
    if path[0] == "metadata":
        return path[1] != "annotations"
    return path[0] in ("type", "immutable")


def _differences(path: Path, old: Any, new: Any) -> Iterator[tuple[Path, Any, Any]]:
    if old == new or path in _NOISE:
        return
    sides = [side for side in (old, new) if side is not _ABSENT]
    before: dict[Any, Any]
    after: dict[Any, Any]
    if all(isinstance(side, dict) for side in sides) and any(sides):
        before, after = ({} if side is _ABSENT else side for side in (old, new))
    elif all(_holds_maps(side) for side in sides) and any(sides):
        key = next((k for k in ("name", "type") if all(_has_unique(s, k) for s in sides)), None)
        before, after = ({} if side is _ABSENT else _keyed(side, key) for side in (old, new))
    else:
        yield path, old, new
        return
    for step in before | after:
        yield from _differences((*path, step), before.get(step, _ABSENT), after.get(step, _ABSENT))
    if isinstance(old, list) and before == after:
        yield path, [name for (name,) in before], [name for (name,) in after]  # Only reordered.


def _holds_maps(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _has_unique(items: list[dict[str, Any]], key: str) -> bool:
    """Whether each item has a unique `key`. Matched by that, an insertion shifts no other item."""
    return len({item[key] for item in items if isinstance(item.get(key), str)}) == len(items)


def _keyed(items: list[dict[str, Any]], key: str | None) -> dict[Any, Any]:
    return {(item[key] if key else index,): item for index, item in enumerate(items)}


def _changed_lines(before: Any, after: Any) -> list[str]:
    """Return the lines that differ, if both are multi-line text, such as a file in a ConfigMap."""
    if not (isinstance(before, str) and isinstance(after, str)):
        return []
    old, new = before.split("\n"), after.split("\n")
    if not 2 < max(len(old), len(new)) <= _MOST_LINES:
        return []
    body = itertools.islice(difflib.unified_diff(old, new, n=0), 2, None)
    return [f"    {line[0]} {line[1:]}" for line in body if line[0] != "@"]


def _spelled(step: Step) -> str:
    if isinstance(step, tuple):
        return f"[{step[0]}]"
    return f".{step}" if re.fullmatch(r"[\w-]+", step) else f"[{_text(step)}]"


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shortened(text: str, start: int) -> str:
    if len(text) <= _LONGEST_VALUE:
        return text
    start = max(start, 0)
    end = start + _LONGEST_VALUE
    return "..." * (start > 0) + text[start:end] + "..." * (end < len(text))
