import functools
import signal
import threading
import time

import pytest
from kubernetes import client

from resilient_watch import aio, wait_for
from tests.informer.tools import in_asyncio
from tests.support.objects import config_map


def test_until_sees_every_state_of_the_named_object_and_none_while_it_is_absent(
    cluster, namespace, put, maps
):
    seen = []

    def until(obj):
        seen.append(obj and obj.data["v"])
        if len(seen) == 1:
            put("other")
            for value in "123":
                put("a", value)
            cluster.delete("ConfigMap", f"{namespace}/a")
            put("a", "4")
        return seen[-1] == "4"

    assert wait_for(*maps, name="a", until=until, timeout=20).data == {"v": "4"}
    assert seen == [None, "1", "2", "3", None, "4"]


def test_without_a_name_the_first_match_among_those_selected_is_returned(put, maps):
    put("a", "2", app="other")
    put("b", "1", app="web")
    put("c", "2", app="web")
    found = wait_for(*maps, label_selector="app=web", until=lambda obj: obj.data["v"] == "2")
    assert found.metadata.name == "c"


def test_a_timeout_of_zero_looks_once(put, maps):
    put("a")
    assert wait_for(*maps, name="gone", until=lambda obj: obj is None, timeout=0) is None
    with pytest.raises(TimeoutError, match="'a': the condition was not met in 0 s"):
        wait_for(*maps, name="a", until=lambda obj: obj is None, timeout=0)


def test_a_timeout_during_an_outage_names_its_cause(fake):
    func, started = client.CoreV1Api(fake.client()).list_node, time.monotonic()
    with fake.fail(503), pytest.raises(TimeoutError, match="failing with") as caught:
        wait_for(func, until=bool, timeout=0.5)
    assert (caught.value.__cause__.status, time.monotonic() - started < 2) == (503, True)
    with fake.fail(403), pytest.raises(client.ApiException):
        wait_for(func, until=bool, timeout=5)


def test_a_timeout_of_zero_hides_no_refusal_and_no_error_of_the_callers(real, namespace):
    real.apply(config_map("a", namespace=namespace))
    refused = client.CoreV1Api(real.client(real.user([], namespace))).list_namespaced_config_map
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    with pytest.raises(client.ApiException, match="403"):
        wait_for(refused, namespace, until=bool, timeout=0)
    with pytest.raises((TypeError, ValueError), match="lable_selector"):
        wait_for(func, namespace, lable_selector="a", until=bool, timeout=0)
    with pytest.raises(KeyError):
        wait_for(func, namespace, transform=lambda raw: raw["nope"], until=bool, timeout=0)

    async def test(func):
        with pytest.raises(Exception, match="403") as caught:
            await aio.wait_for(func, "default", until=bool, timeout=0)
        assert caught.value.status == 403

    in_asyncio(functools.partial(real.configure, token=real.user([], namespace)), test)


def test_an_exception_from_a_signal_handler_ends_a_quiet_wait(maps):
    class TimeLimit(Exception):
        pass

    def on_signal(*_):
        raise TimeLimit

    def until(obj):
        main = threading.main_thread().ident
        threading.Timer(0.3, signal.pthread_kill, (main, signal.SIGUSR1)).start()

    before = signal.signal(signal.SIGUSR1, on_signal)
    try:
        with pytest.raises(TimeLimit):
            wait_for(*maps, name="a", until=until, timeout=20)
    finally:
        signal.signal(signal.SIGUSR1, before)
