"""Runs the command on a thread, with real pipes or terminals, which spares each test an import."""

import contextlib
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from resilient_watch.cli import run
from resilient_watch.cli._console import Console
from tests.support.waiting import eventually


class Capture:
    """A stream to write to, and all that has come out of its other end."""

    def __init__(self, terminal=False, encoding="utf-8"):
        self._source, sink = os.openpty() if terminal else os.pipe()
        self.stream = os.fdopen(sink, "w", encoding=encoding)
        self._data = b""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def text(self):
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    @property
    def lines(self):
        return self.text.split("\n")[:-1]

    def close(self):
        self.stream.close()
        self._reader.join()

    def _read(self):
        with contextlib.suppress(OSError):  # How a terminal ends.
            while data := os.read(self._source, 1 << 16):
                self._data += data
        os.close(self._source)


class Command:
    def __init__(self, argv, terminal=False, encoding="utf-8"):
        self.out, self.err = Capture(terminal, encoding), Capture(terminal)
        console = Console(self.out.stream, self.err.stream)
        self._leaving = console.when_reader_leaves = mock.Mock()
        self._executor = ThreadPoolExecutor(1)
        self._result = self._executor.submit(run, list(map(str, argv)), console)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        eventually(lambda: self._result.done() or self._leaving.called, 60)
        if self._leaving.called:
            self._leaving.call_args.args[0]()
        self.wait()

    def wait(self):
        """Return the exit status."""
        status = self._result.result(60)
        self._executor.shutdown()
        self.out.close()
        self.err.close()
        return status

    def says(self, text):
        """Wait for `text` on standard error."""
        eventually(lambda: text in self.err.text or self._result.done())
        if text not in self.err.text:
            self.wait()
        assert text in self.err.text
        return self

    def settled(self):
        """Wait until it watches or has ended, and return its standard error."""
        eventually(lambda: "Watching " in self.err.text or self._result.done())
        return self.err.text

    def synced(self):
        return self.says("Watching ")

    def lines(self, count):
        eventually(lambda: len(self.out.lines) >= count)
        return self.out.lines

    def rows(self, count):
        """The cells of each row, less the heading and the time."""
        return [re.split(" {3,}", line)[1:] for line in self.lines(count + 1)[1:]]

    def events(self, count):
        return [json.loads(line) for line in self.lines(count)]


def manifest(kind, name, namespace="default", api_version="v1", metadata=(), **fields):
    metadata = {"name": name, "namespace": namespace, **dict(metadata)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def definition(group, kind, short_names=()):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": kind, "plural": f"{kind.lower()}s", "shortNames": list(short_names)}
    versions = [
        {"name": name, "served": True, "storage": name == "v2", "schema": schema}
        for name in ("v2", "v1")
    ]
    return manifest(
        "CustomResourceDefinition",
        f"{names['plural']}.{group}",
        api_version="apiextensions.k8s.io/v1",
        spec={"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    )
