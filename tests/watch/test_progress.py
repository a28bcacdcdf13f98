"""Nothing between us and the server keeps a stream from making progress, or lets it run wild."""

import contextlib
import gzip
import logging
import random
import time

import pytest
import tenacity
from kubernetes import client

from resilient_watch import EventTooLarge, ProtocolError, ResilientWatch, wait_for
from tests.support.gateway import Gateway
from tests.support.model import line, status
from tests.support.objects import config_map, names
from tests.support.observers import DRIVERS, Observer, Seen
from tests.support.scripted import Hangup
from tests.support.waiting import eventually


@pytest.fixture
def gateway(real):
    with Gateway(real) as gateway:
        yield gateway


def is_page(exchange):
    return not exchange.is_watch


def fill(real, namespace, count, size=1):
    for index in range(count):
        value = random.Random(index).randbytes(size).hex()
        real.apply(config_map(f"m{index:02}", value, namespace))


@pytest.mark.parametrize("code", [429, 503])
def test_a_listing_keeps_its_place_however_often_it_is_turned_away(real, gateway, namespace, code):
    fill(real, namespace, 3)
    refuse = lambda e: e.answer(code, status(code), [("Retry-After", 0)])  # noqa: E731
    gateway.when(lambda e: "continue" in e.query, refuse, times=6)
    with Observer("watch", gateway.configure, namespace, limit=1) as observer:
        assert len(observer.take(3)) == 3
    assert sum(r.is_listing and "continue" not in r.query for r in gateway.requests) == 1
    assert sum("continue" in request.query for request in gateway.requests) == 6 + 2


def test_a_gateway_that_cuts_long_lists_is_asked_for_smaller_pages(
    real, gateway, namespace, driver
):
    fill(real, namespace, 30, 25_000)
    gateway.when(is_page, lambda exchange: exchange.list(cut_at=1_000_000), times=999)
    with Observer(driver, gateway.configure, namespace) as observer:
        assert len(observer.take(30)) == 30
        eventually(lambda: observer.subject.status.synced)
    assert len(observer.errors) == 2


@pytest.mark.usefixtures("virtual_waits")
def test_if_every_list_is_cut_the_opening_events_stand_in(server):
    def cut(exchange):
        exchange.accept()
        raise Hangup

    server.when(is_page, cut, times=999)
    options = {"backoff": tenacity.wait_none()}
    with Observer("watch", server.configure, options=options) as observer:
        assert len(observer.take(3)) == 3


@pytest.mark.usefixtures("virtual_waits")
def test_a_listing_that_a_slow_transform_makes_outlast_its_token_is_read_first(server):
    def transform(raw):
        server.model.expire()  # As the time that it takes would.
        server.model.revision += 1
        return raw

    with Observer("watch", server.configure, options={"transform": transform}, limit=1) as observer:
        assert len(observer.take(3)) == 3
    assert all("limit" in request.query for request in server.requests if request.is_listing)


@pytest.mark.usefixtures("virtual_waits")
def test_paging_resumes_if_the_list_in_one_piece_fails_too(server):
    server.when(lambda e: "continue" in e.query, lambda e: e.answer(410, status(410)), times=3)
    server.when(lambda e: is_page(e) and "limit" not in e.query, lambda e: e.answer(504, b""), 999)
    with Observer("watch", server.configure, limit=2) as observer:
        assert len(observer.take(3)) == 3


@pytest.mark.parametrize("tokens", ["a", "ab"])
def test_a_continue_token_that_repeats_is_an_error(server, driver, tokens):
    def page(exchange):
        body = server.model.list({})[1]
        body["metadata"]["continue"] = tokens[len(server.requests) % len(tokens)]
        exchange.answer(200, body)

    server.when(is_page, page, times=9999)
    with Observer(driver, server.configure) as observer:
        observer.join()
    assert (type(observer.failure), len(server.requests)) == (ProtocolError, len(tokens) + 1)


def test_endless_pages_with_no_objects_do_not_outlast_the_deadline(server, scripted_list):
    def page(exchange):
        time.sleep(0.05)
        metadata = {"continue": str(len(server.requests))}
        exchange.answer(200, {"kind": "ConfigMapList", "metadata": metadata, "items": []})

    server.when(is_page, page, times=9999)
    with pytest.raises(TimeoutError, match="pages with no objects"):
        list(ResilientWatch().stream(scripted_list, "default", timeout_seconds=1))


