"""The file: its form, who may have it open, and what its errors say."""

import contextlib
import os
import random
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import pytest
import trustme
from kubernetes import config
from kubernetes.client import CoreV1Api

from resilient_watch import CheckpointError, ResilientWatch, aio
from resilient_watch._cache.checkpoint import file as file_module
from resilient_watch._cache.checkpoint.server import Server
from resilient_watch.testing import FakeCluster
from tests.checkpoint.kills import processes
from tests.checkpoint.program import Program, brief
from tests.support.leaks import no_leaks


def refusal(program, cause):
    with pytest.raises(CheckpointError, match=cause) as caught:
        program.take(1)
    assert str(program.path) in str(caught.value) and "; " in str(caught.value)
    assert program.events == []
    assert not program.watch.status.alive and program.watch.status.last_error is caught.value


def sql(path, script):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(script).fetchall()


def snapshot(folder):
    return {f.name: (f.read_bytes(), f.stat().st_mode) for f in folder.iterdir()}


def open_stream(program, **kwargs):
    function = program.function(CoreV1Api(program.cluster.client()))
    return closing(ResilientWatch(checkpoint=program.path).stream(function, **kwargs))


def in_another_process(function, *args):
    with processes().Pool(1) as pool:
        return pool.apply(function, args)


def other_program(kubeconfig, namespace, path, count, limit=None, user=None):
    """Returns its events, and its error if it has one."""
    function = CoreV1Api(config.new_client_from_config(kubeconfig)).list_namespaced_config_map
    if limit:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    if user and not os.getuid():
        os.setuid(user)
    watch, seen = ResilientWatch(checkpoint=path), []
    try:
        for event in watch.stream(function, namespace, timeout_seconds=30):
            seen.append(brief(event))
            if len(seen) == count:
                watch.stop()
    except CheckpointError as error:
        return seen, str(error)
    return seen, None


def run_elsewhere(program, *args):
    where = program.cluster.kubeconfig(), program.namespace, program.path
    return in_another_process(other_program, *where, *args)


@pytest.mark.parametrize("exists", [False, True], ids=["missing", "empty"])
def test_a_new_file_is_private_and_names_its_format(on_fake, path, exists):
    if exists:
        path.touch(0o644)
    on_fake.put("a")
    modes = {}
    on_fake.take(1, lambda watch: modes.update(snapshot(path.parent)) or watch.stop())
    assert {name: mode & 0o777 for name, (_, mode) in modes.items()} == {
        "watch.db": 0o600,
        "watch.db-wal": 0o600,
    }
    assert [file.name for file in path.parent.iterdir()] == ["watch.db"]
    assert sql(path, "PRAGMA user_version") == [(1,)]


def test_a_second_process_is_refused_and_nothing_is_lost(real, namespace, path):
    program = Program(real, namespace, path)
    program.put("a", "b", "c")
    with open_stream(program) as events:
        next(events)
        path.read_bytes()  # As a backup would. It costs this process SQLite's own lock.
        seen, error = run_elsewhere(program, 1)
        assert seen == [] and f"{path} is open in another process" in error
        next(events)
    assert run_elsewhere(program, 2) == (["ADDED b 1", "ADDED c 1"], None)


def test_a_second_stream_of_a_query_is_refused_but_others_share_the_file(program):
    program.put("a", "b")
    with open_stream(program) as events:
        next(events)
        refusal(program, "another stream of the same query")
        assert program.take(2, label_selector="app") == ["ADDED a 1", "ADDED b 1"]
        assert brief(next(events)) == "ADDED b 1"
        refusal(program, "another stream of the same query")
    assert program.take(1) == ["ADDED b 1"]


