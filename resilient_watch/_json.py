"""JSON as the API server sends it."""

import json
from typing import Any

import msgspec

parse_json = msgspec.json.Decoder().decode
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError)


def loads(data: bytes) -> Any:
    """Parse JSON. The server serves invalid UTF-8 and lone surrogates, which msgspec refuses."""
    try:
        return parse_json(data)
    except UNREADABLE:
        return json.loads(data.decode("utf-8", "replace"))


def dumps(document: Any) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeEncodeError:
        return json.dumps(document).encode()
