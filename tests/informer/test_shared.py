import contextlib
import functools
import os
import warnings

import pytest
from kubernetes import client

from resilient_watch import ResilientWatch
from tests.support.leaks import no_leaks
from tests.support.objects import config_map, names
from tests.support.observers import Observer, Seen
from tests.support.relay import Relay
from tests.support.waiting import eventually


def test_fifty_streams_hold_one_connection_and_none_once_they_have_left(real, namespace):
    real.apply(config_map("a", namespace=namespace))
    with Relay(real.port) as relay:
        configure = functools.partial(real.configure, port=relay.port)
        with no_leaks(), contextlib.ExitStack() as stack:
            observers = [
                Observer("shared", configure, namespace, options={"on_error": None})
                for _ in range(50)
            ]
            for observer in observers:
                assert stack.enter_context(observer).take(1) == [Seen("ADDED", "a", "1")]
            observers.pop(0).stop()
            real.apply(config_map("a", "2", namespace))
            assert all(each.take(1) == [Seen("MODIFIED", "a", "2")] for each in observers)
            assert (relay.accepted, relay.open) == (1, 1)
        eventually(lambda: relay.open == 0)


def tagged(raw):
    return {**raw, "data": {"v": "tagged"}}


def test_streams_that_differ_never_see_each_others_objects(real, namespace):
    real.apply(config_map("a", namespace=namespace, labels={"app": "one"}))
    real.apply(config_map("b", namespace=namespace, labels={"app": "two"}))

    def stream(api=None, selector=None, **options):
        func = client.CoreV1Api(api or real.client()).list_namespaced_config_map
        watch = ResilientWatch(shared=True, **options)
        return watch.stream(func, namespace, label_selector=selector, timeout_seconds=20)

    streams = [
        stream(),
        stream(selector="app=two"),
        stream(transform=tagged),
        stream(metadata_only=True),
    ]
    firsts = [next(each)["object"] for each in streams]
    assert [(obj.metadata.name, obj.data) for obj in firsts] == [
        ("a", {"v": "1"}),
        ("b", {"v": "1"}),
        ("a", {"v": "tagged"}),
        ("a", None),
    ]
    powerless, hooked = real.user([], namespace), real.client()
    hooked.configuration.refresh_api_key_hook = lambda c: real.configure(c, powerless)
    for api in (real.client(powerless), hooked):
        with pytest.raises(client.ApiException, match="403"):
            next(stream(api))


def test_a_wrapper_shares_only_with_itself_and_a_child_never_with_its_parent(fake):
    fake.apply(config_map("a"))
    func = client.CoreV1Api(fake.client()).list_namespaced_config_map
    one, other = (lambda **kwargs: func("default", **kwargs) for _ in range(2))
    streams = [ResilientWatch(shared=True).stream(each) for each in (one, one, other)]
    assert names(map(next, streams)) == [("ADDED", "a")] * 3
    listings = lambda: sum(not request.is_watch for request in fake.requests)  # noqa: E731
    assert listings() == 2
    eventually(lambda: len(fake.requests) == 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About forking with threads.
        child = os.fork()
    if not child:
        try:
            os._exit(len(list(ResilientWatch(shared=True).stream(one, timeout_seconds=0.5))))
        finally:
            os._exit(99)
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), listings()) == (1, 3)
    fake.apply(config_map("b"))
    assert names(map(next, streams)) == [("ADDED", "b")] * 3


def test_a_stream_that_left_with_changes_waiting_resumes_where_it_was(put, maps):
    put("a")
    watch, witness = ResilientWatch(shared=True), ResilientWatch(shared=True).stream(*maps)
    events = watch.stream(*maps)
    assert names([next(witness), next(events)]) == [("ADDED", "a")] * 2
    for value in "234":
        put("a", value)
        next(witness)
    assert next(events)["object"].data == {"v": "2"}
    events.close()
    rest = watch.stream(*maps, resource_version=watch.resource_version, timeout_seconds=1)
    assert [event["object"].data["v"] for event in rest] == ["3", "4"]
