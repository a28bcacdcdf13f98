import itertools
import operator
import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kubernetes import client

from resilient_watch import Informer, Key, NotSynced
from resilient_watch._cache.cache import Change
from resilient_watch._cache.compression import Entry
from resilient_watch.informer._indexer import Indexer
from tests.support.objects import Slim, config_map
from tests.support.scripted import ScriptedServer
from tests.support.waiting import eventually

KEYS = ["a/1", "a/2", "b/1", "c/1"]


def named(objects):
    return sorted(obj.metadata.name for obj in objects)


@pytest.mark.client
def test_the_store_is_a_read_only_mapping_of_private_objects(put, maps, namespace):
    put("a")
    with Informer(*maps) as informer:
        store, key = informer.store, f"{namespace}/a"
        ((listed, obj),) = store.items()
        assert (type(listed), listed, listed.namespace, listed.name) == (Key, key, namespace, "a")
        assert obj == maps[0].__self__.read_namespaced_config_map("a", namespace)
        obj.data["v"] = "spoiled"
        assert (store[key].data, len(store), key in store, store.get("x", 7)) == (
            {"v": "1"},
            1,
            True,
            7,
        )
        with pytest.raises(TypeError):
            operator.setitem(store, key, obj)
    assert named(store.values()) == ["a"]


def test_a_key_without_a_namespace_is_a_plain_name():
    key = pickle.loads(pickle.dumps(Key("node-1")))
    assert (key.namespace, key.name, {"node-1": 1}[key]) == (None, "node-1", 1)


def test_compact_false_keeps_decoded_objects(put, maps, namespace):
    put("a")
    with Informer(*maps, compact=False, return_type=Slim) as informer:
        obj = informer.store[f"{namespace}/a"]
        assert obj is informer.store[f"{namespace}/a"] is next(informer.events())["object"]
        assert type(obj) is Slim


def test_the_store_refuses_to_answer_before_the_first_sync(fake):
    informer = Informer(client.CoreV1Api(fake.client()).list_namespace, indexes={"i": list})
    store = informer.store
    for read in (
        len,
        list,
        lambda s: s.get("a"),
        lambda s: "a" in s,
        lambda s: s.select(),
        lambda s: s.select_keys("a"),
        lambda s: s.keys_by_index("i", 1),
        lambda s: s.by_index("i", 1),
    ):
        with pytest.raises(NotSynced):
            read(store)
    with fake.freeze():
        informer.start()
        assert informer.wait_for_sync(0.1) is False
        informer.stop()
    assert informer.wait_for_sync() is False
    with informer:
        assert "default" in store


def test_indexes_follow_changes_and_a_failing_one_spoils_nothing_else(
    cluster, namespace, put, maps, caplog
):
    put("a", "1,2")
    put("b", "2")
    indexes = {
        "part": lambda obj: obj.data["v"].split(","),
        "half": lambda obj: [int(obj.data["v"]) / 2],
        "whole": lambda obj: obj.data["v"],
    }
    with Informer(*maps, indexes=indexes) as informer:
        by_index = informer.store.by_index
        assert [named(by_index("part", value)) for value in "123"] == [["a"], ["a", "b"], []]
        assert (named(by_index("half", 1)), named(by_index("whole", "1,2"))) == (["b"], ["a"])
        assert "the index 'half' failed" in caplog.text
        put("a", "3")
        cluster.delete("ConfigMap", f"{namespace}/b")
        eventually(lambda: len(informer.store) == 1)
        assert [named(by_index("part", value)) for value in "123"] == [[], [], ["a"]]
        store, key = informer.store, f"{namespace}/a"
        assert store.keys_by_index("part", "3") == store.select_keys(namespace) == [key]
        assert store.select(namespace)[0].data == {"v": "3"}
        with pytest.raises(KeyError, match="no index named 'nope'"):
            by_index("nope", 1)


SELECTORS = [
    "tier=web",
    "tier!=web",
    "tier in (web,db),!canary",
    "tier notin (web)",
    "canary",
    "n>1",
    "n<10",
    "tier=",
    "",
]


