"""Whatever the caller has done to the client's transport holds, and does us no harm."""

import asyncio
import contextlib
import functools
import ssl
import threading

import aiohttp
import pytest
import urllib3.contrib.pyopenssl
from kubernetes import client, stream

from resilient_watch import ResilientWatch, aio
from tests.support.objects import config_map, names
from tests.support.observers import ASYNC_PACKAGES, Observer, Seen
from tests.support.relay import Relay
from tests.support.waiting import eventually
from tests.transport.tools import ASYNCIO, BLOCKING, lease_client, run_async

pytestmark = pytest.mark.client


def run_exec(api):
    with contextlib.suppress(client.ApiException, AttributeError):  # There is no such pod.
        method = client.CoreV1Api(api).connect_get_namespaced_pod_exec
        stream.stream(method, "none", "default", command=["true"], stdout=True)


@contextlib.contextmanager
def running_exec(api):
    """Holds an exec after it has patched the client."""
    started, finish = threading.Event(), threading.Event()

    def hook(configuration):
        if threading.current_thread() is thread:
            started.set()
            finish.wait(30)

    api.configuration.refresh_api_key_hook = hook
    thread = threading.Thread(target=run_exec, args=(api,))
    thread.start()
    try:
        assert started.wait(20)
        yield
    finally:
        finish.set()
        thread.join()


@pytest.mark.parametrize("when", ["runs", "ran"])
def test_an_exec_on_the_same_client_has_no_effect(
    real, namespace, observe, prepare, monkeypatch, when
):
    monkeypatch.setattr("tests.support.observers.facts", lambda obj: ("a", "", "", ""))
    real.apply(config_map("a", namespace=namespace))
    with contextlib.ExitStack() as stack:
        start = run_exec if when == "ran" else lambda api: stack.enter_context(running_exec(api))
        prepare(start)
        observers = observe(BLOCKING, real.configure, namespace, options={"metadata_only": True})
        for observer in observers:
            observer.take(1)
            assert "data" not in observer.events[0]["raw_object"] and observer.errors == []
        start(api := real.client())
        with contextlib.closing(lease_client(api)) as rest:
            assert rest.request("GET", f"/api/v1/namespaces/{namespace}", None, 20)["metadata"]
        assert not api.rest_client.pool_manager.pools


def test_a_wrapper_outlasts_an_exec_that_takes_over_its_request(real, namespace):
    api, errors = real.client(), []
    list_maps = client.CoreV1Api(api).list_namespaced_config_map
    with contextlib.ExitStack() as stack:

        def wrapper(**kwargs):
            if kwargs.get("watch") and not errors:
                stack.enter_context(running_exec(api))
            return list_maps(namespace, **kwargs)

        def on_error(error):
            errors.append(error)
            stack.close()
            real.apply(config_map("a", namespace=namespace))

        watch = ResilientWatch(on_error=on_error)
        assert names([next(watch.stream(wrapper))]) == [("ADDED", "a")]
    assert len(errors) == 1


@pytest.fixture
def pyopenssl():
    urllib3.contrib.pyopenssl.inject_into_urllib3()
    yield
    urllib3.contrib.pyopenssl.extract_from_urllib3()


def test_events_arrive_through_pyopenssl(real, namespace, pyopenssl, observe):
    real.apply(config_map("a", "x" * 200_000, namespace))
    with Relay(real.port) as relay:
        configure = functools.partial(real.configure, port=relay.port)
        observers = observe([*BLOCKING, "wrapper"], configure, namespace)
        for value in ("2", "3"):
            assert all(len(observer.take(1)) == 1 for observer in observers)
            real.apply(config_map("a", value, namespace))
        assert all(each.take(1) == [Seen("MODIFIED", "a", "3")] for each in observers)
        assert all(each.errors == [] for each in observers)
        relay.reset()
        real.apply(config_map("a", "4", namespace))
        assert all(each.take(1) == [Seen("MODIFIED", "a", "4")] for each in observers)
        for observer in observers:
            observer.stop()
        eventually(lambda: relay.open == 0)


def test_pyopenssl_raises_an_untrusted_certificate_at_once(real, pyopenssl):
    def configure(configuration):
        real.configure(configuration).ssl_ca_cert = None
        return configuration

    with Observer("watch", configure) as observer:
        observer.join()
    assert "certificate verify failed" in str(observer.failure) and observer.errors == []


