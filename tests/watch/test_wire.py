"""What a server or a proxy may send, and the right result, in each driver."""

import contextlib
import json
import threading
import time

import pytest

from resilient_watch import EventTooLarge, ProtocolError
from tests.support.model import line, status
from tests.support.observers import Observer, Seen
from tests.support.scripted import End, Hangup
from tests.support.waiting import eventually

OPENING = [Seen("ADDED", name, "1") for name in "abc"]
DIFFERENCE = [
    Seen("DELETED", "b", "1", True),
    Seen("MODIFIED", "a", "2", True),
    Seen("ADDED", "d", "1", True),
]


@pytest.fixture
def watching(server, driver):
    """Opens a stream. At the end, the next write must arrive, at a modest request rate."""

    @contextlib.contextmanager
    def watching(opening=OPENING, configure=server.configure, pages=0, **kwargs):
        with Observer(driver, configure, **kwargs) as observer:
            assert observer.take(len(opening)) == opening
            eventually(lambda: server.watching)
            yield observer
            eventually(lambda: server.watching)
            with server.lock:
                server.model.put("next")
            assert observer.take(1) == [Seen("ADDED", "next", "1")]
        assert server.busiest_second() <= 5 + pages

    return watching


def gap(model):
    model.put("a", "2")
    model.delete("b")
    model.put("d")
    model.expire()


def is_watch(exchange):
    return exchange.is_watch


def anything(exchange):
    return True


def answer(code, *headers, **more):
    return lambda exchange: exchange.answer(code, status(code, **more), headers)


def error_event(obj):
    return lambda exchange: exchange.stream(line("ERROR", obj))


def edits(server, observer, *values):
    """Each edit of a arrives once, in order, and is not inferred."""
    with server.lock:
        for value in values:
            server.model.put("a", value)
    assert observer.take(len(values)) == [Seen("MODIFIED", "a", value) for value in values]


def watched_from(server):
    return [request.query["resourceVersion"] for request in server.requests if request.is_watch]


def cut_after(exchange, data):
    exchange.send(data)
    raise Hangup


def cut_inside(exchange, data):
    cut_after(exchange, data[:40])


def cut_inside_a_chunk(exchange, data):
    exchange.wfile.write(b"%x\r\n%s" % (len(data), data[:40]))
    raise Hangup


def end_inside(exchange, data):
    exchange.send(data[:40])
    raise End


@pytest.mark.parametrize("cut", [cut_inside, cut_inside_a_chunk, end_inside])
@pytest.mark.usefixtures("virtual_waits")
@pytest.mark.client
def test_cuts_after_and_inside_events_lose_and_repeat_nothing(server, watching, cut):
    with watching() as observer:
        server.tampers += [cut_after, cut, cut]
        edits(server, observer, "2", "3", "4")


@pytest.mark.client
def test_a_silent_connection_is_replaced_within_the_limit(server, watching):
    with watching(_request_timeout=3.0) as observer:
        edits(server, observer, "2")
        server.tampers.append(lambda exchange, data: exchange.hang())
        started = time.monotonic()
        edits(server, observer, "3")
        assert time.monotonic() - started < 3.5
        assert server.requests[-1].connection != server.requests[0].connection
        assert [isinstance(error, TimeoutError) for error in observer.errors] == [True]


@pytest.mark.client
def test_renewals_of_a_quiet_watch_reuse_the_connection_and_are_no_errors(server, watching):
    with watching(_request_timeout=4) as observer:
        eventually(lambda: len(server.requests) >= 4)
        watches = server.requests[1:]
        assert all(each.is_watch and int(each.query["timeoutSeconds"]) < 4 for each in watches)
        assert len({request.connection for request in server.requests}) == 1
        assert observer.errors == []


@pytest.mark.usefixtures("virtual_waits")
def test_history_lost_twice_gives_two_differences(server, watching, caplog):
    def gone_again(exchange):
        server.model.delete("c")
        server.model.expire()
        answer(410)(exchange)

    with watching() as observer:
        with server.unseen() as model:
            gap(model)
            server.when(lambda e: e.is_watch and int(e.query["resourceVersion"]) > 103, gone_again)
        assert observer.take(4) == [*DIFFERENCE, Seen("DELETED", "c", "1", True)]
        assert (observer.errors, observer.subject.status.relists) == ([], 2)
    assert [r for r in caplog.records if r.name == "resilient_watch"] == []


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.usefixtures("virtual_waits")
def test_a_410_on_the_very_first_watch_repeats_nothing(server, watching, times):
    server.when(is_watch, error_event(status(410)), times)
    with watching():
        assert sum(request.is_listing for request in server.requests) == 1 + times


