"""`python -m tests.matrix [client...]`: the version-dependent tests, on a covering set of versions.

micromamba supplies each Python and each server.
"""

import configparser
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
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


def run(client, python, server, floor):
    prefix = ROOT / ".cache" / f"matrix-{client}-{python}"
    interpreter = prefix / "bin" / "python"
    pins = [f"kubernetes=={client}.*", f"kubernetes_asyncio=={client}.*", *(lowest() * floor)]
    create = ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
    commands = [
        *([] if interpreter.exists() else [[*create, f"python={python}", "pip"]]),
        [interpreter, "-m", "pip", "install", "-q", "-e", ".[test]", *pins],
        [interpreter, "-m", "pytest", "-q", "-n", "4", "--tb=short", "-k", SELECTION],
    ]
    environment = {
        name: value for name, value in os.environ.items() if name != "KUBEBUILDER_ASSETS"
    }
    environment |= {"RESILIENT_WATCH_SERVER_VERSION": server, "RESILIENT_WATCH_REQUIRE_SERVER": "1"}
    return not any(subprocess.call(command, cwd=ROOT, env=environment) for command in commands)


if __name__ == "__main__":
    chosen = [each for each in COMBINATIONS if each[0] in sys.argv[1:] or not sys.argv[1:]]
    results = [run(*each) for each in chosen]
    for (client, python, server, floor), passed in zip(chosen, results, strict=True):
        lowest_note = ", lowest dependencies" * floor
        print(f"client {client}, Python {python}, server {server}{lowest_note}:", end=" ")
        print("passed" if passed else "FAILED")
    sys.exit(not (results and all(results)))
