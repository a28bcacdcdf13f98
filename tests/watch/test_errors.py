"""What is raised, and when. Spans of many seconds are tested in virtual time, with the machine."""

import base64
import json
import logging
import pickle
import time
from unittest import mock

import pytest
import responses
import tenacity
import urllib3
from kubernetes import client, config, dynamic
from kubernetes.watch import Watch

from resilient_watch import ResilientWatch
from tests.support.model import status
from tests.support.observers import Observer, Seen
from tests.support.scripted import Hangup
from tests.support.waiting import eventually

pytestmark = pytest.mark.client


def first_error(watch, *args, **kwargs):
    started = time.monotonic()
    with pytest.raises(Exception) as caught:  # noqa: B017, RUF100
        list(watch.stream(*args, **kwargs))
    return caught.value, time.monotonic() - started


@pytest.mark.parametrize(
    ("mistake", "code"),
    [("token", 401), ("role", 403), ("selector", 400), ("kind", 404), ("certificate", None)],
)
def test_a_first_refusal_is_raised_at_once_as_watch_raises_it(real, namespace, mistake, code):
    token = {"token": lambda: "wrong", "role": lambda: real.user([], namespace)}.get(mistake, str)()
    configuration = real.configure(client.Configuration(), token)
    if mistake == "certificate":
        configuration.ssl_ca_cert = None
    api = client.ApiClient(configuration)
    call = client.CoreV1Api(api).list_namespaced_config_map, namespace
    if mistake == "kind":
        call = client.CustomObjectsApi(api).list_cluster_custom_object, "no.test", "v1", "things"
    kwargs = {"label_selector": "a in b"} if mistake == "selector" else {}
    retried = []
    watch = ResilientWatch(on_error=retried.append)
    error, seconds = first_error(watch, *call, **kwargs)
    assert type(error) is type(first_error(Watch(), *call, **kwargs)[0])
    assert (getattr(error, "status", None), len(retried)) == (code, code == 401)
    assert seconds < 2
    assert (watch.status.alive, watch.status.last_error) == (False, error)


@pytest.mark.parametrize("dedup", [True, False])
def test_a_malformed_version_is_raised_at_once(real, namespace, driver, dedup):
    options = {"dedup": dedup}
    with Observer(driver, real.configure, namespace, options=options, resource_version="x") as o:
        o.join()
    assert (o.failure.status in (400, 500), o.errors) == (True, [])
    assert "Invalid value" in str(o.failure)


def test_an_untrusted_certificate_is_raised_at_once(real, driver):
    def configure(configuration):
        real.configure(configuration).ssl_ca_cert = None
        return configuration

    with Observer(driver, configure) as observer:
        observer.join()
    assert ("CERTIFICATE_VERIFY_FAILED" in str(observer.failure), observer.errors) == (True, [])


def test_the_dynamic_client_raises_its_own_type(real, namespace, tmp_path):
    api = real.client(real.user([], namespace))
    cluster = dynamic.DynamicClient(api, cache_file=tmp_path / "cache")
    resource = cluster.resources.get(api_version="v1", kind="ConfigMap")
    with pytest.raises(dynamic.exceptions.ForbiddenError):
        next(cluster.watch(resource, namespace, watcher=ResilientWatch()))


def test_what_cannot_be_watched_says_what_to_use(real, namespace, tmp_path):
    v1 = client.CoreV1Api(real.client())
    with pytest.raises(TypeError, match="use the list function"):
        ResilientWatch().stream(v1.read_namespaced_pod, "web", namespace)
    with pytest.raises(TypeError, match="without calling it"):
        ResilientWatch().stream(v1.list_namespaced_pod(namespace))
    for func in (mock.Mock(), client.CoreV1Api(mock.MagicMock()).list_namespace):
        with pytest.raises(TypeError, match="FakeCluster"):
            next(ResilientWatch().stream(func))
    cluster = dynamic.DynamicClient(real.client(), cache_file=tmp_path / "cache")
    with pytest.raises(TypeError, match="use the list function"):
        next(
            ResilientWatch().stream(
                cluster.resources.get(api_version="v1", kind="Namespace").get, name=namespace
            )
        )


@pytest.mark.parametrize(
    "kwargs",
    [
        {"timeout_seconds": "soon"},
        {"timeout_seconds": -1},
        {"_request_timeout": (1, 2, 3)},
        {"limit": "x"},
        {"resource_version": 1.5},
    ],
)
def test_a_bad_argument_is_named_before_any_request(scripted_list, kwargs):
    with pytest.raises((TypeError, ValueError), match=next(iter(kwargs))):
        ResilientWatch().stream(scripted_list, "default", **kwargs)


