"""After a 401: one renewal for all streams, new connections, or an error that says what to do."""

import asyncio
import contextlib
import importlib
import json
import threading
from datetime import datetime, timedelta, timezone

import pytest
from kubernetes import client, config

from resilient_watch import Informer
from resilient_watch._client.query import Query
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.steps import Call
from resilient_watch._transport.asyncio import connection as asyncio_connection
from resilient_watch._transport.blocking.connection import Connection
from tests.support.model import status
from tests.support.objects import config_map
from tests.support.observers import ASYNC_PACKAGES, Seen
from tests.support.waiting import eventually
from tests.transport.tools import BLOCKING, EVERY, lease_client, run_async

pytestmark = pytest.mark.client


class Plugin:
    """A credential plugin that counts its logins, and a kubeconfig that uses it."""

    def __init__(self, folder, url, ca_file=None):
        self._answer, self._log = folder / "answer", folder / "logins"
        script = f"echo >> {self._log}; sleep 0.2; cat {self._answer}"
        self._version = "client.authentication.k8s.io/v1"
        user = {"exec": {"apiVersion": self._version, "command": "sh", "args": ["-c", script]}}
        self._kubeconfig = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "clusters": [
                {"name": "it", "cluster": {"server": url, "certificate-authority": ca_file}}
            ],
            "users": [{"name": "it", "user": user}],
        }

    def gives(self, **status):
        answer = {"apiVersion": self._version, "kind": "ExecCredential", "status": status}
        self._answer.write_text(json.dumps(answer))

    def load(self, configuration=None):
        configuration = configuration or client.Configuration()
        config.load_kube_config_from_dict(self._kubeconfig, None, configuration, False)
        return configuration

    @property
    def logins(self):
        return len(self._log.read_text())


@pytest.mark.parametrize("token", ["refused", "expired"])
def test_streams_and_the_lease_that_share_a_plugin_log_in_once(
    real, namespace, tmp_path, observe, token
):
    real.apply(config_map("a", namespace=namespace))
    plugin = Plugin(tmp_path, real.url, real.ca_file)
    expiry = {"expirationTimestamp": "2000-01-01T00:00:00Z"} if token == "expired" else {}
    plugin.gives(token="revoked", **expiry)
    loaded = plugin.load()
    plugin.gives(token=real.token, expirationTimestamp="2999-01-01T00:00:00Z")
    observers = observe([*BLOCKING, "informer"], lambda _: loaded, namespace)
    with contextlib.closing(lease_client(client.ApiClient(loaded))) as rest:
        assert rest.request("GET", "/api/v1/namespaces/default", None, 20)
    assert all(each.take(1) == [Seen("ADDED", "a", "1")] for each in observers)
    assert plugin.logins == 2


def test_five_running_informers_log_in_once_each_time_their_token_is_revoked(server, tmp_path):
    plugin = Plugin(tmp_path, server.url)
    plugin.gives(token="1")
    list_maps = client.CoreV1Api(client.ApiClient(plugin.load())).list_namespaced_config_map

    def watching_with(token):
        watches = (each for each in server.requests if each.is_watch)
        return sum(each.headers["authorization"] == f"Bearer {token}" for each in watches) >= 5

    with contextlib.ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(Informer(list_maps, "default"))
        eventually(lambda: watching_with(1))
        for token in (2, 3):
            plugin.gives(token=str(token))
            server.when(
                lambda e, token=token: e.headers["authorization"] == f"Bearer {token - 1}",
                lambda e: e.answer(401, status(401)),
                times=99,
            )
            for connection in list(server.connections):
                connection.shutdown(2)
            eventually(lambda token=token: watching_with(token))
            assert plugin.logins == token


def test_a_pods_token_file_is_read_again_at_once(real, namespace, tmp_path, observe):
    real.apply(config_map("a", namespace=namespace))
    environment = {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": f"{real.port}",
    }

    def configure(configuration):
        package = type(configuration).__module__.partition(".client")[0]
        try:
            module = importlib.import_module(f"{package}.config.incluster_config")
        except ModuleNotFoundError:  # kubernetes.aio 36 has no loaders.
            return real.configure(configuration)
        file = tmp_path / str(threading.get_ident())
        file.write_text("revoked")
        loader = module.InClusterConfigLoader(str(file), real.ca_file, environ=environment)
        loader.load_and_set(configuration)
        file.write_text(real.token)
        return configuration

    for observer in observe(EVERY, configure, namespace):
        assert observer.take(1) == [Seen("ADDED", "a", "1")]


def test_a_401_says_how_to_renew_where_the_client_cannot(real, observe):
    observers = observe(EVERY, lambda configuration: real.configure(configuration, "wrong"))
    with pytest.raises(RequestError) as raised:
        lease_client(real.client("wrong")).request("GET", "/api", None, 20)
    eventually(lambda: all(each.failure for each in observers))
    for error in [raised.value.error, *(each.failure for each in observers)]:
        assert (error.status, error.reason) == (401, "Unauthorized")
        assert "call load_kube_config(client_configuration=" in str(error)


def test_every_connection_takes_up_a_certificate_that_was_replaced_on_disk(
    real, namespace, tmp_path, observe
):
    file = tmp_path / "client.pem"

    def issue(seconds):
        end = datetime.now(timezone.utc) + timedelta(seconds=seconds)
        names = {"common_name": "jane", "organization_name": "system:masters"}
        issued = real.client_ca.issue_cert("jane", not_after=end, **names)
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "new")
        (tmp_path / "new").replace(file)

    def configure(configuration):
        real.configure(configuration).api_key = {}
        configuration.cert_file = configuration.key_file = str(file)
        return configuration

    def refusals(observer):
        return [error for error in observer.errors if getattr(error, "status", None) == 401]

    issue(6)
    with contextlib.closing(
        lease_client(client.ApiClient(configure(client.Configuration())))
    ) as rest:
        assert rest.request("GET", "/api", None, 20)
        observers = observe(EVERY, configure, namespace, _request_timeout=3)
        eventually(lambda: all(each.subject and each.subject.status.synced for each in observers))
        issue(3600)
        eventually(lambda: all(map(refusals, observers)))
        assert rest.request("GET", "/api", None, 20)
    real.apply(config_map("a", namespace=namespace))
    assert all(each.take(1) == [Seen("ADDED", "a", "1")] for each in observers)


def test_stop_does_not_wait_for_a_call_that_blocks(scripted_list):
    connection, release = Connection(Query(scripted_list, (), {})), threading.Event()
    assert connection.perform(Call(lambda: 7)) == 7
    assert isinstance(connection.perform(Call(lambda: 1 / 0)), ZeroDivisionError)
    finished = []
    connection.perform(Call(lambda: (connection.stop(), release.wait(30), finished.append(1))))
    assert finished == []
    release.set()


@pytest.mark.parametrize("package", ASYNC_PACKAGES)
def test_stop_does_not_wait_for_a_call_that_is_awaited(server, package):
    async def test(api, func):
        async def for_ever():
            connection.stop()
            await asyncio.Event().wait()

        connection = asyncio_connection.Connection(Query(func, (), {}, asynchronous=True))
        assert await connection.perform(Call(lambda: asyncio.sleep(0, 7))) == 7
        await asyncio.wait_for(connection.perform(Call(for_ever)), 20)
        await connection.close()
        assert len(asyncio.all_tasks()) == 1

    run_async(package, server.configure, test)
