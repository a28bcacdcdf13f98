"""What a new stream gets from the file that an earlier one left."""

import asyncio
import contextlib
import functools
import importlib
import itertools
import shutil
import time
from pathlib import Path

import pytest
from kubernetes.client import CoreV1Api

from resilient_watch import ResilientWatch, aio
from resilient_watch._cache.checkpoint.record import Record
from resilient_watch._stream.rows import Rows
from tests.checkpoint.program import BREAK, Crash, Program, brief, crash
from tests.checkpoint.test_format import item, serve
from tests.support.model import line
from tests.support.objects import config_map
from tests.support.observers import ASYNC_PACKAGES
from tests.support.relay import Relay
from tests.support.scripted import ScriptedServer
from tests.support.waiting import eventually

WATCH_ONLY = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["watch"]}]


@pytest.mark.client
def test_a_restart_replays_nothing_and_brings_each_write_of_the_gap(program):
    program.put("a", "b", "c")
    assert program.take(3) == ["ADDED a 1", "ADDED b 1", "ADDED c 1"]
    program.put("a", value="2")
    program.put("a", "brief", value="3")
    program.delete("b", "brief")
    assert program.drain() == [
        "MODIFIED a 2",
        "MODIFIED a 3",
        "ADDED brief 3",
        "DELETED b 1",
        "DELETED brief 3",
    ]
    assert program.drain() == []
    assert program.watch.status.objects == 4


def test_after_lost_history_or_a_restore_a_restart_brings_the_net_difference(real, namespace, path):
    program = Program(real, namespace, path)
    program.put("kept", "gone", "changed", "replaced")
    program.take(4)
    program.delete("gone", "replaced")
    program.put("changed", "replaced", value="2")
    real.expire()
    assert program.drain() == [
        "DELETED gone 1 inferred",
        "DELETED replaced 1 inferred",
        "MODIFIED changed 2 inferred",
        "ADDED replaced 2 inferred",
    ]

    snapshot = real.snapshot()
    program.put("undone")
    assert program.take(1) == ["ADDED undone 1"]
    real.restore(snapshot)
    for value in range(20):  # The server passes our version again.
        program.put("elsewhere", value=str(value))
    program.delete("elsewhere")
    program.put("kept", value="2")
    seen = program.run(lambda w: "undone" in brief(program.events[-1]) and w.stop())
    assert seen[-1] == "DELETED undone 1 inferred"


@pytest.mark.parametrize("live", [False, True], ids=["listing", "live"])
@pytest.mark.parametrize(
    "ending",
    [crash, lambda watch: BREAK, lambda watch: watch.stop() or crash(watch)],
    ids=["exception", "break", "exception after stop"],
)
def test_the_event_in_hand_comes_again_and_no_other(program, live, ending):
    if live:
        program.drain()
    program.put("a", "b", "c")
    with contextlib.suppress(Crash):
        program.take(2, ending)
    assert list(map(brief, program.events)) == ["ADDED a 1", "ADDED b 1"]
    assert program.drain() == ["ADDED b 1", "ADDED c 1"]


def test_an_event_is_recorded_after_stop_in_the_middle_of_a_listing(program):
    program.put("a", "b", "c")
    assert program.take(2) == ["ADDED a 1", "ADDED b 1"]
    program.delete("a")
    assert program.drain() == ["DELETED a 1 inferred", "ADDED c 1"]


def test_each_kind_of_live_event_comes_again_until_it_is_handled(program):
    program.drain()
    program.put("a")
    program.put("a", value="2")
    program.delete("a")
    program.put("a", value="3")
    for event in ("ADDED a 1", "MODIFIED a 2", "DELETED a 2", "ADDED a 3"):
        assert program.fail_at(1) == program.take(1) == [event]