@pytest.mark.parametrize("filling", [b"x", b'{"metadata":1},'], ids=["text", "lookalikes"])
def test_an_endless_item_of_a_list_is_refused_at_the_limit(server, driver, filling):
    sent, megabyte = [], gzip.compress(filling * (2**20 // len(filling)))

    def endless(exchange):
        exchange.begin(200, [("Transfer-Encoding", "chunked"), ("Content-Encoding", "gzip")])
        start = b'{"kind":"ConfigMapList","items":[{"metadata":{},"data":'
        exchange.send(gzip.compress(start + (b'"' if filling == b"x" else b"[")))
        for _ in range(2000):
            exchange.send(megabyte)
            sent.append(1)
        exchange.hang()

    server.when(is_page, endless)
    with Observer(driver, server.configure) as observer:
        observer.join(60)
    assert isinstance(observer.failure, EventTooLarge)
    assert "64 MiB" in str(observer.failure)


@pytest.mark.parametrize("code", [402, 406, 407, 413, 415, 421, 431, 451])
def test_any_other_4xx_at_the_start_is_raised_at_once(server, scripted_list, code):
    server.when(lambda _: True, lambda e: e.answer(code, status(code)), times=9)
    with pytest.raises(client.ApiException) as raised:
        next(ResilientWatch().stream(scripted_list, "default"))
    assert (raised.value.status, len(server.requests)) == (code, 1)


@pytest.mark.parametrize("code", [408, 409, 425])
def test_a_4xx_that_may_pass_is_retried(server, scripted_list, code):
    server.when(lambda _: True, lambda e: e.answer(code, status(code)))
    assert next(ResilientWatch().stream(scripted_list, "default"))["type"] == "ADDED"


@pytest.mark.parametrize("lines", [[line("ERROR", status(410))], []], ids=["410", "empty"])
def test_a_backoff_that_reads_the_exception_always_gets_one(server, scripted_list, lines):
    shown = []
    server.when(lambda e: e.is_watch, lambda e: e.stream(*lines), times=2)
    watch = ResilientWatch(backoff=tenacity.wait_exception(lambda e: shown.append(e) or 0))
    assert len(list(watch.stream(scripted_list, "default", timeout_seconds=1.5))) == 3
    assert [type(error) for error in shown] == [client.ApiException if lines else ProtocolError]


@pytest.fixture
def buffering(gateway):
    gateway.when(lambda e: e.is_watch, lambda exchange: exchange.watch(buffered=True), times=999)
    return gateway


def test_behind_a_buffering_proxy_events_take_under_5_seconds(real, buffering, namespace, caplog):
    observers = [Observer(each, buffering.configure, namespace) for each in (*DRIVERS, "informer")]
    with contextlib.ExitStack() as stack:
        for observer in observers:
            stack.enter_context(observer)
        eventually(lambda: len(buffering.upstreams) >= len(observers))
        for name in "ab":
            real.apply(config_map(name, namespace=namespace))
            written = time.monotonic()
            assert all(o.take(1) == [Seen("ADDED", name, "1")] for o in observers)
            assert time.monotonic() - written < 5.5
        assert all(not o.errors and o.subject.status.healthy for o in observers)
    warnings = [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
    assert ["a proxy may be buffering" in each for each in warnings] == [True] * len(observers)


@pytest.mark.parametrize(("seconds", "shared"), [(1, False), (2, False), (2, True)])
def test_behind_a_buffering_proxy_the_deadline_is_a_clean_end(
    real, buffering, namespace, seconds, shared
):
    real.apply(config_map("a", namespace=namespace))
    api = client.ApiClient(buffering.configure(client.Configuration()))
    func = client.CoreV1Api(api).list_namespaced_config_map
    events = ResilientWatch(shared=shared).stream(func, namespace, timeout_seconds=seconds)
    assert names(events) == [("ADDED", "a")]


def test_behind_a_buffering_proxy_wait_for_sees_a_change(real, buffering, namespace):
    def until(obj):
        return obj or not real.apply(config_map("a", namespace=namespace))

    api = client.ApiClient(buffering.configure(client.Configuration()))
    func = client.CoreV1Api(api).list_namespaced_config_map
    assert wait_for(func, namespace, name="a", until=until, timeout=4).metadata.name == "a"


def test_a_proxy_that_holds_the_end_of_a_large_event_delays_it_by_under_5_seconds(server, driver):
    def first_buffer(exchange):
        exchange.accept()
        exchange.send(line("ADDED", server.model.log[-1][2])[:4096])
        exchange.hang()

    server.model.put("large", "x" * 7000)
    server.when(lambda e: e.is_watch, first_buffer)
    with Observer(driver, server.configure, resource_version="103") as observer:
        assert observer.take(1) == [Seen("ADDED", "large", "x" * 7000)]
    watches = [request for request in server.requests if request.is_watch]
    assert (watches[1].query["timeoutSeconds"], observer.errors) == ("3", [])
    assert watches[1].time - watches[0].time < 5


def test_a_server_that_is_slow_to_answer_is_no_buffering_proxy(server, caplog):
    def slowly(exchange):
        time.sleep(1.8)
        exchange.watch()

    server.when(lambda e: e.is_watch, slowly, times=2)
    with Observer("watch", server.configure) as observer:
        eventually(lambda: len(server.requests) == 4)
    seconds = [int(request.query["timeoutSeconds"]) for request in server.requests[1:]]
    assert (seconds[1], seconds[2] > 15, observer.errors, caplog.records) == (3, True, [], [])


@pytest.mark.parametrize("live", [False, True])
def test_an_object_that_nests_too_deeply_is_named_in_the_error(server, scripted_list, live):
    deep = b'{"metadata":{"name":"deep"},"data":%s}' % (b"[" * 100_000 + b"]" * 100_000)
    if live:
        server.actions.append(lambda e: e.send(b'{"type":"ADDED","object":%s}\n' % deep))
    else:
        server.when(is_page, lambda e: e.answer(200, b'{"kind":"XList","items":[%s]}' % deep))
    with pytest.raises(RecursionError, match="'deep' nests too deeply"):
        list(ResilientWatch().stream(scripted_list, "default", timeout_seconds=5))


def test_a_watch_that_opens_just_before_the_deadline_does_not_hide_those_that_failed(
    server, scripted_list
):
    def silent(exchange):
        exchange.accept()
        exchange.hang()

    server.when(lambda e: e.is_watch, lambda e: e.stream(b"<html>\n"))
    server.when(lambda e: e.is_watch, silent, times=9)
    with pytest.raises(ProtocolError, match="no watch event"):
        list(ResilientWatch().stream(scripted_list, "default", timeout_seconds=0.9))
