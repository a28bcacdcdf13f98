"""Pod logs through a real API server, while no link breaks."""

import asyncio
import importlib
import time

import pytest
from kubernetes.client import CoreV1Api

from resilient_watch import ResilientWatch, aio
from resilient_watch._protocol.errors import EventTooLarge
from tests.logs.stage import PACKAGES, scenario
from tests.support.kubelet import Kubelet
from tests.support.waiting import eventually

LONG = "x" * 40_000  # Three records.


@pytest.mark.client
@scenario(skew=-7200)
def test_the_last_line_needs_no_newline(stage):
    stage.app.write("one\n\nsame\nsame\n42\nlast")
    stage.app.exit()
    log = stage.follow()
    log.ends_with("one\n\nsame\nsame\n42\nlast")
    assert (log.retried, log.watch.status.events) == ([], 6)


@scenario(
    {},
    {"timestamps": True},
    {"tail_lines": 3},
    {"tail_lines": 5},  # From the middle of the long line.
    {"tail_lines": 0},
    {"since_seconds": 300, "timestamps": True},
    {"since_seconds": 300, "tail_lines": 50},
    {"limit_bytes": 8},
    {"previous": True},
    skew=7200,
)
def test_the_lines_are_those_of_the_stock_watch(stage, **arguments):
    if importlib.util.find_spec(f"{stage.package}.watch") is None:
        return  # Client 36 has an asyncio client, but no Watch for it.
    stage.app.write("earlier run\n", age=900)
    stage.app.restart()
    stage.app.write("old\nold\n", age=600)
    stage.app.write(f"2001-02-03T04:05:06Z own\r\n{LONG}\n  café \u2028\nsame\nsame\n")
    stage.app.exit()
    ours, stock = stage.follow(**arguments), stage.follow(stock=True, **arguments)
    assert (ours.join().error, stock.join().error) == (None, None)
    assert ours.lines == stock.lines
    assert ours.lines or arguments == {"tail_lines": 0}


@scenario()
def test_invalid_utf8_is_replaced(stage):
    stage.app.write(b"a\xff\xc3\nb\xe2\x82")
    stage.app.exit()
    stage.follow().ends_with("a\ufffd\ufffd\nb\ufffd")


@scenario()
def test_a_line_over_the_limit_raises_an_error_that_names_it(stage):
    stage.app.write(b"short\n" + b"x" * (65 << 20))
    log = stage.follow().join()
    assert isinstance(log.error, EventTooLarge)
    assert "64 MiB" in str(log.error)
    assert len(log.lines) == 1


@scenario()
def test_limit_bytes_ends_the_stream_of_a_running_container(stage):
    stage.app.write("one\ntwo\nthree\n")
    stage.follow(limit_bytes=10).ends_with("one\ntwo\nth")


@scenario({"report": True}, {"report": True, "back_off": True}, {"report": False})
def test_the_stream_ends_with_the_container(stage, report, back_off=False):
    log = stage.follow()
    stage.until_followed(log)
    stage.app.write("one\nlast")
    stage.app.exit(report, back_off)
    if not report:
        eventually(lambda: len(stage.follows()) >= 3)
        assert log.running
        stage.pod.report()
    log.ends_with("one\nlast")
    assert log.retried == []


@scenario({"container": "side"}, {"container": "setup"})
def test_only_the_named_container_counts(stage, container):
    pod = stage.node.run(stage.namespace, f"{stage.name}-many", ["app", "side"], ["setup"])
    pod["app"].exit()
    pod[container].write("one\n")
    stage.node.cuts.extend([0, 0, 0])
    log = stage.follow(pod.name, container=container)
    log.has("one\n")
    pod["app"].restart()
    pod[container].write("two\n")
    pod[container].exit()
    log.ends_with("one\ntwo\n")


@pytest.mark.client
@scenario()
def test_a_refused_request_is_raised_at_once(stage):
    many = stage.node.run(stage.namespace, f"{stage.name}-many", ["app", "side"])
    logs = {
        400: stage.follow(many.name),
        403: stage.follow(token=stage.cluster.user([], stage.namespace)),
        404: stage.follow("missing", tail_lines=1),
    }
    for code, log in logs.items():
        assert type(log.join().error).__module__.startswith(f"{stage.package}.client")
        assert (log.error.status, log.retried) == (code, [])


@scenario({}, {"wrapped": True})
def test_timeout_seconds_is_the_life_of_the_loop(stage, **how):
    stage.app.write("one\n")
    started = time.monotonic()
    stage.follow(timeout_seconds=3, **how).ends_with("one\n")
    assert 3 <= time.monotonic() - started < 15


@scenario({}, {"wrapped": True})
def test_stop_ends_a_quiet_stream_and_hangs_up(stage, **how):
    stage.app.write("one\n")
    log = stage.follow(**how)
    log.has("one\n")
    stage.until_followed(log)
    assert log.watch.status.healthy
    log.stop()
    log.ends_with("one\n")
    eventually(lambda: not stage.node.followers)
    assert len(stage.follows()) == 1


@pytest.fixture
def app(real, namespace):
    with Kubelet(real) as node:
        yield node.run(namespace, "web")["app"]


@pytest.mark.client
def test_next_takes_one_line_at_a_time(real, namespace, app):
    app.write("one\ntwo\n")
    app.exit()
    watch = ResilientWatch()
    stream = watch.stream(CoreV1Api(real.client()).read_namespaced_pod_log, "web", namespace)
    assert (next(stream), watch.status.events) == ("one", 1)
    assert (next(stream), next(stream, None)) == ("two", None)

    async def take(client):
        async with client.ApiClient(real.configure(client.Configuration())) as api:
            read = client.CoreV1Api(api).read_namespaced_pod_log
            async with aio.ResilientWatch().stream(read, "web", namespace) as stream:
                return await anext(stream), await stream.next(), await anext(stream, None)

    for package in PACKAGES[1:]:
        client = importlib.import_module(f"{package}.client")
        assert asyncio.run(take(client)) == ("one\n", "two\n", None)


def test_stop_in_the_body_drops_the_lines_that_have_already_arrived(real, namespace, app):
    app.write("one\ntwo\n")
    watch = ResilientWatch()
    stream = watch.stream(CoreV1Api(real.client()).read_namespaced_pod_log, "web", namespace)
    assert [(line, watch.stop()) for line in stream] == [("one", None)]


def test_a_slow_body_gets_the_lines_that_came_in_time(real, namespace, app):
    app.write("zero\none\ntwo\nthree\nfour\n")
    read, lines = CoreV1Api(real.client()).read_namespaced_pod_log, []
    for line in ResilientWatch().stream(read, "web", namespace, tail_lines=4, timeout_seconds=2):
        time.sleep(0 if lines else 2)
        lines.append(line)
    assert lines == ["one", "two", "three", "four"]
