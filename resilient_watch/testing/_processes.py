"""Server processes and their files, neither of which outlives the process that asked for them.

Each server has a guard: a shell that reads from a pipe which only we can write to. However we end,
the kernel closes the pipe, and the guard kills its server. The guard starts before the server does.
"""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

_RUN_GUARDED = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-'
_REMOVE_FOLDER = 'read -r _; sleep 1; rm -rf "$1"'  # The servers get a second to die.
_START_SECONDS = 120

_write_ends: WeakSet[IO[bytes]] = WeakSet()
if hasattr(os, "register_at_fork"):  # A forked child must not keep its parent's servers alive.
    os.register_at_fork(after_in_child=lambda: [each.close() for each in _write_ends])


class PortClash(RuntimeError):
    """A server could not start because another process has its port."""


class Processes:
    """Named child processes that share a temporary `directory`, where each has a log."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="resilient-watch-"))
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._read_end, write_end = os.pipe()
        self._write_end = os.fdopen(write_end, "wb")
        _write_ends.add(self._write_end)
        self._remover = self._shell(_REMOVE_FOLDER, [self.directory], subprocess.DEVNULL)

    def start(self, name: str, command: Sequence[str | Path], ready: Callable[[], object]) -> None:
        """Run `command`, and return once `ready()` is true."""
        log = self.directory / f"{name}.log"
        with log.open("wb") as output:
            process = self.running[name] = self._shell(_RUN_GUARDED, command, output)
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            if ready():
                return
            time.sleep(0.03)
        self.kill(name)
        tail = log.read_text(errors="replace")[-3000:]
        failure = PortClash if "address already in use" in tail else RuntimeError
        raise failure(f"{name} did not start. Its log ends:\n{tail}")

    def kill(self, name: str) -> None:
        if process := self.running.pop(name, None):
            _kill_group(process)

    def close(self) -> None:
        for name in reversed(list(self.running)):
            self.kill(name)
        shutil.rmtree(self.directory, ignore_errors=True)
        _kill_group(self._remover)
        self._write_end.close()
        os.close(self._read_end)

    def _shell(
        self, script: str, arguments: Sequence[str | Path], output: Any
    ) -> subprocess.Popen[bytes]:
        # In a session of its own, Ctrl-C does not reach it, and its process group is only its own.
        return subprocess.Popen(
            ["/bin/sh", "-c", script, "sh", *arguments],
            stdin=self._read_end,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def _kill_group(leader: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for zombies.
        os.killpg(leader.pid, signal.SIGKILL)
    leader.wait()