def test_threads_share_a_file(fake, path):
    names = [f"map-{number:02}" for number in range(40)]
    programs = {f"!label-{number}": Program(fake, "default", path) for number in range(4)}
    programs["!label-0"].put(*names)
    threads = [
        threading.Thread(target=program.take, args=[40], kwargs={"label_selector": selector})
        for selector, program in programs.items()
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    programs["!label-0"].delete("map-07")
    for selector, program in programs.items():
        assert len(program.events) == 40
        assert program.take(1, label_selector=selector) == ["DELETED map-07 1"]


FORKING = """
import os, signal, sys
from kubernetes import client, config
from resilient_watch import CheckpointError, ResilientWatch

function = client.CoreV1Api(config.new_client_from_config(sys.argv[1])).list_namespaced_config_map
events = ResilientWatch(checkpoint=sys.argv[2]).stream(function, "default")
next(events)
if os.fork() == 0:
    for stream in (ResilientWatch(checkpoint=sys.argv[2]).stream(function, "default"), events):
        try:
            next(stream)
        except CheckpointError as error:
            print(error)
    sys.exit()
os.wait()
next(events), next(events)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_forked_child_neither_uses_nor_harms_the_file(on_fake, path):
    on_fake.put("a", "b", "c")
    command = [sys.executable, "-c", FORKING, on_fake.cluster.kubeconfig(), path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.stdout.count("from which this one was forked") == 2, result.stderr
    assert on_fake.drain() == ["ADDED c 1"]


def test_a_full_disk_is_an_error_and_the_next_start_loses_nothing(real, namespace, path):
    program = Program(real, namespace, path)
    names = [f"map-{number:02}" for number in range(30)]
    program.put(*names)
    seen, error = run_elsewhere(program, 30, 200_000)
    assert 0 < len(seen) < 30 and str(path) in error and "disk is full" in error
    rest = program.drain()
    assert [*dict.fromkeys(seen + rest)] == [f"ADDED {name} 1" for name in names]
    assert len(seen + rest) <= 31


def test_sqlites_own_word_for_a_full_disk_is_understood(on_fake):
    on_fake.put("a")
    on_fake.put("b", value=random.Random(0).randbytes(20_000).hex())
    with open_stream(on_fake) as events, pytest.raises(CheckpointError, match="the disk is full"):
        next(events)
        file_module._files[str(on_fake.path)]._connection.execute("PRAGMA max_page_count = 1")
        next(events)
    assert [event[:7] for event in on_fake.drain()] == ["ADDED b"]


def _flip(path, text):
    data = bytearray(path.read_bytes())
    data[data.rindex(text) + len(text) + 12] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: path.write_bytes(path.read_bytes()[:8192].ljust(path.stat().st_size, b"x")),
        lambda path: _flip(path, b"\x28\xb5\x2f\xfd"),
        lambda path: _flip(path, b'"position"'),
        lambda path: path.write_bytes(path.read_bytes().replace(b"/b", b"/x", 1)),
        lambda path: sql(path, "DROP TABLE objects"),
    ],
    ids=["cut", "overwritten", "object", "state", "key", "table"],
)
def test_a_damaged_file_is_an_error_and_a_good_copy_loses_nothing(real, namespace, path, damage):
    program = Program(real, namespace, path)
    program.put("a", "b")
    program.take(2)
    good = path.read_bytes()
    program.delete("a")
    damage(path)
    refusal(program, "is damaged")
    path.write_bytes(good)
    assert program.drain() == ["DELETED a 1"]


@pytest.mark.parametrize("kind", ["text", "database", "database with a log", "newer"])
def test_a_file_that_is_not_ours_to_read_is_left_untouched(on_fake, path, tmp_path_factory, kind):
    if kind == "text":
        path.write_text("apiVersion: v1\n")
    elif kind == "newer":
        on_fake.drain()
        sql(path, "PRAGMA user_version = 2")
    else:
        folder = tmp_path_factory.mktemp("foreign")
        with closing(sqlite3.connect(folder / path.name)) as database:
            mode = "DELETE" if kind == "database" else "WAL"
            database.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE accounts (id)")
            shutil.copytree(folder, path.parent, dirs_exist_ok=True)
    before = snapshot(path.parent)
    refusal(on_fake, "newer format" if kind == "newer" else "is not a checkpoint")
    assert snapshot(path.parent) == before


def test_a_folder_that_is_missing_or_read_only_is_named(on_fake, path):
    on_fake.path = path.parent / "missing" / path.name
    refusal(on_fake, "folder that does not exist")
    on_fake.path = path.parent
    refusal(on_fake, "is not a checkpoint")
    with tempfile.TemporaryDirectory() as folder:
        on_fake.path = Path(folder, path.name)
        on_fake.path.touch()
        on_fake.path.chmod(0o666)
        os.chmod(folder, 0o555)
        seen, error = run_elsewhere(on_fake, 1, None, 65534)
        assert seen == [] and "is read-only, or its folder is" in error
    assert on_fake.cluster.requests == []


def test_a_file_of_another_server_is_refused(real, namespace, on_fake, path):
    on_fake.drain()
    refusal(Program(real, namespace, path), f"another server, at 127.0.0.1:{on_fake.cluster.port}")
    with FakeCluster() as other:
        refusal(Program(other, "default", path), "another server")
    assert on_fake.drain() == []


def test_a_server_is_known_by_its_ca_or_else_by_its_address():
    old, new = (trustme.CA().cert_pem.bytes() for _ in range(2))
    known = Server.of("here:443", old)
    assert known.is_same(Server.of("there:443", old.replace(b"\n", b"\r\n")))
    assert known.is_same(Server.of("there:443", new + old))
    assert known.is_same(Server.of("here:443", b""))
    assert not known.is_same(Server.of("here:443", new))
    assert not known.is_same(Server.of("there:443", b""))


def test_the_file_stays_bounded_under_churn(on_fake, path, monkeypatch):
    monkeypatch.setattr(file_module, "_LOG_BYTES", 200_000)
    rng, sizes = random.Random(0), []
    on_fake.drain()
    for number in range(200):
        on_fake.put(f"map-{number}", value=rng.randbytes(3000).hex())
        if number >= 10:
            on_fake.delete(f"map-{number - 10}")

    def body(watch):
        sizes.append(sum(file.stat().st_size for file in path.parent.iterdir()))
        if len(sizes) == 390:
            watch.stop()

    on_fake.run(body)
    assert max(sizes[100:]) <= 1.2 * max(sizes[:100]) and max(sizes) < 500_000


def test_a_stream_leaves_no_thread_or_descriptor(fake, path, package):
    program = Program(fake, "default", path, package)
    program.put("a", "b")
    with no_leaks():
        program.fail_at(1)
        program.drain()
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                assert str(path) not in os.readlink(link)


@pytest.mark.parametrize("watch", [ResilientWatch, aio.ResilientWatch])
def test_options_that_cannot_go_with_a_checkpoint_are_refused(watch, path):
    with pytest.raises(ValueError, match="dedup=False"):
        watch(checkpoint=path, dedup=False)
    with pytest.raises(ValueError, match="shared=True"):
        watch(checkpoint=path, shared=True)
    with pytest.raises(ValueError, match="empty string"):
        watch(checkpoint="")
    with pytest.raises(TypeError, match="path of a file, not True"):
        watch(checkpoint=True)


def test_a_pod_log_is_refused(fake, path):
    function = CoreV1Api(fake.client()).read_namespaced_pod_log
    with pytest.raises(ValueError, match="pod log"):
        ResilientWatch(checkpoint=path).stream(function, "web", "default")
    assert not path.exists()


PLAIN = """
import sys
from kubernetes import client, config
from resilient_watch import CheckpointError, ResilientWatch, aio

function = client.CoreV1Api(config.new_client_from_config(sys.argv[1])).list_namespace
next(ResilientWatch().stream(function))
assert "sqlite3" not in sys.modules
"""


def test_a_stream_without_a_checkpoint_does_not_import_sqlite(fake):
    subprocess.run([sys.executable, "-c", PLAIN, fake.kubeconfig()], check=True, timeout=60)