def test_a_bad_option_is_named(scripted_list):
    with pytest.raises(TypeError, match="backoff must be a tenacity wait strategy"):
        ResilientWatch(backoff=3)
    with pytest.raises(ValueError, match="dedup=False"):
        ResilientWatch(shared=True, dedup=False)
    with pytest.raises(ValueError, match="no model named 'V1Pud'"):
        ResilientWatch("V1Pud").stream(scripted_list, "default")


@pytest.mark.parametrize("where", ["func", "transform", "on_error"])
def test_the_callers_own_exception_is_raised(server, scripted_list, where):
    mine = FileNotFoundError("mine") if where == "func" else ConnectionError("mine")
    failing = mock.Mock(side_effect=mine)
    server.when(lambda exchange: True, lambda exchange: exchange.answer(503, status(503)))
    watch = ResilientWatch(**{} if where == "func" else {where: failing})
    assert first_error(watch, failing if where == "func" else scripted_list, "default")[0] is mine


def test_tenacity_strategies_set_the_waits_and_the_end(server, driver):
    server.when(lambda exchange: True, lambda exchange: exchange.answer(503, status(503)), 99)
    options = {"backoff": tenacity.wait_fixed(0.4), "give_up": tenacity.stop_after_attempt(3)}
    with Observer(driver, server.configure, options=options) as observer:
        observer.join()
    assert (observer.failure.status, len(observer.errors), len(server.requests)) == (503, 2, 3)
    assert server.requests[2].time - server.requests[0].time >= 0.8


def test_an_outage_logs_one_warning_and_one_recovery_in_plain_text(server, caplog):
    caplog.set_level(logging.INFO, "resilient_watch")
    refusal = status(503, "down\n\x1b[31m")
    server.when(lambda e: True, lambda e: e.answer(503, refusal, [("Set-Cookie", "hush")]), 3)
    with Observer("watch", server.configure) as observer:
        eventually(lambda: len(caplog.records) >= 2)
        assert observer.subject.status.retries == 3
    warning, recovery = caplog.records
    assert warning.getMessage() == (
        r"list_namespaced_config_map('default') failed and will be retried: 503 down\n\x1b[31m"
    )
    assert (recovery.levelno, "recovered" in recovery.getMessage()) == (logging.INFO, True)


def id_token(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(expires)}).encode())
    return f"e30.{claims.decode().rstrip('=')}.c2ln"


@responses.activate
def test_an_expired_oidc_token_is_refreshed_on_reconnect(server):
    # The client counts a token as expired five minutes early.
    expiry = int(time.time()) + 3
    old, new = id_token(expiry + 300), id_token(expiry + 9999)
    url, endpoint = server.url, f"https://127.0.0.1:{server.server_port}/token"
    responses.post(endpoint, json={"id_token": new, "refresh_token": "r2", "access_token": "a"})
    server.when(
        lambda e: "well-known" in e.path, lambda e: e.answer(200, {"token_endpoint": endpoint})
    )
    oidc = {
        "id-token": old,
        "refresh-token": "r",
        "idp-issuer-url": url,
        "client-id": "c",
        "client-secret": "s",
    }
    kubeconfig = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": url}}],
        "users": [{"name": "it", "user": {"auth-provider": {"name": "oidc", "config": oidc}}}],
    }

    def configure(configuration):
        config.load_kube_config_from_dict(kubeconfig, None, configuration, persist_config=False)
        return configuration

    with Observer("watch", configure) as observer:
        observer.take(3)
        eventually(lambda: time.time() > expiry)
        with server.unseen() as model:
            stale = lambda e: e.headers["authorization"] == f"Bearer {old}"  # noqa: E731
            server.when(stale, lambda e: e.answer(401, status(401)), 99)
            model.put("a", "2")
        assert observer.take(1) == [Seen("MODIFIED", "a", "2")]
    assert (len(responses.calls), server.requests[-1].headers["authorization"]) == (
        1,
        f"Bearer {new}",
    )


def test_a_cut_and_a_silence_have_the_types_that_loops_around_watch_catch(server):
    def cut(exchange):
        raise Hangup

    server.actions += [cut, lambda exchange: exchange.hang()]
    with Observer("watch", server.configure, _request_timeout=2) as observer:
        eventually(lambda: len(observer.errors) == 2)
    broken, silent = pickle.loads(pickle.dumps(observer.errors))
    assert isinstance(broken, urllib3.exceptions.ProtocolError)
    assert isinstance(silent, urllib3.exceptions.ReadTimeoutError)
    assert str(silent) == "the API server sent nothing for 1.8 s"
