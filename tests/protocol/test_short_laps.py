"""Streams with little time, on a server that is slow to list or refuses to, in virtual time."""

import contextlib
import copy
import dataclasses
import random

import pytest
import urllib3

from resilient_watch._cache.cache import Change
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.errors import ProtocolError, RequestError
from resilient_watch._protocol.steps import Open
from resilient_watch._stream.laps import Latest
from resilient_watch._stream.stream import ONLY, Stream, run_loop
from tests.simulation.history import DECODER, QUERY
from tests.simulation.server import Refused, Server, failure
from tests.support.objects import names


class Program:
    """Runs each lap on a new watch object. The server holds a (101) and b (102)."""

    def __init__(self, **options):
        self.server, self.latest, self.errors = Server(random.Random(1), True), Latest(), []
        self.server.chaos, self.model, self.list_seconds = 0, self.server.model, 0
        self.options = Config(
            api_error=lambda code, _: Refused(code), on_error=self.errors.append, **options
        )
        for name in "ab":
            self.model.put(name)

    def lap(self, version, seconds, answer=lambda step: None):
        """`answer` may give the reply to a request, in the server's place."""
        server, query, events, reply = self.server, copy.copy(QUERY), [], None
        query.config = dataclasses.replace(self.options, version=version, lifetime=seconds)
        self.stream = Stream(query, DECODER, None, False, lambda: server.now, server.rng)
        steps = run_loop({ONLY: self.stream}, self.latest)
        server.new_stream()
        while True:
            try:
                step, reply = steps.send(reply), None
            except StopIteration:
                return names(filter(None, events))
            if isinstance(step, Change):
                events.append(self.stream.present(step))
                continue
            if isinstance(step, Open):
                server.now += self.list_seconds * (step.target == "list")
                reply = answer(step)
            reply = reply or server.perform(step)


def fail(target, reply):
    return lambda step: reply if step.target == target else None


def test_a_baseline_that_outlasts_the_timeout_leaves_time_for_the_events():
    program = Program()
    program.list_seconds = 1.5
    assert program.lap("101", 1) == [("ADDED", "b")]


def test_a_check_that_outlasts_the_timeout_leaves_time_for_the_events():
    program = Program()
    program.lap(None, 1)
    program.list_seconds = 1.5
    program.model.put("c")
    program.server.now += 60
    assert program.lap("102", 1) == [("ADDED", "c")]


def test_an_expired_version_reaches_on_error_in_the_lap_that_first_watches_it():
    program = Program()
    program.model.delete("a")
    program.model.expire()
    with pytest.raises(Refused, match="503"):
        program.lap("102", 1, fail("watch", failure(503)))
    assert program.lap("102", 5, expired_once()) == [("ADDED", "b")]
    assert program.errors[-1].args == (410,)


def expired_once():
    replies = [failure(410)]
    return lambda step: replies.pop() if replies and step.target == "watch" else None


def test_a_baseline_holds_for_later_laps_once_a_quiet_watch_was_open():
    program = Program()
    program.model.revision += 1

    def too_old_to_list(step):
        return failure(410) if "resource_version_match" in step.params else None

    assert program.lap("102", 0.5, too_old_to_list) == []
    program.model.delete("a")
    program.model.expire()
    assert (program.lap("102", 30), program.errors) == ([("DELETED", "a")], [])


def test_without_dedup_an_expired_version_reaches_on_error_in_any_lap():
    program = Program(dedup=False)
    program.lap(None, 1)
    program.lap("102", 5, expired_once())
    assert [error.args for error in program.errors] == [(410,)]


def test_a_410_for_a_list_that_names_no_version_is_a_failure_like_any_other():
    program = Program()
    with pytest.raises(Refused, match="410"):
        program.lap(None, 5, fail("list", failure(410)))
    assert program.errors


def test_a_410_for_every_list_does_not_keep_a_broken_watch_down():
    program, resets = Program(), [RequestError(ConnectionResetError())]
    program.lap(None, 1)
    program.model.put("c")

    def answer(step):
        return failure(410) if step.target == "list" else resets.pop() if resets else None

    with contextlib.suppress(Refused):  # The list may be failing again at the deadline.
        program.lap("102", 30, answer)
    assert "default/c" in program.stream.lap.cache.objects


def test_a_lap_catches_up_after_an_error_of_the_server_that_is_never_retried():
    program = Program()
    with pytest.raises(ProtocolError):
        program.lap(None, 5, fail("watch", ProtocolError()))
    program.model.delete("a")
    assert program.lap(None, 1) == [("DELETED", "a"), ("ADDED", "b")]


def test_quiet_laps_do_not_collect_every_position():
    program = Program()
    program.lap(None, 1)
    for _ in range(50):
        program.model.revision += 1
        program.lap(program.stream.lap.cache.position, 4)
    assert int(program.stream.lap.cache.position) > 140
    assert len(program.stream.lap._versions()) <= 2


def test_late_headers_are_no_failure_even_if_the_timeout_of_urllib3_fires_first():
    program, error = Program(), urllib3.exceptions.MaxRetryError(None, "/")
    error.__cause__ = TimeoutError()
    program.lap(None, 10, lambda step: RequestError(error) if step.timeout == 1.5 else None)
    assert program.errors == []