@pytest.mark.parametrize("live", [False, True], ids=["listing", "live"])
@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        (lambda p: None, ["ADDED a 1"]),
        (lambda p: p.put("a", value="2"), ["ADDED a 2"]),
        (lambda p: p.delete("a"), ["DELETED a 1"]),
        (lambda p: p.delete("a") or p.put("a", value="2"), ["DELETED a 1", "ADDED a 2"]),
    ],
    ids=["unchanged", "changed", "gone", "replaced"],
)
def test_an_addition_in_hand_is_never_followed_by_nothing(on_fake, live, meanwhile, expected):
    if live:
        on_fake.drain()
    on_fake.put("a")
    assert on_fake.fail_at(1) == ["ADDED a 1"]
    meanwhile(on_fake)
    on_fake.cluster.expire()
    assert [event.removesuffix(" inferred") for event in on_fake.drain()] == expected


def test_events_that_were_in_hand_at_several_crashes_all_come_again(on_fake):
    on_fake.put("a", "b")
    on_fake.take(2)
    on_fake.put("b", value="2")
    assert on_fake.fail_at(1) == ["MODIFIED b 2"]
    on_fake.delete("a")
    on_fake.cluster.expire()
    assert on_fake.fail_at(1) == ["DELETED a 1 inferred"]
    assert on_fake.drain() == ["DELETED a 1 inferred", "MODIFIED b 2 inferred"]


def test_an_event_that_cannot_be_decoded_comes_again(on_fake, monkeypatch):
    on_fake.drain()
    on_fake.put("a")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("resilient_watch._client.decoding.Decoder.assemble", lambda *_: 1 / 0)
        on_fake.take(1)
    assert on_fake.drain() == ["ADDED a 1"]


def test_a_callers_version_counts_once_and_its_baseline_is_stored(program):
    version = program.put("old", "kept")
    program.put("new")
    assert program.drain(resource_version=version) == ["ADDED new 1"]
    program.delete("old")
    assert program.drain(resource_version=version) == ["DELETED old 1"]
    assert program.drain(resource_version="no version") == []
    assert program.drain(send_initial_events=True) == []


@pytest.mark.parametrize("start", ["resource_version", "send_initial_events"])
def test_an_object_of_a_quiet_baseline_is_missed_when_it_goes(on_fake, start):
    version = on_fake.put("old", "kept")
    given = {start: version if start == "resource_version" else False}
    assert on_fake.run(timeout_seconds=0.3, **given) == []
    on_fake.delete("old")
    on_fake.cluster.expire()
    assert on_fake.drain() == ["DELETED old 1 inferred"]


def test_a_baseline_that_was_half_stored_is_taken_again(on_fake, monkeypatch):
    version = on_fake.put("a", "b", "c")
    row = Rows.row
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("resilient_watch._stream.checkpointed._BATCH", 1)
        patch.setattr(Rows, "row", lambda *a: crash(a) if a[1][-1] == "c" else row(*a))
        on_fake.take(1, resource_version=version)
    on_fake.delete("c")
    assert on_fake.drain() == ["DELETED c 1"]
    on_fake.delete("a")
    on_fake.cluster.expire()
    assert on_fake.drain() == ["DELETED a 1 inferred"]


def test_a_role_without_list_goes_on_too(real, namespace, path):
    program = Program(real, namespace, path)
    program.token = real.user(WATCH_ONLY, namespace)
    program.put("a", "b")
    assert sorted(program.take(2)) == ["ADDED a 1", "ADDED b 1"]
    program.delete("a")
    program.put("c")

    def body(watch):
        if len(program.events) == 1:
            program.put("b", value="2")  # Which proves that the opening events are over.
        elif len(program.events) == 3:
            watch.stop()

    assert program.run(body) == ["ADDED c 1", "DELETED a 1 inferred", "MODIFIED b 2"]
    program.delete("c")
    assert program.drain() == ["DELETED c 1"]


def test_a_deletion_is_neither_lost_nor_repeated_without_a_baseline(real, namespace, path):
    program = Program(real, namespace, path)
    program.token = real.user(WATCH_ONLY, namespace)
    version = program.put("a", "b")
    program.delete("a", "b")
    assert program.fail_at(2, resource_version=version) == ["DELETED a 1", "DELETED b 1"]
    assert program.take(1, resource_version=version) == ["DELETED b 1"]
    assert program.drain(resource_version=version) == []


