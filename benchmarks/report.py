"""Rows of figures, as Markdown, and their place in the docs."""

import dataclasses
import importlib.metadata
import math
import os
import platform
import re
import subprocess
from pathlib import Path

_HEADINGS = ("Measure", "Ours", "Beside", "Theirs", "Ratio", "Target", "Result")


@dataclasses.dataclass
class Row:
    """One figure. Less is better, except of a rate, and a ratio above 1 is in our favour."""

    measure: str
    ours: float
    unit: str
    beside: str = ""
    theirs: float | None = None
    ratio_at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self):
        rate = self.unit.endswith("/s")
        above, below = (self.ours, self.theirs) if rate else (self.theirs, self.ours)
        return above / below if below > 0 else math.inf

    def cells(self):
        cells = [self.measure, f"{number(self.ours)} {self.unit}", self.beside, "", "", "", ""]
        if self.theirs is not None:
            cells[3:5] = f"{number(self.theirs)} {self.unit}", number(self.ratio)
        if self.ratio_at_least is not None:
            cells[5:] = f"ratio ≥ {self.ratio_at_least:g}", _result(self.ratio_at_least, self.ratio)
        elif self.at_most is not None:
            cells[5:] = f"≤ {self.at_most:g} {self.unit}", _result(self.ours, self.at_most)
        return [cell.strip() for cell in cells]  # A count has no unit.


def number(value):
    """Three digits, or all of those before the point. An int is exact."""
    if isinstance(value, int):
        return f"{value:,}"
    decimals = 2 - math.floor(math.log10(abs(value))) if 0 < abs(value) < math.inf else 0
    return f"{value:,.{max(decimals, 0)}f}"


def table(rows):
    lines = [_HEADINGS, *(row.cells() for row in rows)]
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    padded = []
    for heading, *cells in columns:
        width = max(map(len, (heading, *cells)))
        right = heading in ("Ours", "Theirs", "Ratio")
        pad = str.rjust if right else str.ljust
        rule = "-" * (width - 1) + (":" if right else "-")
        padded.append([pad(text, width) for text in (heading, rule, *cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded, strict=True))


def conditions(cluster):
    """The hardware and the versions that every section shares."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    return [
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, {memory:.0f} GB",
        f"Python {platform.python_version()}",
        f"kube-apiserver {cluster.request('GET', '/version')['gitVersion']}",
        *map(version, ("kubernetes", "msgspec")),
    ]


def version(package, python=None):
    if python is None:
        return f"{package} {importlib.metadata.version(package)}"
    code = f"from importlib.metadata import version; print(version({package!r}))"
    return f"{package} {subprocess.check_output([python, '-c', code], text=True).strip()}"


def publish(page, section, text):
    """Replace what stands between the markers of `section`."""
    begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
    before, found, rest = page.read_text(encoding="utf-8").partition(begin)
    _, closed, after = rest.partition(end)
    if not (found and closed):
        raise ValueError(f"{page} needs the lines {begin} and {end}")
    page.write_text(f"{before}{begin}\n\n{text}\n\n{end}{after}", encoding="utf-8")


def _result(lesser, greater):
    return "met" if lesser <= greater else "**missed**"
