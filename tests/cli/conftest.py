import os
from contextlib import ExitStack

import pytest
import yaml

from tests.cli.command import Command


@pytest.fixture(autouse=True)
def _no_ambient_cluster(monkeypatch, tmp_path):
    """The command finds no kubeconfig, service account or proxy but those of the test."""
    for name in list(os.environ):
        if name.startswith(("KUBECONFIG", "KUBERNETES_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("NO_COLOR", "POD_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TERM", "xterm")


@pytest.fixture
def start():
    """Starts the command with these arguments, and ends it after the test."""
    with ExitStack() as stack:
        yield lambda *argv, **options: stack.enter_context(Command(argv, **options))


@pytest.fixture
def failure(start):
    """Runs a command that is to fail, and returns the one line that it prints."""

    def run(*argv, status=1):
        command = start(*argv)
        assert command.wait() == status
        assert command.out.text == ""
        assert len(command.err.lines) == 1, command.err.text
        return command.err.lines[0]

    return run


@pytest.fixture
def write(tmp_path):
    def write(content, name="config", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content), encoding)
        return str(path)

    return write