def test_a_bookmark_moves_the_recorded_position(on_fake):
    fake = on_fake.cluster
    on_fake.drain()
    on_fake.put("a")

    def body(watch):
        if len(on_fake.events) == 1:
            fake.apply(config_map("unwatched", namespace="kube-system"))
            fake.end_watches()
        else:
            watch.stop()

    on_fake.run(body, allow_watch_bookmarks=True)
    bookmark = on_fake.events[1]["raw_object"]["metadata"]["resourceVersion"]
    assert on_fake.drain() == []
    assert [r for r in fake.requests if r.is_watch][-1].query["resourceVersion"] == bookmark


def test_a_file_holds_each_query_apart_whichever_function_asks(program):
    plain = program.function
    program.put("a", app="x")
    program.put("b", app="y")
    assert program.take(2) == ["ADDED a 1", "ADDED b 1"]
    assert program.take(1, label_selector="app=y") == ["ADDED b 1"]
    assert program.take(1, field_selector="metadata.name=b") == ["ADDED b 1"]
    program.options = {"metadata_only": True}
    assert program.take(2) == ["ADDED a", "ADDED b"]
    assert program.drain() == []

    program.options = {}
    program.function = lambda v1: lambda **kwargs: plain(v1)(**kwargs)
    assert program.drain() == ["ADDED zz-0 1"]


def test_stream_all_has_one_event_in_hand_for_all_its_sources(program):
    plain = program.function
    program.function = lambda v1: {
        app: functools.partial(plain(v1), label_selector=f"app={app}") for app in "xy"
    }
    program.put("x1", "x2", app="x")
    program.put("y1", "y2", app="y")
    first = program.fail_at(3)
    rest = program.take(2)
    assert first[-1] in rest
    assert sorted(first[:2] + rest) == [f"ADDED {name} 1" for name in ("x1", "x2", "y1", "y2")]
    program.delete("x1", "y2")
    assert sorted(program.take(2)) == ["DELETED x1 1", "DELETED y2 1"]


def test_a_transform_that_varies_replays_nothing(on_fake):
    on_fake.options = {"transform": lambda obj: {**obj, "seen": time.monotonic()}}
    on_fake.put("a")
    on_fake.take(1)
    on_fake.cluster.expire()
    assert on_fake.drain() == []


def test_every_stream_goes_on_from_the_file_and_none_from_a_lap(on_fake):
    function = on_fake.function(CoreV1Api(on_fake.cluster.client()))
    watch = ResilientWatch(checkpoint=on_fake.path)
    on_fake.put("a")
    assert list(map(brief, watch.stream(function, timeout_seconds=0.3))) == ["ADDED a 1"]
    on_fake.put("b")
    assert brief(next(watch.stream(function))) == "ADDED b 1"
    on_fake.path.unlink()
    assert brief(next(watch.stream(function))) == "ADDED a 1"


def test_a_start_that_outlasts_the_timeout_still_brings_the_gap(on_fake, monkeypatch):
    on_fake.drain()
    on_fake.put("a")
    read = Record.read
    monkeypatch.setattr(Record, "read", lambda *a, **k: time.sleep(0.1) or read(*a, **k))
    assert on_fake.take(1, timeout_seconds=0.1) == ["ADDED a 1"]


def test_a_start_waits_for_a_server_that_is_down_and_knows_it_by_its_ca(real, namespace, path):
    program = Program(real, namespace, path)
    program.drain()
    program.put("a")
    with Relay(real.port) as relay:
        program.port, errors = relay.port, []
        program.options = {"on_error": errors.append}
        relay.cut_after(1)
        assert program.drain() == ["ADDED a 1"]
    assert len(errors) == 1