@pytest.mark.parametrize("kind", ["subclass", "stand-in"])
def test_a_replaced_pool_manager_is_used(server, observe, prepare, kind):
    class Marking(urllib3.PoolManager):
        def request(self, method, url, headers, **options):
            return super().request(method, url, headers=headers | {"X-Mine": "1"}, **options)

    class StandIn:
        def __init__(self):
            manager = Marking()
            self.request, self.clear = manager.request, manager.clear

    replacement = Marking if kind == "subclass" else StandIn
    prepare(lambda api: setattr(api.rest_client, "pool_manager", replacement()))
    assert all(len(each.take(3)) == 3 for each in observe(["watch", "informer"], server.configure))
    assert {request.headers["X-Mine"] for request in server.requests} == {"1"}


def test_a_replaced_session_and_connector_are_used_without_using_up_their_limit(
    real, namespace, observe, prepare
):
    """Only the session has the token, and only the connector the CA."""

    class Resolver(aiohttp.ThreadedResolver):
        async def resolve(self, host, port=0, family=0):
            resolvers.add(self)
            return await super().resolve("127.0.0.1", port, family)

    def replace(api):
        tls = ssl.create_default_context(cafile=real.ca_file)
        connector = aiohttp.TCPConnector(ssl=tls, resolver=Resolver(), limit=1)
        headers = {"Authorization": f"Bearer {real.token}"}
        if api.rest_client.pool_manager is not None:
            closing.append(asyncio.create_task(api.rest_client.pool_manager.close()))
        api.rest_client.pool_manager = aiohttp.ClientSession(connector=connector, headers=headers)
        clients.append((asyncio.get_running_loop(), api.rest_client.pool_manager))

    def configure(configuration):
        configuration.host, configuration.proxy = url, None
        configuration.tls_server_name = "kubernetes"
        return configuration

    async def ask(session):
        async with session.get(f"{url}/api", server_hostname="kubernetes") as response:
            return response.status

    url, closing, clients, resolvers = f"https://localhost:{real.port}", [], [], set()
    prepare(replace)
    observers = observe(ASYNCIO, configure, namespace)
    real.apply(config_map("a", namespace=namespace))
    assert all(each.take(1) == [Seen("ADDED", "a", "1")] and not each.errors for each in observers)
    assert len(resolvers) == len(observers)
    for loop, session in clients:
        assert asyncio.run_coroutine_threadsafe(ask(session), loop).result(20) == 200


@pytest.mark.parametrize("package", ASYNC_PACKAGES)
def test_the_retries_of_an_asyncio_client_are_not_used(server, package):
    def configure(configuration):
        configuration.retries = 3
        return server.configure(configuration)

    server.when(lambda exchange: True, lambda exchange: exchange.answer(503, {}))
    with Observer(f"watch:{package}", configure) as observer:
        assert (len(observer.take(3)), len(observer.errors)) == (3, 1)


@pytest.mark.parametrize("own", [{"timeout_seconds": 60}, {"_request_timeout": 60}])
def test_a_wrapper_may_set_its_own_timeouts(real, namespace, observe, monkeypatch, own):
    function, watches = Observer._function, []

    def wrapped(observer, api, *args):
        method, *_ = function(observer, api, *args)

        def wrapper(**kwargs):
            watches.extend([observer] * bool(kwargs.get("watch")))
            return method(namespace, **own, **kwargs)

        return (wrapper,)

    monkeypatch.setattr(Observer, "_function", wrapped)
    # The functions of kubernetes.aio cannot be wrapped.
    interfaces = BLOCKING + [each for each in ASYNCIO if each.endswith("kubernetes_asyncio")]
    observers = observe(interfaces, real.configure, namespace, _request_timeout=2)
    eventually(lambda: all(watches.count(each) >= 2 for each in observers))
    real.apply(config_map("a", namespace=namespace))
    assert all(each.take(1) == [Seen("ADDED", "a", "1")] for each in observers)
    if "timeout_seconds" in own:  # Its quiet watch outlasts our limit, which is no failure.
        assert [each.errors for each in observers] == [[]] * len(observers)


def test_a_coroutine_wrapper_may_set_its_own_timeout(server):
    async def test(api, func):
        async def wrapper(**kwargs):
            return await func("default", timeout_seconds=60, **kwargs)

        return [event async for event in aio.ResilientWatch().stream(wrapper, timeout_seconds=0.5)]

    assert len(run_async("kubernetes_asyncio", server.configure, test)) == 3
    assert server.requests[-1].query["timeoutSeconds"] == "60"


def test_a_wrapper_that_sets_an_argument_we_need_is_an_error(scripted_list):
    with pytest.raises(TypeError, match="multiple values for keyword argument 'watch'"):
        list(ResilientWatch().stream(lambda **kw: scripted_list("default", watch=False, **kw)))
