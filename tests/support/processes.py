"""Server processes and their files, neither of which outlives the process that asked for them."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path

# Its input ends when its parent dies, however that happens. The last line names who is left.
_JANITOR = 'while read -r line; do pids=$line; done; kill -9 $pids; sleep 1; rm -rf "$0"'


class PortClash(RuntimeError):
    """A process could not start because another one has its port."""


class Processes:
    """Named child processes that share a temporary `directory`, where each has a log."""

    def __init__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="resilient-watch-"))
        self.running = {}
        self._janitor = subprocess.Popen(
            ["sh", "-c", _JANITOR, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def start(self, name, command, ready, timeout=120):
        """Run `command`, and return once `ready()` is true."""
        log = self.directory / f"{name}.log"
        with log.open("wb") as output:
            process = self.running[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        self._tell_janitor()
        deadline = time.monotonic() + timeout
        while process.poll() is None and time.monotonic() < deadline:
            if ready():
                return
            time.sleep(0.03)
        self.kill(name)
        tail = log.read_text(errors="replace")[-3000:]
        failure = PortClash if "address already in use" in tail else RuntimeError
        raise failure(f"{name} did not start. Its log ends:\n{tail}")

    def kill(self, name):
        if process := self.running.pop(name, None):
            process.kill()
            self._tell_janitor()
            process.wait()

    def close(self):
        for name in reversed(list(self.running)):
            self.kill(name)
        shutil.rmtree(self.directory, ignore_errors=True)
        with self._janitor:
            self._janitor.kill()

    def _tell_janitor(self):
        pids = " ".join(str(process.pid) for process in self.running.values())
        self._janitor.stdin.write(f"{pids}\n".encode())
