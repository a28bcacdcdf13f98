import time

from kubernetes import client

from resilient_watch import Informer
from resilient_watch.informer._handle import InformerHandle
from tests.support.objects import config_map
from tests.support.waiting import eventually


def test_a_listener_hears_of_each_change_once_the_store_shows_it(put, maps, namespace):
    put("a")
    handle, heard, began = InformerHandle(Informer(*maps)), [], time.monotonic()
    handle.acquire()
    handle.listen(lambda c: heard.append((c.type, c.key, handle.entry(c.key) is c.entry)))
    eventually(lambda: handle.synced)
    synced, version = time.monotonic(), put("b")["metadata"]["resourceVersion"]
    eventually(lambda: len(heard) == 3)
    a, b = f"{namespace}/a", f"{namespace}/b"
    assert heard == [("ADDED", a, True), ("SYNCED", "", True), ("ADDED", b, True)]
    origin, kind, reached, listed_at = handle.progress()
    assert (origin.plural, kind, reached) == ("configmaps", ("v1", "ConfigMap"), version)
    assert began < listed_at < synced
    assert handle.decode(handle.entry(b)).data == {"v": "1"}
    handle.release()
    assert (handle.ended, handle.error) == (True, None)


def test_the_last_user_stops_an_informer_only_if_a_user_started_it(fake):
    informer = Informer(client.CoreV1Api(fake.client()).list_namespace)
    first, second = InformerHandle(informer), InformerHandle(informer)
    first.acquire()
    second.acquire()
    first.release()
    assert informer.running
    second.release()
    assert not informer.running
    with informer:
        first.acquire()
        first.release()
        assert (informer.running, second.ended) == (True, True)


def test_a_twin_lists_the_same_objects_and_an_item_can_be_shaped_as_the_store_would(fake):
    stored = fake.apply(config_map("a"))
    fake.apply(config_map("other", labels={"app": "other"}))
    listing = client.CoreV1Api(fake.client()).list_namespaced_config_map
    informer = Informer(
        listing, "default", label_selector="app=test", transform=lambda obj: obj | {"data": {}}
    )
    handle = InformerHandle(informer)
    with handle.twin() as twin:
        assert dict(twin.store) == {"default/a": stored}
    assert not informer.running
    item = {"metadata": stored["metadata"], "data": stored["data"]}
    obj = handle.decode(handle.entry_from("default/a", item, ("v1", "ConfigMap")))
    assert (obj.kind, obj.metadata.name, obj.data) == ("ConfigMap", "a", {})