@pytest.mark.usefixtures("virtual_waits")
@pytest.mark.client
def test_lost_history_works_without_deserializing(server, watching):
    with watching(deserialize=False) as observer:
        with server.unseen() as model:
            model.put("c", "2")
        assert observer.take(1) == [Seen("MODIFIED", "c", "2")]
        with server.unseen() as model:
            gap(model)
        assert observer.take(3) == DIFFERENCE
        assert all(event["object"] is event["raw_object"] for event in observer.events)


@pytest.mark.usefixtures("virtual_waits")
def test_a_proxy_that_hides_410_behind_empty_closes_is_seen_through(server, watching):
    def expired(exchange):
        return exchange.is_watch and int(exchange.query["resourceVersion"]) < server.model.compacted

    with watching() as observer:
        with server.unseen() as model:
            gap(model)
            server.when(expired, lambda exchange: exchange.stream(), times=1000)
        assert observer.take(3) == DIFFERENCE
        assert 2 <= watched_from(server).count("103") <= 6


def test_a_bookmark_moves_the_position_unseen(server, watching):
    def bookmark(exchange):
        server.model.expire()
        exchange.send(line("BOOKMARK", {"metadata": {"resourceVersion": "104"}}))
        raise End

    with watching() as observer:
        server.actions.append(bookmark)
        eventually(lambda: observer.subject.resource_version == "104")
        edits(server, observer, "2")


@pytest.mark.client
def test_characters_split_between_chunks_arrive_intact(server, watching):
    with watching() as observer:
        server.tampers.append(lambda exchange, data: [exchange.send(bytes([b])) for b in data])
        edits(server, observer, "é€😀\x85\u2028")
        assert len(server.requests) == 2


@pytest.mark.client
def test_each_gzip_member_is_delivered_as_it_comes(server, watching, monkeypatch):
    function = Observer._function

    def with_header(observer, api, *args):
        api.set_default_header("Accept-Encoding", "gzip")
        return function(observer, api, *args)

    monkeypatch.setattr(Observer, "_function", with_header)
    with watching() as observer:
        assert server.watching.zipped
        edits(server, observer, "2")
        edits(server, observer, "3")
        assert len(server.requests) == 2


@pytest.mark.client
def test_a_body_without_chunks_or_length_streams_and_resumes(server, watching):
    server.chunked = False
    with watching() as observer:
        edits(server, observer, "2")
        with server.unseen():
            server.model.put("a", "3")
        assert observer.take(1) == [Seen("MODIFIED", "a", "3")]
        assert observer.errors == []


@pytest.mark.parametrize(
    "junk",
    [
        b"<html>502</html>",
        b"42",
        b"{}",
        b'{"type":"ADDED","object":7}',
        b'{"type":"X","object":{}}',
    ],
)
def test_a_line_that_is_no_event_is_retried_from_the_same_position(server, watching, junk):
    with watching() as observer:
        server.tampers.append(lambda exchange, data: exchange.send(b"\r\n\n" + data))
        server.tampers.append(lambda exchange, data: exchange.send(junk + b"\n"))
        edits(server, observer, "2", "3")
        assert watched_from(server) == ["103", "104"]
        assert [type(error) for error in observer.errors] == [ProtocolError]


def test_events_in_any_json_spelling_are_read(server, watching):
    def respell(exchange, data):
        event = json.loads(data)
        exchange.send(
            json.dumps({"object": event["object"], "type": event["type"]}).encode() + b"\r\n"
        )

    with watching() as observer:
        server.tampers.append(respell)
        edits(server, observer, "2")
        assert observer.errors == []


