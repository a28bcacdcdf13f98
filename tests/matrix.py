"""The version-dependent tests, on a covering set of versions.

micromamba supplies each Python and each server. A row that fails does not stop the others, and
each row's output goes to `.cache/matrix-CLIENT.log`.
"""

import argparse
import configparser
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / ".cache"
# The client, Python, the server, and whether our own dependencies are the lowest that we declare.
COMBINATIONS = [
    ("31", "3.10", "1.25.3", True),
    ("32", "3.11", "1.34.3", False),
    ("33", "3.12", "1.32.3", False),
    ("34", "3.13", "1.25.3", False),
    ("35", "3.14", "1.32.3", False),
    ("36", "3.10", "1.34.3", False),
    ("37", "3.15", "1.25.3", False),
]
SELECTION = "client or test_scenarios or test_simulation"


def lowest():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    declared = config["options"]["install_requires"] + config["options.extras_require"]["metrics"]
    return [each.replace(">=", "==") for each in declared.split() if ">=" in each]


def run(client, python, server, floor, log, pytest_arguments):
    prefix = CACHE / f"matrix-{client}-{python}"
    interpreter = prefix / "bin" / "python"
    pins = [f"kubernetes=={client}.*", f"kubernetes_asyncio=={client}.*", *(lowest() * floor)]
    create = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
    pytest = [interpreter, "-m", "pytest", "-q", "-n", "8", "--dist", "worksteal", "--tb=short"]
    commands = [
        *([] if interpreter.exists() else [[*create, f"python={python}", "pip"]]),
        [interpreter, "-m", "pip", "install", "-q", "-e", ".[test]", *pins],
        [*pytest, "-k", SELECTION, *pytest_arguments],
    ]
    ignored = "KUBEBUILDER_ASSETS", "PYTHONDONTWRITEBYTECODE"
    environment = {name: value for name, value in os.environ.items() if name not in ignored}
    environment |= {"RESILIENT_WATCH_SERVER_VERSION": server, "RESILIENT_WATCH_REQUIRE_SERVER": "1"}
    with log.open("w") as output:
        return not any(
            subprocess.call(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
            for command in commands
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.matrix", description=__doc__)
    parser.add_argument("clients", nargs="*", help="the rows to run (default: all)")
    parser.add_argument("--pytest", type=shlex.split, default=[], help="such as --pytest='-k wire'")
    options = parser.parse_args()
    rows = {row[0]: row for row in COMBINATIONS}
    if unknown := sorted(set(options.clients) - set(rows)):
        parser.error(f"no row for client {', '.join(unknown)}: choose from {', '.join(rows)}")
    CACHE.mkdir(exist_ok=True)
    failed = False
    for client, python, server, floor in map(rows.get, options.clients or rows):
        log, started = CACHE / f"matrix-{client}.log", time.monotonic()
        passed = run(client, python, server, floor, log, options.pytest)
        failed |= not passed
        print(
            f"client {client}, Python {python}, server {server}{', lowest dependencies' * floor}:",
            "passed" if passed else f"FAILED, see {log}",
            f"({time.monotonic() - started:.0f} s)\n   ",
            *log.read_text(errors="replace").splitlines()[-1:],
            flush=True,
        )
    return failed


if __name__ == "__main__":
    sys.exit(main())
