"""Struct types, `transform`, `metadata_only` and `stream_all`."""

import functools
import secrets

import msgspec
import pytest
from kubernetes import client

from resilient_watch import ResilientWatch
from tests.support.objects import Slim, config_map, facts, widget, widget_definition
from tests.support.observers import DRIVERS, Observer
from tests.support.relay import Relay
from tests.support.waiting import eventually

GROUP = "options.test"


def test_a_struct_has_no_raw_object_and_a_misfit_arrives_as_a_dict(cluster, namespace):
    cluster.apply(config_map("fits", namespace=namespace))
    misfit = config_map("misfit", namespace=namespace)
    del misfit["data"]
    stored = cluster.apply(misfit)
    func = client.CoreV1Api(cluster.client()).list_namespaced_config_map
    fits, other = ResilientWatch(Slim).stream(func, namespace, timeout_seconds=0.2)
    assert (list(fits), type(fits["object"]), fits["object"].data) == (
        ["type", "object"],
        Slim,
        {"v": "1"},
    )
    assert other == {
        "type": "ADDED",
        "object": stored,
        "error": "Object missing required field `data`",
    }


def test_a_struct_gets_invalid_text_as_a_dict_would(server, scripted_list):
    class Data(msgspec.Struct):
        data: dict[str, str]

    item = rb'{"metadata":{"name":"a"},"data":{"v":"\ud800' + b'\x80"}}'
    page = b'{"kind":"ConfigMapList","metadata":{"resourceVersion":"103"},"items":[%s]}' % item
    server.when(lambda exchange: True, lambda exchange: exchange.answer(200, page))
    assert next(ResilientWatch(Data).stream(scripted_list, "default"))["object"].data == {
        "v": "\ud800\ufffd"
    }


def test_transform_shapes_what_is_cached_and_cannot_confuse_the_cache(server, scripted_list):
    calls = []

    def only_the_name(raw):
        calls.append(raw["kind"])
        return {"data": {"name": raw["metadata"]["name"]}}

    watch = ResilientWatch(transform=only_the_name)
    assert len(list(watch.stream(scripted_list, "default", timeout_seconds=0.1))) == 3
    server.model.delete("b")
    server.model.expire()
    (event,) = watch.stream(scripted_list, "default", resource_version="103", timeout_seconds=0.5)
    assert (event["type"], event["raw_object"]) == ("DELETED", {"data": {"name": "b"}})
    assert (event["object"].metadata, calls) == (None, ["ConfigMap"] * 3)
    with pytest.raises(TypeError, match="transform must return a dict, not NoneType"):
        next(ResilientWatch(transform=lambda raw: None).stream(scripted_list, "default"))


@pytest.mark.client
@pytest.mark.parametrize("group", [None, GROUP], ids=["built-in", "custom"])
def test_metadata_only_keeps_the_true_kind_and_asks_for_no_more(real, namespace, group):
    make = functools.partial(widget, GROUP) if group else config_map
    real.apply(widget_definition(GROUP))
    heavy = secrets.token_hex(100_000)
    for index, interface in enumerate([*DRIVERS, "dynamic", "informer", "wrapper"]):
        labels = {"round": str(index)}
        listed = real.apply(make(f"listed-{index}", heavy, namespace, labels))
        with Relay(real.port) as relay:
            configure = functools.partial(real.configure, port=relay.port)
            observer = Observer(
                interface,
                configure,
                namespace,
                group,
                {"metadata_only": True},
                label_selector=f"round={index}",
            )
            observer.record = observer.events.append
            with observer:
                eventually(lambda observer=observer: observer.events)
                live = real.apply(make(f"live-{index}", heavy, namespace, labels))
                eventually(lambda observer=observer: len(observer.events) == 2)
            assert [event["raw_object"] for event in observer.events] == [
                {name: obj[name] for name in ("kind", "apiVersion", "metadata")}
                for obj in (listed, live)
            ], interface
            assert (relay.bytes_down < 50_000) == (interface != "wrapper"), interface


def test_metadata_only_finds_the_kind_when_an_empty_namespace_stands_for_all(real, namespace):
    real.apply(config_map(namespace, namespace=namespace))
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    watch, selector = ResilientWatch(metadata_only=True), f"metadata.name={namespace}"
    assert next(watch.stream(func, "", field_selector=selector))["object"].kind == "ConfigMap"


def test_each_source_of_stream_all_has_its_own_position_and_retries(cluster, namespace):
    cluster.apply(config_map("a", namespace=namespace))
    with Relay(cluster.port) as relay:
        sources = {
            name: functools.partial(client.CoreV1Api(api).list_namespaced_config_map, namespace)
            for name, api in [
                ("steady", cluster.client()),
                ("shaky", cluster.client(port=relay.port)),
            ]
        }
        watch = ResilientWatch()
        events = (
            (e["source"], facts(e["object"])[3])
            for e in watch.stream_all(sources, timeout_seconds=30)
        )
        assert {next(events), next(events)} == {("steady", "1"), ("shaky", "1")}
        with relay.refuse():
            for value in "23":
                cluster.apply(config_map("a", value, namespace))
                assert next(events) == ("steady", value)
        assert [next(events), next(events)] == [("shaky", "2"), ("shaky", "3")]
        assert (watch.status.objects, watch.status.events, watch.resource_version) == (2, 6, None)


def test_a_fatal_error_of_one_source_ends_stream_all(fake):
    v1 = client.CoreV1Api(fake.client())
    sources = {
        "good": v1.list_namespace,
        "bad": functools.partial(v1.list_node, label_selector="="),
    }
    with pytest.raises(client.ApiException, match="400"):
        list(ResilientWatch().stream_all(sources))
    with pytest.raises(ValueError, match="non-empty dict"):
        ResilientWatch().stream_all({})


def test_bookmarks_reach_a_caller_who_asked(server, driver):
    observer = Observer(driver, server.configure, resource_version=103, allow_watch_bookmarks=True)
    observer.record = observer.events.append
    server.actions.append(lambda exchange: exchange.send(server.model.bookmark(103)))
    with observer:
        (event,) = eventually(lambda: observer.events)
    assert (event["type"], event["object"]["metadata"]) == ("BOOKMARK", {"resourceVersion": "103"})


def test_lists_are_gzipped_but_for_whole_secrets_which_would_only_cost_more(fake):
    v1 = client.CoreV1Api(fake.client())
    for func, slim in [
        (v1.list_namespaced_pod, False),
        *((v1.list_namespaced_secret, s) for s in (True, False)),
    ]:
        list(ResilientWatch(metadata_only=slim).stream(func, "default", timeout_seconds=0.1))
    lists = [request for request in fake.requests if "limit" in request.query]
    assert [each.headers["accept-encoding"] for each in lists] == ["gzip", "gzip", "identity"]