def test_a_list_in_answer_to_a_watch_is_an_error_at_the_deadline(server, driver):
    server.when(is_watch, lambda exchange: exchange.list(), times=1000)
    with Observer(driver, server.configure, timeout_seconds=3) as observer:
        observer.join()
    assert time.monotonic() - server.requests[0].time < 3.5
    assert isinstance(observer.failure, ProtocolError)
    assert "no watch event" in str(observer.failure)
    assert observer.seen == OPENING
    assert server.busiest_second() <= 5


@pytest.mark.parametrize("obj", [{"code": 500}, {}, None, {"code": "x", "details": 7}])
@pytest.mark.client
def test_a_bare_error_event_is_retried_from_the_same_position(server, watching, obj):
    with watching() as observer:
        server.actions.append(lambda exchange: exchange.send(line("ERROR", obj)))
        eventually(lambda: observer.errors)
        edits(server, observer, "2")
        assert watched_from(server) == ["103", "103"]
        assert observer.errors[0].status == 500


@pytest.mark.parametrize(
    "throttle",
    [error_event(status(429, details={"retryAfterSeconds": 2})), answer(429, ("Retry-After", 2))],
    ids=["in-stream", "header"],
)
@pytest.mark.client
def test_the_server_says_how_long_to_wait(server, watching, throttle):
    server.when(is_watch, throttle)
    with watching():
        assert 2 <= server.requests[2].time - server.requests[1].time < 3
        assert watched_from(server) == ["103", "103"]


@pytest.mark.usefixtures("virtual_waits")
def test_a_restored_server_is_listed_again(server, watching):
    with watching() as observer:
        with server.lock:
            server.model.put("a", "2")
            server.model.delete("b")
            server.model.put("d")
        observer.take(3)
        with server.unseen(Hangup) as model:
            server.when(anything, answer(503), times=2)
            model.restore(103)
        assert observer.take(3) == [
            Seen("DELETED", "d", "1", True),
            Seen("MODIFIED", "a", "1", True),
            Seen("ADDED", "b", "1", True),
        ]


@pytest.mark.usefixtures("virtual_waits")
def test_after_a_restore_a_reused_version_is_compared_by_contents(server, watching):
    with watching() as observer:
        edits(server, observer, "2")
        with server.lock:
            server.model.put("b", "2")
        observer.take(1)
        with server.unseen(Hangup) as model:
            model.restore(103)
            model.put("a", "other")
        assert observer.take(2) == [
            Seen("MODIFIED", "a", "other", True),
            Seen("MODIFIED", "b", "1", True),
        ]


@pytest.mark.client
def test_a_renewed_token_is_sent_after_a_401(server, watching):
    token = ["old"]

    def configure(configuration):
        def hook(configuration):
            configuration.api_key.update(dict.fromkeys(configuration.api_key, token[0]))

        configuration.api_key = {"authorization": "old", "BearerToken": "old"}
        configuration.refresh_api_key_hook = hook
        return server.configure(configuration)

    def refuse(exchange):
        token[0] = "new"
        answer(401)(exchange)

    with watching(configure=configure) as observer:
        with server.unseen() as model:
            server.when(lambda e: e.headers["authorization"] == "old", refuse, times=1000)
            model.put("a", "2")
        assert observer.take(1) == [Seen("MODIFIED", "a", "2")]
        assert [error.status for error in observer.errors] == [401]


@pytest.mark.usefixtures("virtual_waits")
@pytest.mark.client
def test_a_starting_server_may_forbid_for_a_while(server, watching):
    server.when(anything, answer(503))
    server.when(lambda e: server.clock() < server.requests[1].time + 2, answer(403), times=1000)
    with watching() as observer:
        assert {error.status for error in observer.errors} == {503, 403}


@pytest.mark.parametrize("code", [400, 403, 410, 500])
@pytest.mark.client
def test_a_refused_baseline_does_not_stop_the_watch(server, driver, code):
    server.model.delete("b")
    server.when(lambda exchange: not exchange.is_watch, answer(code), times=1000)
    with Observer(driver, server.configure, resource_version="103") as observer:
        observer.state["b"] = ("uid-2", "102", "1")
        assert observer.take(1) == [Seen("DELETED", "b", "1")]


