"""`-o json`: each event as the server sent it, unparsed, on one line."""

import json
import re
from typing import Any

from .._client.decoding import Event
from ..watch import ResilientWatch
from ._console import Console

_UNUSUAL = re.compile(r"[^ -~]+")


class _Verbatim(ResilientWatch):
    def unmarshal_event(self, data: str, return_type: Any) -> Event:
        start = len('{"type":"')
        return {"type": data[start : data.index('"', start)], "line": data}


class JsonLines:
    new_watch = _Verbatim

    def __init__(self, console: Console) -> None:
        self._console = console

    def restore(self, objects: object) -> None:
        """No line depends on an earlier one."""

    def show(self, event: Event) -> None:
        line = event["line"]
        # Faster than the regex. These are the only control characters that ASCII JSON can hold.
        if not line.isascii() or "\x7f" in line or "\n" in line or "\r" in line or "\t" in line:
            line = _UNUSUAL.sub(_escaped, line)
        self._console.write(line + "\n", "utf-8")

    def flush(self) -> None:
        """Nothing is buffered."""

    close = flush


def _escaped(found: re.Match[str]) -> str:
    """Drop tabs and line breaks, which are indentation. Escape the rest, which is in a string."""
    text = found[0].strip("\t\r\n")
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
