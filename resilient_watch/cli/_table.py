"""The default output: one aligned row for each event."""

import contextlib
import functools
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from .._cache.compression import Entry
from .._client.decoding import Event
from .._protocol.errors import printable
from ..watch import ResilientWatch
from ._columns import Metadata, age, summary_type
from ._console import EVENT_STYLES, Console
from ._diff import History
from ._discovery import Resource
from ._failures import OutputLost

_LONGEST_HOLD = 0.2
_GAP = "   "
_SIGN_STYLES = {"+": "green", "-": "red", "~": "yellow"}


class _Row(NamedTuple):
    cells: list[str]
    inferred: bool
    details: Sequence[str]


class Table:
    """Holds back the first rows until `flush`, to size the columns. Later rows go out at once.

    A timer flushes too: a listing may be huge, and a role without `list` may never see it end.
    """

    def __init__(self, console: Console, resource: Resource, namespaces: bool) -> None:
        self._console = console
        self._summary = summary_type(str(resource))
        self._namespaces = namespaces
        self.new_watch = functools.partial(ResilientWatch, self._summary)
        columns = {"TIME": 0, "EVENT": len("MODIFIED"), "NAMESPACE": 0, "NAME": 12}
        columns |= self._summary.HEADINGS | ({"AGE": 4} if self._summary.AGED else {})
        if not namespaces:
            del columns["NAMESPACE"]
        self._headings = list(columns)
        self._widths = [max(len(heading), width) for heading, width in columns.items()]
        self._has_heading = False
        self._held: list[_Row] | None = []  # None once flushed.
        self._lock = threading.Lock()
        self._timer = threading.Timer(_LONGEST_HOLD, self.close)

    def flush(self) -> None:
        self._timer.cancel()
        with self._lock:
            held, self._held = self._held, None
            if held:
                self._write(held)

    def close(self) -> None:
        with contextlib.suppress(OutputLost):  # Writing the next row raises it again.
            self.flush()

    def restore(self, objects: Mapping[str, Entry]) -> None:
        """Take note of the objects that an earlier run has shown."""

    def show(self, event: Event) -> None:
        cells = [time.strftime("%H:%M:%S"), event["type"], *self._describe(event["object"])]
        row = _Row(list(map(printable, cells)), "inferred" in event, self._details(event))
        with self._lock:
            if self._held is None:
                self._write([row])
                return
            self._held.append(row)
            if len(self._held) == 1:
                self._timer.start()

    def _details(self, event: Event) -> Sequence[str]:
        return ()

    def _describe(self, obj: Any) -> list[str]:
        try:
            summary = msgspec.convert(obj, self._summary) if isinstance(obj, dict) else obj
            metadata, cells = summary.metadata, summary.cells()
        except msgspec.ValidationError:
            names = obj["metadata"]
            metadata = Metadata(names.get("name") or "", names.get("namespace") or "")
            cells = ["?"] * len(self._summary.HEADINGS)
        if self._summary.AGED:
            cells.append(age(metadata.creation_timestamp, time.time()))
        cells = [metadata.name, *cells]
        return [metadata.namespace, *cells] if self._namespaces else cells

    def _write(self, rows: list[_Row]) -> None:
        paint, lines = self._console.paint, []
        for row in rows:
            self._widths[:-1] = map(max, self._widths[:-1], map(len, row.cells))
        if not self._has_heading:
            self._has_heading = True
            lines.append(paint(_GAP.join(self._padded(self._headings)).rstrip(), "bold"))
        for cells, inferred, details in rows:
            clock, event, *rest = self._padded(cells)
            line = _GAP.join((paint(clock, "dim"), paint(event, EVENT_STYLES[cells[1]]), *rest))
            lines.append(line + _GAP + paint("(inferred)", "dim") if inferred else line.rstrip())
            lines += details
        self._console.write("\n".join(lines) + "\n")

    def _padded(self, cells: list[str]) -> list[str]:
        return list(map(str.ljust, cells, self._widths))


class DiffTable(Table):
    """Also shows, under each row, the fields that changed."""

    def __init__(self, console: Console, resource: Resource, namespaces: bool) -> None:
        super().__init__(console, resource, namespaces)
        self.new_watch = functools.partial(ResilientWatch)  # A diff needs whole objects.
        self._history = History(secret=resource.kind == "Secret")

    def restore(self, objects: Mapping[str, Entry]) -> None:
        self._history.restore(objects)

    def _details(self, event: Event) -> Sequence[str]:
        paint = self._console.paint
        lines = self._history.changes(event["type"], event["object"])
        painted = (paint(printable(line), _SIGN_STYLES[line.lstrip()[0]]) for line in lines)
        return [f"    {line}" for line in painted]
