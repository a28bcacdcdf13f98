"""What only a process of its own can show: signals, pipes, warnings and imports."""

import base64
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.cli.command import manifest


@pytest.fixture
def spawn():
    with ExitStack() as stack:

        def spawn(*argv, stdout=subprocess.PIPE):
            process = subprocess.Popen(
                [sys.executable, "-m", "resilient_watch", *map(str, argv)],
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield spawn


def await_sync(process):
    """Only progress may come before."""
    while (line := process.stderr.readline()).startswith(("Connecting", "Listing")):
        pass
    assert line.startswith("Watching")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_with_no_warning_and_no_file_left(
    real, spawn, tmp_path, monkeypatch, number
):
    config = json.loads(Path(real.kubeconfig()).read_text())
    config["clusters"][0]["cluster"] = {
        "server": real.url,
        "insecure-skip-tls-verify": True,  # urllib3 warns of this.
        "certificate-authority-data": base64.b64encode(Path(real.ca_file).read_bytes()).decode(),
    }
    (tmp_path / "config").write_text(json.dumps(config))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    process = spawn("ns/default", "--kubeconfig", tmp_path / "config")
    await_sync(process)
    assert os.listdir(scratch)

    process.send_signal(number)
    assert process.wait(30) == 128 + number
    assert process.stderr.read() == ""
    assert not os.listdir(scratch)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes another event")
def test_each_line_comes_at_once_and_a_closed_pipe_ends_it_quietly(fake, spawn):
    process = spawn("cm", "-o", "json", "--kubeconfig", fake.kubeconfig())
    await_sync(process)
    stored = fake.apply(manifest("ConfigMap", "a"))
    assert json.loads(process.stdout.readline())["object"] == stored

    process.stdout.close()
    assert process.wait(30) == 0
    assert process.stderr.read() == ""


def test_a_pipe_that_closes_in_mid_write_ends_it_quietly(fake, spawn):
    fake.apply(manifest("ConfigMap", "a", data={"k": "x" * 500_000}))
    process = spawn("cm", "-o", "json", "--kubeconfig", fake.kubeconfig())
    assert process.stdout.read(1) == "{"
    process.stdout.close()
    assert process.wait(30) == 0
    notes = ("Connecting", "Listing")
    assert [line for line in process.stderr if not line.startswith(notes)] == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_one_line(fake, spawn):
    with open("/dev/full", "w") as full:
        process = spawn("ns", "--kubeconfig", fake.kubeconfig(), stdout=full)
    assert process.wait(60) == 1
    last = process.stderr.readlines()[-1]
    assert last == "resilient-watch: cannot write the output: No space left on device\n"


def test_an_outage_is_reported_once_and_in_the_commands_own_words(fake, spawn):
    process = spawn("cm", "--kubeconfig", fake.kubeconfig())
    await_sync(process)
    with fake.refuse():
        assert process.stderr.readline().startswith("Disconnected, and retrying: ")
    fake.apply(manifest("ConfigMap", "a"))
    assert process.stderr.readline() == "Reconnected.\n"


def test_the_library_loads_no_command_and_the_command_no_test_kit():
    program = """
import sys, resilient_watch
print(*sys.modules)
import resilient_watch.cli._follow
print(*sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    library, command = (set(line.split()) for line in output.splitlines())
    assert "resilient_watch.cli" in command - library
    assert not command & {"resilient_watch.testing", "prometheus_client"}
