"""One object that cannot be transformed or decoded must hold up no other."""

import json
import sys

import msgspec
import pytest
from kubernetes import client

from resilient_watch import Informer
from resilient_watch.informer._handle import InformerHandle
from tests.support.objects import Slim, config_map, widget_definition
from tests.support.observers import Observer, Seen
from tests.support.scripted import ScriptedServer
from tests.support.waiting import eventually

INFORMERS = ["informer", "informer:kubernetes_asyncio"]


def picky(raw):
    return {"bad": {}}.get(raw["data"]["v"], {"it": raw})["it"]


class Raising(Slim):
    def __post_init__(self):
        picky({"data": self.data})


class Numeric(Slim):
    def __post_init__(self):
        int(self.data["v"])  # msgspec turns a ValueError into a misfit.


WAYS = {
    "transform": {"transform": picky},
    "misfit": {"return_type": Numeric},
    "indexed": {"return_type": Raising, "indexes": {"v": lambda obj: [obj.data["v"]]}},
    "decoded": {"return_type": Raising, "compact": False},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("interface", INFORMERS)
def test_a_bad_object_keeps_its_last_good_state_or_stays_out(
    real, namespace, interface, way, caplog
):
    def put(name, value):
        real.apply(config_map(name, value, namespace))

    put("good", "1")
    put("out", "bad")
    with Observer(interface, real.configure, namespace, options=WAYS[way]) as observer:
        assert observer.take(1) == [Seen("ADDED", "good", "1")]
        informer, key = observer.subject, f"{namespace}/good"
        assert f"{namespace}/out" in str(informer.status.last_error)
        put("good", "bad")
        put("never", "bad")
        put("out", "2")
        assert observer.take(1) == [Seen("ADDED", "out", "2")]
        assert (len(informer.store), informer.store[key].data) == (2, {"v": "1"})
        if way == "indexed":
            assert informer.store.by_index("v", "1") == [informer.store[key]]
        real.delete("ConfigMap", f"{namespace}/never")
        real.delete("ConfigMap", key)
        put("out", "bad")
        put("out", "3")
        assert observer.take(2) == [Seen("DELETED", "good", "1"), Seen("MODIFIED", "out", "3")]
        assert observer.events[-1]["old_object"].data == {"v": "2"}
        status = informer.status
        assert (status.alive, status.healthy, status.objects, status.retries) == (True, True, 1, 0)
    assert all(f"'{namespace}/{name}'" in caplog.text for name in ("good", "out", "never"))


@pytest.mark.parametrize("interface", INFORMERS)
def test_it_is_fatal_only_if_every_object_of_the_first_listing_is_bad(real, namespace, interface):
    real.apply(config_map("a", "bad", namespace))
    for way, error in (("transform", KeyError), ("misfit", msgspec.ValidationError)):
        with Observer(interface, real.configure, namespace, options=WAYS[way]) as observer:
            observer.join()
        status = observer.subject.status
        assert (type(observer.failure), status.last_error) == (error, observer.failure)
        assert (status.alive, status.synced) == (False, False)


def test_a_relist_finds_objects_that_turned_bad_or_good_or_vanished():
    with ScriptedServer() as server:
        for name, value in {"sours": "1", "heals": "bad", "goes": "bad", "stays": "bad"}.items():
            server.model.put(name, value)
        api = client.CoreV1Api(client.ApiClient(server.configure(client.Configuration())))
        with Informer(api.list_namespaced_config_map, "default", transform=picky) as informer:
            handle = InformerHandle(informer)
            with server.unseen() as model:
                model.put("sours", "bad")
                model.put("heals", "2")
                model.delete("goes")
                model.expire()
            eventually(lambda: "default/heals" in informer.store)
            values = {key.name: obj.data["v"] for key, obj in informer.store.items()}
            with informer._run.lock:
                names = ("sours", "heals", "goes", "stays")
                bad = [name for name in names if handle.rejection(f"default/{name}")]
            assert (values, bad) == ({"sours": "1", "heals": "2"}, ["sours", "stays"])


def deep_in_the_stack(function, frames=300):
    return deep_in_the_stack(function, frames - 1) if frames else function()


def test_every_deep_object_is_either_left_out_or_readable_from_anywhere(real, namespace, caplog):
    group, limit = f"{namespace}.example.com", sys.getrecursionlimit()
    real.apply(widget_definition(group))
    api = real.client()
    pool = api.rest_client.pool_manager  # The clients themselves cannot parse the answers.
    url = f"{api.configuration.host}/apis/{group}/v1/namespaces/{namespace}/widgets"

    def create(name, depth):
        body = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": name}, "x": 0}
        text = json.dumps(body).replace("0}", "[" * depth + "]" * depth + "}")
        headers = {"Authorization": f"Bearer {real.token}", "Content-Type": "application/json"}
        assert pool.request("POST", url, body=text, headers=headers).status == 201

    depths = [limit // 2, *range(limit - 36, limit), 1200, 9000]
    func = client.CustomObjectsApi(api).list_namespaced_custom_object
    live, listed = (Informer(func, group, "v1", namespace, "widgets") for _ in range(2))
    with live:
        for depth in depths:
            create(f"d{depth}", depth)
        create("last", 1)
        eventually(lambda: f"{namespace}/last" in live.store)
        with listed:
            for informer in (live, listed):
                store, events, added = informer.store, informer.events(), []
                informer.subscribe(added.append)
                assert f"{namespace}/d{limit // 2}" in store and f"{namespace}/last" in store
                assert len(deep_in_the_stack(store.select)) == len(store)
                for _ in store:
                    deep_in_the_stack(events.__next__)
                eventually(lambda: len(added) == len(store))  # noqa: B023
                assert informer.status.retries == 0
                for depth in depths:
                    key = f"{namespace}/d{depth}"
                    assert key in store or f"'{key}' was skipped" in caplog.text