def test_select_agrees_with_the_server_and_decodes_only_what_it_returns(
    real, namespace, monkeypatch
):
    labels = [
        {"tier": "web"},
        {"tier": "db", "canary": "yes"},
        {"tier": ""},
        {"n": "5"},
        {"n": "x"},
    ]
    for index, each in enumerate(labels):
        real.apply(config_map(f"c{index}", namespace=namespace, labels=each))
    func = client.CoreV1Api(real.client()).list_config_map_for_all_namespaces
    with Informer(func) as informer:
        decoded, decode = [], informer.store._decode
        monkeypatch.setattr(informer.store, "_decode", lambda e: decoded.append(e) or decode(e))
        for selector in SELECTORS:
            decoded.clear()
            expected = [
                obj["metadata"]["name"] for obj in real.list("ConfigMap", namespace, selector)
            ]
            assert named(informer.store.select(namespace, selector)) == expected, selector
            keys = informer.store.select_keys(namespace, selector)
            assert sorted(key.name for key in keys) == expected
            assert len(decoded) == len(expected)
        with pytest.raises(ValueError, match="position"):
            informer.store.select(label_selector="tier in web")


def test_a_relist_that_replaces_every_object_never_shows_a_half_empty_store():
    with ScriptedServer() as server:
        names = [f"c{index}" for index in range(300)]
        for name in names:
            server.model.put(name)
        api = client.CoreV1Api(client.ApiClient(server.configure(client.Configuration())))
        sizes, done = set(), threading.Event()

        def index(obj):  # It runs in the middle of the relist.
            if informer.status.synced:
                store = informer.store
                sizes.update(
                    [
                        len(store),
                        len(list(store.values())) if not sizes else 300,
                        len(store.by_index("all", 0)) if not sizes else 300,
                    ]
                )
            return [0]

        informer = Informer(api.list_namespaced_config_map, "default", indexes={"all": index})
        with informer:
            informer.subscribe(on_delete=lambda obj: (sizes.add(len(informer.store)), done.set()))
            with server.unseen() as model:
                for name in names:
                    model.delete(name)
                    model.put(name, "2")
                model.expire()
            assert done.wait(20)
            assert {obj.data["v"] for obj in informer.store.values()} == {"2"}
            assert informer.store.select("default") == list(informer.store.values())
        assert sizes == {300}


def test_a_fatal_error_is_raised_wherever_a_caller_waits(real, namespace, caplog):
    func = client.CoreV1Api(real.client(real.user([], namespace))).list_namespaced_config_map
    informer = Informer(func, namespace)
    events = informer.events()
    for wait in (informer.__enter__, informer.wait_for_sync, lambda: next(events)):
        with pytest.raises(client.ApiException, match="403"):
            wait()
    assert (informer.status.alive, informer.running) == (False, False)
    assert "has stopped" in caplog.text and "403 configmaps is forbidden" in caplog.text


def test_after_the_first_sync_even_the_callers_own_errors_are_retried(put, maps):
    errors = []

    def wrapper(**kwargs):
        if kwargs.get("watch") and len(errors) < 2:
            raise ZeroDivisionError
        return maps[0](maps[1], **kwargs)

    with Informer(wrapper, on_error=errors.append) as informer:
        put("a")
        eventually(lambda: len(informer.store) == 1)
    assert [type(error) for error in errors] == [ZeroDivisionError] * 2


@pytest.mark.parametrize("kwargs", [{"timeout_seconds": 5}, {"resync": -1}, {"indexes": ["node"]}])
def test_a_bad_argument_is_named(fake, kwargs):
    with pytest.raises((TypeError, ValueError), match=next(iter(kwargs))):
        Informer(client.CoreV1Api(fake.client()).list_node, **kwargs)


@given(st.lists(st.tuples(st.sampled_from(["ADDED", "DELETED", "copy"]), st.sampled_from(KEYS))))
def test_each_namespace_holds_just_its_own_objects(actions):
    indexer, truth, earlier = Indexer({}), {}, []
    for action, key in actions:
        if action == "copy":
            earlier.append((indexer, dict(truth)))
            with pytest.raises(StopIteration) as done:
                for steps in itertools.repeat(indexer.copy()):
                    next(steps)
            indexer = done.value.value
        else:
            indexer.apply(change := Change(action, key, Entry(None, None, b"")), ())
            change.apply(truth)
    for each, objects in [*earlier, (indexer, truth)]:
        found = {(name, key) for name in "abc" for key in each.in_namespace(name)}
        assert (each.objects, found) == (objects, {(Key(key).namespace, key) for key in objects})
        assert all(each._namespaces.values())
        assert sum(map(len, each._namespaces.values())) <= 2 * len(objects)
