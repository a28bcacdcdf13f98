"""The form in which a checkpoint holds a Secret: with its keys, and without its values.

A `transform` may move a value anywhere, so that form is made of the server's own object. The entry
of a transformed Secret is a pair: that form, and what the transform returned.
"""

from collections.abc import Callable
from typing import Any

from .._json import dumps, loads
from .compression import Entry

Document = dict[str, Any]


class Redacted(Entry, gc=False):
    """A Secret that was read from a checkpoint."""

    is_transformed: bool = False  # So the other entries of its stream are pairs.

    def matches(self, other: Entry) -> bool:
        return bool(loads(self.body()) == loads(stored_form(other, self.is_transformed)))


def stored_form(entry: Entry, is_transformed: bool) -> bytes:
    if isinstance(entry, Redacted):
        return entry.body()
    document = loads(entry.body())
    return document["stored"].encode() if is_transformed else _redact(document)


def transform_to_pair(transform: Callable[[Document], Document], secret: Document) -> Document:
    stored = _redact(secret).decode()  # First, since a transform may change its argument.
    transformed = transform(secret)
    is_valid = isinstance(transformed, dict)  # If not, it is refused as for any other kind.
    return {"stored": stored, "transformed": transformed} if is_valid else transformed


def transformed_form(pair: Entry) -> bytes:
    return dumps(loads(pair.body())["transformed"])


def _redact(secret: Document) -> bytes:
    """Annotations count as values, since deployment tools copy a whole Secret into one."""
    redacted = _emptied(secret, "data", "stringData")
    redacted["metadata"] = _emptied(secret["metadata"], "annotations")
    return dumps(redacted)


def _emptied(document: Document, *fields: str) -> Document:
    return document | {f: dict.fromkeys(document[f], "") for f in fields if document.get(f)}
