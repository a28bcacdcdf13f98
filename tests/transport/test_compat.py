"""Each private name is there on this version, and without it we still work or say why not."""

import ast
import asyncio
import functools
import importlib
import pathlib
import re
import ssl
import types

import aiohttp
import kubernetes
import pytest
import urllib3
from kubernetes import client

import resilient_watch
from resilient_watch import ResilientWatch
from resilient_watch._client import compat, layouts, packages
from resilient_watch._client.models import Models
from tests.support.objects import config_map
from tests.support.observers import ASYNC_PACKAGES, Observer, Seen
from tests.support.relay import Relay
from tests.support.waiting import eventually
from tests.transport.tools import run_async

pytestmark = pytest.mark.client


def test_no_other_module_uses_a_private_attribute_of_another_package():
    files = [*pathlib.Path(resilient_watch.__file__).parent.rglob("*.py")]
    nodes = [
        (file.name, node)
        for file in files
        if file.name != "compat.py"
        for node in ast.walk(ast.parse(file.read_text()))
    ]
    ours = {"_replace", "_asdict", "_fields", "_exit"}  # Public, despite their spelling.
    for _, node in nodes:
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("self", "cls"):
            ours.add(node.attr)
        ours.add(getattr(node, "name", None) or getattr(node, "id", None))
    used = {(name, node.attr) for name, node in nodes if isinstance(node, ast.Attribute)}
    theirs = {
        name
        for package in (urllib3, aiohttp, asyncio, client, kubernetes.config, kubernetes.watch)
        for file in pathlib.Path(package.__file__).parent.glob("*.py")
        for name in re.findall(r"\b_[a-z]\w+", file.read_text())
    }
    assert {each for each in used if each[1] in theirs - ours} == set()


def test_urllib3_has_the_names_of_the_fast_path(server):
    def connect(connection, host):
        hosts.append(host)
        return urllib3.util.connection.create_connection((host, connection.port))

    hosts = []
    with urllib3.connection_from_url(server.url) as pool:
        compat.connect_with(pool, connect)
        response = pool.request("GET", "/pods?watch=true", preload_content=False)
        assert hosts == ["127.0.0.1"]
        assert compat.full_url(response) == f"{server.url}/pods?watch=true"
        assert compat.socket_of(response) is response.connection.sock
        buffered, finish = compat.take_body(response)
        assert buffered.split(b"\r\n")[1].startswith(b'{"type"')
        finish()
        assert response.isclosed()


def survives_a_frozen_link(real, namespace, interface):
    with Relay(real.port) as relay:
        configure = functools.partial(real.configure, port=relay.port)
        with Observer(interface, configure, namespace, _request_timeout=2) as observer:
            real.apply(config_map("a", namespace=namespace))
            observer.take(1)
            real.apply(config_map("a", "2", namespace))
            observer.take(1)
            relay.freeze()
            real.apply(config_map("a", "3", namespace))
            assert observer.take(1) == [Seen("MODIFIED", "a", "3")]
        eventually(lambda: relay.open == 0)
    return [isinstance(error, TimeoutError) for error in observer.errors] == [True]


def test_without_urllib3s_names_the_public_path_is_taken(real, namespace, monkeypatch):
    def renamed(function):
        return lambda response: function(
            types.SimpleNamespace(url=response.url, connection=response.connection)
        )

    for name in ("socket_of", "take_body", "full_url"):
        monkeypatch.setattr(compat, name, renamed(getattr(compat, name)))
    monkeypatch.setattr(urllib3.connection, "HTTPConnection", type("Renamed", (), {}))
    assert survives_a_frozen_link(real, namespace, "watch")


@pytest.mark.parametrize("package", ASYNC_PACKAGES)
def test_aiohttp_and_asyncio_have_their_names(real, package, monkeypatch):
    monkeypatch.setattr("urllib.request.getproxies", dict)
    monkeypatch.setattr(aiohttp.helpers, "netrc_from_env", lambda: None)

    async def test(api, func):
        protocols = []
        async with compat.new_session(api.rest_client, api.configuration) as session:
            assert isinstance(compat.tls_context_of(session.connector), ssl.SSLContext)
            clone = compat.with_own_pool(session, protocols.append)
            assert clone.connector is not session.connector and not clone.trust_env
            async with clone.connector, clone.get(f"{real.url}/version"):
                transport = protocols[0].transport
                compat.shorten_reads(transport)
                assert transport._ssl_protocol._transport.max_size < 256 << 10
                assert len(getattr(transport._ssl_protocol, "_ssl_buffer", "")) < 256 << 10

    run_async(package, real.configure, test)


def test_without_aiohttps_names_the_callers_session_is_used(real, namespace, monkeypatch):
    async def unknown_connector():
        async with aiohttp.ClientSession() as session:
            with monkeypatch.context() as patch:
                for cls in (aiohttp.BaseConnector, aiohttp.TCPConnector):
                    patch.delattr(cls, "_create_connection")
                return compat.with_own_pool(session, print)

    assert asyncio.run(unknown_connector()) is None
    monkeypatch.setattr(compat, "with_own_pool", lambda *args: None)
    assert survives_a_frozen_link(real, namespace, "watch:kubernetes_asyncio")


def test_without_the_return_type_finder_the_error_says_what_to_pass(scripted_list, monkeypatch):
    monkeypatch.delattr(importlib.import_module("kubernetes.watch.watch"), "_find_return_type")
    packages._return_type_finder.cache_clear()
    with pytest.raises(RuntimeError, match=r"no _find_return_type .* pass return_type="):
        ResilientWatch().stream(scripted_list, "default")
    assert next(ResilientWatch("V1ConfigMap").stream(scripted_list, "default"))


def test_without_a_loaders_method_its_hook_alone_renews(fake, monkeypatch):
    from kubernetes.config import kube_config

    configuration = client.Configuration()
    kube_config.load_kube_config(fake.kubeconfig("token"), client_configuration=configuration)
    assert isinstance(compat.credential_loader(configuration)[0], kube_config.KubeConfigLoader)
    monkeypatch.delattr(kube_config.KubeConfigLoader, "_load_authentication")
    assert compat.credential_loader(configuration) is None


@pytest.mark.skipif(not hasattr(client.V1Pod, "model_fields"), reason="no pydantic before 37")
def test_a_pydantic_with_other_slots_gets_the_clients_own_deserializer(monkeypatch):
    from pydantic import BaseModel

    assert layouts.pydantic_layout(client.V1ConfigMap) is not None
    monkeypatch.setattr(BaseModel, "__slots__", (*BaseModel.__slots__, "__pydantic_new__"))
    assert layouts.pydantic_layout(client.V1ConfigMap) is None
    built = Models("kubernetes", copy_all=False).builder("V1ConfigMap")({"data": {"a": "b"}})
    assert (type(built), built.data) == (client.V1ConfigMap, {"a": "b"})
