import itertools
import random
import threading
import time

import pytest
from kubernetes import client

from resilient_watch import Informer
from resilient_watch.informer._queue import LIMIT
from tests.support.leaks import no_leaks
from tests.support.objects import config_map, facts
from tests.support.waiting import eventually


class Folder:
    """Handlers that fold what they get, and check that `old` is what they last got."""

    def __init__(self, informer, before=lambda folder: None):
        self.state, self.calls, self.complaints, self._before = {}, 0, [], before
        self.ready = threading.Event()
        self.subscription = informer.subscribe(
            lambda new: self._fold(None, new), self._fold, lambda old: self._fold(old, None)
        )
        self.ready.set()

    def _fold(self, old, new):
        self.ready.wait()
        name = facts(new or old)[0]
        known = self.state.pop(name, None)
        if (known is None) != (old is None) or (old and new and known != facts(old)):
            self.complaints.append((known, old and facts(old)))
        if new:
            self.state[name] = facts(new)
        self.calls += 1
        self._before(self)


def test_subscribers_that_join_block_raise_or_cancel_during_churn_do_not_disturb_each_other(
    real, namespace, caplog
):
    path, rng, present = f"/api/v1/namespaces/{namespace}/configmaps", random.Random(1), set()

    def write(count):
        name = f"c{rng.randrange(20)}"
        if name not in present:
            real.request("POST", path, config_map(name, str(count), namespace))
            present.add(name)
        elif rng.random() < 0.2:
            real.request("DELETE", f"{path}/{name}")
            present.remove(name)
        else:
            real.request("PUT", f"{path}/{name}", config_map(name, str(count), namespace))

    release = threading.Event()
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    with Informer(func, namespace, deserialize=False, _request_timeout=(30, 6)) as informer:
        blocked, since = Folder(informer, lambda folder: release.wait()), time.monotonic()
        raising = Folder(informer, lambda folder: folder.calls % 100 or 1 / 0)
        cancelling = Folder(informer, lambda f: f.calls == 5 and f.subscription.cancel())
        joiners = []
        for count in range(2500):
            write(count)
            if count % 250 == 0:
                joiners.append(Folder(informer))
        state = {facts(obj)[0]: facts(obj) for obj in real.list("ConfigMap", namespace)}
        eventually(lambda: all(folder.state == state for folder in [raising, *joiners]))
        assert (raising.calls, blocked.calls, cancelling.calls) == (2500, 1, 5)
        time.sleep(max(since + 12 - time.monotonic(), 0))  # Through two renewals of the watch.
        release.set()
        eventually(lambda: blocked.state == state)
    assert blocked.calls <= 1 + LIMIT + 2 * 20
    assert [f.complaints for f in [blocked, raising, cancelling, *joiners] if f.complaints] == []
    assert caplog.text.count("a handler failed") == 25


def test_events_open_with_the_present_and_carry_the_old_object(put, maps, namespace):
    put("a")
    with Informer(*maps) as informer:
        events = informer.events()
        put("a", "2")
        added, modified = itertools.islice(events, 2)
        assert (added["type"], added["object"].data, "old_object" in added) == (
            "ADDED",
            {"v": "1"},
            False,
        )
        assert (modified["old_object"], modified["raw_object"]["data"]) == (
            added["object"],
            {"v": "2"},
        )
        assert informer.store[f"{namespace}/a"] == modified["object"]
        threading.Timer(0.1, informer.stop).start()
        assert list(events) == []


def test_resync_delivers_every_object_again_without_asking_the_server(fake):
    fake.apply(config_map("a"))
    func = client.CoreV1Api(fake.client()).list_namespaced_config_map
    with Informer(func, "default", resync=0.1) as informer:
        started = time.monotonic()
        added, *again = itertools.islice(informer.events(), 4)
        assert time.monotonic() - started >= 0.3
    expected = {**added, "type": "MODIFIED", "old_object": added["object"], "resync": True}
    assert (again, len(fake.requests)) == ([expected] * 3, 2)


def test_events_that_are_dropped_unread_stop_collecting(fake):
    with Informer(client.CoreV1Api(fake.client()).list_namespace) as informer:
        informer.events()
        next(informer.events())
        assert informer._run.sinks == set()


def test_a_thousand_starts_and_stops_leave_no_thread_or_socket(real, namespace):
    real.apply(config_map("a", namespace=namespace))
    func = client.CoreV1Api(real.client()).list_namespaced_config_map
    with no_leaks():
        for cycle in range(1000):
            informer = Informer(func, namespace)
            informer.subscribe(on_add=lambda obj: None)
            informer.start()
            if cycle % 2:
                assert informer.wait_for_sync(20)
            informer.stop()


def containers(obj):
    """The id of every part of an object that could be changed."""
    if hasattr(obj, "openapi_types"):
        parts = [getattr(obj, name) for name in obj.openapi_types]
    elif isinstance(obj, dict | list):
        parts = obj.values() if isinstance(obj, dict) else obj
    else:
        return []
    return [id(obj), *(each for part in parts for each in containers(part))]


@pytest.mark.client
@pytest.mark.parametrize("deserialize", [True, False])
def test_many_subscribers_get_equal_objects_that_share_no_part(real, namespace, deserialize):
    func, updates = client.CoreV1Api(real.client()).list_namespaced_config_map, []
    real.apply(config_map("a", "1", namespace))
    with Informer(func, namespace, deserialize=deserialize) as informer:
        (before,) = informer.store.values()
        for _ in range(5):
            informer.subscribe(on_update=lambda old, new: updates.append([old, new]))
        real.apply(config_map("a", "2", namespace))
        eventually(lambda: len(updates) == 5)
        assert updates == [[before, *informer.store.values()]] * 5
    assert "f:data" in str(updates)
    assert len(containers(updates)) == len(set(containers(updates)))
