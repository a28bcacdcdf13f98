"""Run sections of the benchmark. Without --quick, the figures go into docs/benchmarks.md."""

import argparse
import importlib
import os
import shutil
import sys
import time
import traceback

from tests.support.apiserver import RealCluster, find_assets

from . import chart, report
from .bench import ROOT, Bench
from .sections import DEFAULT, NAMES, ON_REQUEST

_PAGE = ROOT / "docs" / "benchmarks.md"
_CHART = _PAGE.with_suffix(".svg")
_OLDER_CLIENTS = ("35", "36")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    choices = f"default: {', '.join(DEFAULT)}; on request: {', '.join(ON_REQUEST)}"
    add("sections", nargs="*", metavar="SECTION", help=choices)
    add("--quick", action="store_true", help="use small loads, and only print")
    add("--repeats", type=int, help="runs of each subject (default: 3, or 1 with --quick)")
    add(
        "--python",
        action="append",
        default=[],
        metavar="CLIENT=PATH",
        help="an interpreter that has this package and client 35 or 36",
    )
    add("--kubectl", default=shutil.which("kubectl"), metavar="PATH", help="default: from PATH")
    options = parser.parse_args()
    sections = options.sections or DEFAULT
    if unknown := set(sections) - set(NAMES):
        parser.error(f"no section named {min(unknown)}; choose from {', '.join(NAMES)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be 1 or more")
    pythons = _interpreters(parser, options.python)
    if "watch" in sections and not options.quick and len(pythons) <= len(_OLDER_CLIENTS):
        parser.error("a full run of watch needs --python 35=PATH and --python 36=PATH")
    if (assets := find_assets()) is None:
        parser.error("no kube-apiserver: set KUBEBUILDER_ASSETS or install micromamba")

    repeats = options.repeats or (1 if options.quick else 3)
    failed = []
    # Live events are replayed from old versions, which compaction would expire.
    with RealCluster(assets, ["--etcd-compaction-interval=0"]) as cluster:
        bench = Bench(cluster, options.quick, repeats, pythons, options.kubectl)
        for name in sections:
            try:
                _run_section(bench, name)
            except Exception:  # The other sections are still worth their minutes.
                traceback.print_exc()
                failed.append(name)
    if failed:
        sys.exit(f"These sections failed, and keep their old figures: {' '.join(failed)}")


def _interpreters(parser, given):
    """By client version, newest first, each checked to have that client."""
    pythons = {"37": sys.executable}
    for client, _, path in sorted((each.partition("=") for each in given), reverse=True):
        if client not in _OLDER_CLIENTS or not shutil.which(path):
            parser.error(f"--python takes 35=PATH or 36=PATH of a program, not {client}={path}")
        pythons[client] = os.path.abspath(shutil.which(path))
    for client, path in pythons.items():
        if not (found := report.version("kubernetes", path)).startswith(f"kubernetes {client}."):
            parser.error(f"{path} must have client {client}, but has {found}")
    return pythons


def _run_section(bench, name):
    started = time.monotonic()
    print(f"## {name}\n", flush=True)
    results = list(importlib.import_module(f"benchmarks.sections.{name}").run(bench))
    rows = [each for each in results if isinstance(each, report.Row)]
    notes = [each for each in results if isinstance(each, str)]
    text = f"{report.table(rows)}\n\n{'; '.join(notes + report.conditions(bench.cluster))}."
    print(f"{text}\n\n({time.monotonic() - started:.0f} s)\n", flush=True)
    if not bench.quick:
        if name == "watch":
            chart.draw(rows, _CHART)
            text = f"![Our CPU per event, as a ratio to each peer's]({_CHART.name})\n\n{text}"
        report.publish(_PAGE, name, text)


if __name__ == "__main__":
    main()
