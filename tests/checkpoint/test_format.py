"""Every release must go on from the files that earlier ones wrote. Those are never regenerated.

format_1/watch.db was written by 0.2.0, for a server with the CA beside it. It holds:

- ConfigMaps a and b, handled, at position 10, and c, which was in hand as a live ADDED.
- With `app=x` and a transform that varies: a, handled, in a first listing that was cut short.
- Secrets a and b, at position 10.
- With `metadata_only`: nothing but the caller's version 7, since no event had come.
"""

import itertools
import shutil
import time
from pathlib import Path

import pytest
from kubernetes.client import ApiClient, Configuration, CoreV1Api

from resilient_watch import ResilientWatch
from tests.checkpoint.program import brief
from tests.support.model import line
from tests.support.scripted import ScriptedServer

FORMAT_1 = Path(__file__).parent / "format_1"
VERSIONS = {"a": "5", "b": "6", "c": "11", "end": "12"}


def item(kind, name):
    metadata = {"name": name, "namespace": "default", "uid": f"uid-{name}"}
    metadata["resourceVersion"] = VERSIONS[name]
    return {"kind": kind, "apiVersion": "v1", "metadata": metadata, "data": {"v": "MQ=="}}


def serve(server, kind, version, listed, added=()):
    """One listing, and a watch that adds `added`. None of it may change, as the file holds it."""
    page = {"kind": f"{kind}List", "apiVersion": "v1", "metadata": {"resourceVersion": version}}
    page["items"] = [item(kind, name) for name in listed]
    events = [line("ADDED", item(kind, name)) for name in added]
    server.rules.clear()
    server.when(lambda e: not e.is_watch, lambda e: e.answer(200, page), times=100)
    server.when(lambda e: e.is_watch, lambda e: e.stream(*events), times=100)
    configuration = server.configure(Configuration())
    configuration.ssl_ca_cert = str(FORMAT_1 / "ca.crt")
    v1 = CoreV1Api(ApiClient(configuration))
    return v1.list_namespaced_secret if kind == "Secret" else v1.list_namespaced_config_map


def varying(obj):
    return {**obj, "seen": time.time()}


@pytest.fixture
def server():
    with ScriptedServer() as server:
        yield server


@pytest.fixture
def take(path):
    shutil.copy(FORMAT_1 / "watch.db", path)

    def take(count, function, options=(), **kwargs):
        watch = ResilientWatch(checkpoint=path, **dict(options))
        events = watch.stream(function, "default", timeout_seconds=20, **kwargs)
        return list(map(brief, itertools.islice(events, count)))

    return take


def test_format_1_goes_on_from_its_position(server, take):
    function = serve(server, "ConfigMap", "12", ["a", "b", "c", "end"], ["c", "end"])
    assert take(2, function) == ["ADDED c MQ==", "ADDED end MQ=="]
    assert server.requests[-1].query["resourceVersion"] == "10"


def test_format_1_holds_the_last_known_objects_and_the_event_in_hand(server, take):
    function = serve(server, "ConfigMap", "9", ["a"])
    assert take(2, function) == ["DELETED b MQ== inferred", "DELETED c MQ== inferred"]


def test_format_1_goes_on_with_a_listing_and_a_transform(server, take):
    function = serve(server, "ConfigMap", "10", ["a", "b"])
    assert take(1, function, {"transform": varying}, label_selector="app=x") == ["ADDED b MQ=="]


def test_format_1_holds_secrets_without_their_values(server, take):
    function = serve(server, "Secret", "9", ["a", "end"])
    assert take(2, function) == ["DELETED b  inferred", "ADDED end MQ== inferred"]


def test_format_1_holds_a_callers_version(server, take):
    function = serve(server, "ConfigMap", "7", ["a"], ["end"])
    assert take(1, function, {"metadata_only": True}, resource_version="3") == ["ADDED end"]
    assert server.requests[-1].query["resourceVersion"] == "7"