def test_events_that_arrived_in_time_outlast_a_slow_body(server, driver):
    with Observer(driver, server.configure, resource_version=103, timeout_seconds=2) as observer:
        observer.on_event = lambda event: time.sleep(1.5)
        eventually(lambda: server.watching)
        with server.lock:
            for name in "xyz":
                server.model.put(name)
        observer.join()
    assert (observer.failure, [seen.name for seen in observer.seen]) == (None, ["x", "y", "z"])


BAD_TEXT = [(b"\x80", "\ufffd"), (rb"\ud800", "\ud800")]


@pytest.mark.parametrize(("sent", "text"), BAD_TEXT, ids=["byte", "surrogate"])
@pytest.mark.client
def test_invalid_text_arrives_as_watch_gives_it(server, watching, sent, text):
    def spoiled_list(exchange):
        exchange.answer(200, json.dumps(server.model.list({})[1]).encode().replace(b"BAD", sent))

    server.model.put("c", "BAD")
    server.when(anything, spoiled_list)
    with watching([*OPENING[:2], Seen("ADDED", "c", text)]) as observer:
        server.tampers.append(lambda exchange, data: exchange.send(data.replace(b"BAD", sent)))
        with server.lock:
            server.model.put("a", "BAD")
        assert observer.take(1) == [Seen("MODIFIED", "a", text)]
        assert len(server.requests) == 2


@pytest.mark.client
def test_stopping_an_idle_stream_closes_its_socket_and_leaves_no_thread(server, driver):
    before = set(threading.enumerate())
    with Observer(driver, server.configure) as observer:
        eventually(lambda: server.watching)
        started = time.monotonic()
        observer.stop()
        assert time.monotonic() - started < 1
    assert observer.failure is None
    eventually(lambda: not server.connections and set(threading.enumerate()) <= before, 2)


@pytest.mark.client
def test_an_endless_event_is_refused_at_the_limit(server, driver):
    sent = []

    def endless(exchange):
        exchange.accept()
        for _ in range(200):
            exchange.send(b"x" * 2**20)
            sent.append(1)

    server.when(is_watch, endless)
    with Observer(driver, server.configure) as observer:
        observer.join()
    assert isinstance(observer.failure, EventTooLarge)
    assert "64 MiB" in str(observer.failure)
    assert 64 <= len(sent) < 100


def cut_list(exchange):
    exchange.accept()
    cut_after(exchange, json.dumps(exchange.server.model.list(exchange.query)[1]).encode()[:-9])


def short_list(exchange):
    exchange.stream(json.dumps(exchange.server.model.list(exchange.query)[1]).encode()[:-9])


def hang_up(exchange):
    raise Hangup


LIST_FAULTS = {
    "cut": cut_list,
    "short": short_list,
    "empty": lambda exchange: exchange.stream(),
    "no-answer": hang_up,
    "html": lambda exchange: exchange.answer(200, b"<html>Sign in</html>"),
    "status": lambda exchange: exchange.answer(200, status(500)),
    "odd-item": lambda exchange: exchange.answer(200, {"kind": "ConfigMapList", "items": [7]}),
    "408": answer(408),
    "410": answer(410),
    "429": answer(429, ("Retry-After", 0)),
    "502": lambda exchange: exchange.answer(502, b"Bad gateway"),
}


@pytest.mark.parametrize("later_page", [False, True], ids=["first-page", "later-page"])
@pytest.mark.parametrize("fault", LIST_FAULTS)
@pytest.mark.usefixtures("virtual_waits")
@pytest.mark.client
def test_a_listing_that_fails_twice_infers_nothing_until_it_is_whole(
    server, watching, fault, later_page
):
    def matches(exchange):
        return exchange.is_listing and ("continue" in exchange.query) == later_page

    with watching(limit=2, pages=4) as observer:
        with server.unseen() as model:
            gap(model)
            server.when(matches, LIST_FAULTS[fault], times=2)
        assert observer.take(3) == DIFFERENCE
        assert server.rules[0][2] == 0


@pytest.mark.usefixtures("virtual_waits")
def test_a_listing_that_outlasts_its_tokens_is_read_in_one_piece(server, watching):
    server.when(lambda exchange: "continue" in exchange.query, answer(410), times=1000)
    with watching(limit=2):
        assert "limit" not in [r for r in server.requests if r.is_listing][-1].query