def test_asyncio_can_stream_again_straight_after_a_break_or_a_cancellation(on_fake):
    module = importlib.import_module(f"{ASYNC_PACKAGES[0]}.client")
    on_fake.put("a", "b")

    async def main():
        async with module.ApiClient(on_fake.cluster.configure(module.Configuration())) as api:
            function, seen = on_fake.function(module.CoreV1Api(api)), []
            for _ in range(3):
                async for event in aio.ResilientWatch(checkpoint=on_fake.path).stream(function):
                    seen.append(brief(event))
                    break

            async def follow(reading):
                async for event in aio.ResilientWatch(checkpoint=on_fake.path).stream(function):
                    seen.append(brief(event))
                    if len(seen) == 5:
                        asyncio.get_running_loop().call_soon(reading[0].cancel)

            reading = []
            reading.append(asyncio.create_task(follow(reading)))
            await asyncio.wait(reading)
            return seen

    assert asyncio.run(main()) == ["ADDED a 1"] * 4 + ["ADDED b 1"]
    assert on_fake.drain() == []


def test_a_stream_that_was_stopped_need_not_be_closed_before_the_next(on_fake):
    on_fake.put("a", "b")
    watch = ResilientWatch(checkpoint=on_fake.path)
    events = watch.stream(on_fake.function(CoreV1Api(on_fake.cluster.client())))
    next(events)
    watch.stop()
    assert on_fake.drain() == ["ADDED a 1", "ADDED b 1"]
    assert list(events) == []
    assert on_fake.drain() == []


def test_deletions_that_share_a_version_are_neither_lost_nor_repeated(path):
    with ScriptedServer() as server:
        function = serve(server, "ConfigMap", "10", ["a", "b", "c"])
        gone = [item("ConfigMap", name) for name in "abc"]
        for obj in gone:
            obj["metadata"]["resourceVersion"] = "11"

        def watch(exchange):
            due = gone if exchange.query["resourceVersion"] == "10" else []
            end = line("ADDED", item("ConfigMap", "end"))
            exchange.stream(*(line("DELETED", obj) for obj in due), end)

        def take(count):
            events = ResilientWatch(checkpoint=path).stream(function, "default")
            return [brief(event)[:-5] for event in itertools.islice(events, count)]

        server.rules.insert(0, [lambda exchange: exchange.is_watch, watch, 100])
        assert take(5)[3:] == ["DELETED a", "DELETED b"]
        serve(server, "ConfigMap", "12", ["end"])
        server.rules.insert(0, [lambda exchange: exchange.is_watch, watch, 100])
        assert take(3) == ["DELETED b", "DELETED c", "ADDED end"]
        assert take(1) == ["ADDED end"]


def test_a_deletion_that_ends_a_listing_is_recorded(on_fake):
    on_fake.put("a", "b")
    on_fake.take(2)
    on_fake.delete("b")
    on_fake.cluster.expire()
    assert on_fake.run(timeout_seconds=1) == ["DELETED b 1 inferred"]
    on_fake.cluster.expire()
    assert on_fake.drain() == []


def test_a_transform_may_drop_everything(on_fake):
    on_fake.put("a", "b")
    function = on_fake.function(CoreV1Api(on_fake.cluster.client()))
    for expected in ("ADDED", "DELETED"):
        watch = ResilientWatch(checkpoint=on_fake.path, transform=lambda obj: {})
        event = next(watch.stream(function, deserialize=False))
        assert (event["type"], event["object"]) == (expected, {})
        on_fake.delete("a" if expected == "ADDED" else "b")


def test_an_event_is_recorded_before_the_stream_waits_again(path, tmp_path_factory):
    """Even if what followed it in the same read is no change."""
    copy = tmp_path_factory.mktemp("copy")
    with ScriptedServer() as server:
        function = serve(server, "ConfigMap", "10", [])
        watch = ResilientWatch(checkpoint=path)

        def twice(exchange):
            exchange.accept()
            exchange.send(line("ADDED", item("ConfigMap", "c")) * 2)
            eventually(lambda: b'"position":"11"' in Path(f"{path}-wal").read_bytes(), 10)
            shutil.copytree(path.parent, copy, dirs_exist_ok=True)  # As a kill would leave it.
            watch.stop()

        server.rules.insert(0, [lambda exchange: exchange.is_watch, twice, 1])
        assert len(list(watch.stream(function, "default", timeout_seconds=15))) == 1
        serve(server, "ConfigMap", "12", ["c", "end"], ["c", "end"])
        events = ResilientWatch(checkpoint=copy / path.name).stream(function, "default")
        assert brief(next(events)) == "ADDED end MQ=="
