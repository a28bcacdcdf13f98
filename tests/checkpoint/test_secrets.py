"""A Secret's values never reach the disk."""

import base64
import functools
import json
import secrets
import shutil
import sqlite3
import zlib
from contextlib import closing

import pytest
import zstandard

from tests.checkpoint.program import Program


def moving(secret):
    """It drops the kind, and puts the value where no rule could find it."""
    value = base64.b64decode(secret["data"]["password"]).decode()
    metadata = {"name": secret["metadata"]["name"], "labels": {"copy": value}}
    return {
        "metadata": metadata,
        "data": secret["data"],
        value or "blank": zlib.crc32(value.encode()),
    }


def needing(secret):
    assert secret["data"]["password"]
    return secret


class Secrets(Program):
    def __init__(self, *args):
        super().__init__(*args)
        self.function = lambda v1: functools.partial(v1.list_namespaced_secret, self.namespace)
        self.values = []

    def put(self, *names, **_):
        for name in names:
            self.values.append(value := secrets.token_hex(16))
            metadata = {"name": name, "namespace": self.namespace, "annotations": {"copy": value}}
            data = {"password": base64.b64encode(value.encode()).decode()}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}
            stored = self.cluster.apply(secret)
        return stored["metadata"]["resourceVersion"]

    def delete(self, name):
        self.cluster.delete("Secret", f"{self.namespace}/{name}")

    def seen(self):
        return [(e["type"], e["raw_object"]["metadata"]["name"]) for e in self.events]


def contents(folder, scratch):
    """Every byte in `folder`, with every frame there decompressed, and the stored objects."""
    shutil.rmtree(scratch, ignore_errors=True)
    shutil.copytree(folder, scratch)
    raw = b"".join(file.read_bytes() for file in scratch.iterdir())
    with closing(sqlite3.connect(scratch / "watch.db")) as database:
        (sample,) = database.execute("SELECT dictionary FROM queries").fetchone()
        rows = [data for (data,) in database.execute("SELECT data FROM objects ORDER BY key")]
    decompressor = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(sample))
    frames = []
    for rest in raw.split(zstandard.FRAME_HEADER)[1:]:  # Old and freed pages too.
        try:
            frames.append(decompressor.decompress(zstandard.FRAME_HEADER + rest))
        except zstandard.ZstdError:
            continue  # Partly overwritten.
    assert len(frames) >= len(rows)
    stored = [list(map(json.loads, decompressor.decompress(row).split(b"\n"))) for row in rows]
    return raw + b"".join(frames), stored


@pytest.mark.parametrize(
    "how", ["plain", "transform", "metadata_only", "wrapper", "baseline"], ids=str
)
def test_no_value_is_in_the_file_or_its_side_files(real, namespace, tmp_path, how):
    (folder := tmp_path / "volume").mkdir()
    program = Secrets(real, namespace, folder / "watch.db")
    options = {"transform": {"transform": moving}, "metadata_only": {"metadata_only": True}}
    program.options, plain = options.get(how, {}), program.function
    if how == "wrapper":
        program.function = lambda v1: lambda **kwargs: plain(v1)(**kwargs)
    version = program.put("a", "b", "c")
    listed = 0 if how == "baseline" else 3
    found = []

    def write():
        program.put("a", "d")
        program.delete("b")

    def body(watch):
        found.append(contents(folder, tmp_path / "copy")[0])
        assert (folder / "watch.db-wal").stat().st_size
        if len(program.events) == listed:
            write()
        elif len(program.events) == listed + 3:
            watch.stop()

    if not listed:
        write()
    program.run(body, resource_version=None if listed else version)
    everything, stored = contents(folder, tmp_path / "copy")
    everything += b"".join(found)

    assert program.values[-1] in json.dumps(program.events[-2]["raw_object"])
    for value in map(str.encode, program.values):
        assert value[:12] not in everything and base64.b64encode(value)[:12] not in everything
    assert [secret["metadata"]["name"] for _, secret in stored] == ["a", "c", "d"]
    for (_, _, digest), secret in stored:
        assert digest is None and secret["metadata"]["annotations"] == {"copy": ""}
        assert secret.get("data") == (None if how == "metadata_only" else {"password": ""})
    assert program.drain() == []


@pytest.mark.parametrize("transform", [None, moving, needing])
def test_after_lost_history_only_a_deletion_lacks_its_values(fake, path, transform):
    program = Secrets(fake, "default", path)
    program.options = {"transform": transform}
    program.put("changed", "gone", "kept", "next")
    program.fail_at(4)
    program.put("changed")
    program.delete("gone")
    fake.expire()
    program.drain()
    assert program.seen()[:-1] == [("DELETED", "gone"), ("MODIFIED", "changed"), ("ADDED", "next")]
    gone, *others = (event["raw_object"] for event in program.events)
    assert gone["data"] == {"password": ""} and ("blank" in gone) == (transform is moving)
    assert all(secret["data"]["password"] for secret in others)

    fake.expire()
    assert program.drain() == []
