import importlib
import sys
import threading
import time
from urllib.request import ProxyHandler, build_opener

import pytest
from kubernetes.client import ApiException, CoreV1Api
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from resilient_watch import Controller, Informer, ResilientWatch
from resilient_watch.metrics import WatchCollector
from tests.support.waiting import eventually


class Endpoint:
    def __init__(self, registry, port):
        self._registry, self._url = registry, f"http://127.0.0.1:{port}/metrics"

    def expose(self, sources):
        self._registry.register(WatchCollector(sources))

    def text(self):
        with build_opener(ProxyHandler({})).open(self._url) as response:
            return response.read().decode()

    def scrape(self, name):
        """The samples of one source, without their common prefix."""
        return {
            sample.name.removeprefix("resilient_watch_"): sample.value
            for family in text_string_to_metric_families(self.text())
            for sample in family.samples
            if sample.labels == {"name": name}
        }


@pytest.fixture
def endpoint():
    registry = CollectorRegistry()
    server, thread = start_http_server(0, "127.0.0.1", registry)
    yield Endpoint(registry, server.server_port)
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.fixture
def list_config_maps(fake):
    for name in "ab":
        fake.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
    return CoreV1Api(fake.client()).list_config_map_for_all_namespaces


def test_a_scrape_follows_an_informer_through_an_outage(fake, list_config_maps, endpoint):
    informer = Informer(list_config_maps, _request_timeout=2)
    endpoint.expose({"maps": informer})
    counters = {"events_total": 0, "retries_total": 0, "relists_total": 0}
    unstarted = {"synced": 0, "healthy": 0, "alive": 1, "objects": 0, **counters}
    assert endpoint.scrape("maps") == unstarted

    with informer:
        eventually(lambda: endpoint.scrape("maps")["healthy"])
        assert endpoint.scrape("maps").items() >= {"objects": 2, "events_total": 2}.items()
        with fake.refuse():
            eventually(lambda: not endpoint.scrape("maps")["healthy"])
            during = endpoint.scrape("maps")
            fake.delete("ConfigMap", "a")
            fake.expire()
        assert during["contact_age_seconds"] > 2 and during["retries_total"] > 0
        assert during["alive"] == during["synced"] == 1
        after = {"healthy": 1, "objects": 1, "events_total": 3, "relists_total": 1}
        eventually(lambda: endpoint.scrape("maps").items() >= after.items())


def test_a_watch_that_has_failed_is_not_alive(fake, list_config_maps, endpoint):
    watch = ResilientWatch()
    endpoint.expose({"failed": watch, "other": ResilientWatch()})
    with fake.fail(404), pytest.raises(ApiException):
        next(watch.stream(list_config_maps))
    assert [endpoint.scrape(name)["alive"] for name in ("failed", "other")] == [0, 1]


def test_only_a_controller_reports_work(list_config_maps, endpoint):
    release, calls = threading.Event(), []

    def reconcile(key, obj):
        calls.append(key)
        if len(calls) == 1:
            release.wait(30)
            raise RuntimeError("once")

    informer = Informer(list_config_maps)
    controller = Controller(informer, reconcile, workers=1)
    endpoint.expose({"controller": controller, "informer": informer})
    with controller:
        busy = {"queue_depth": 1, "leading": 1, "reconciles_total": 0, "objects": 2}
        eventually(lambda: calls and endpoint.scrape("controller").items() >= busy.items())
        assert endpoint.scrape("controller")["longest_reconcile_seconds"] > 0
        release.set()
        done = {"queue_depth": 0, "reconciles_total": 3, "reconcile_failures_total": 1}
        eventually(lambda: endpoint.scrape("controller").items() >= done.items())
    assert "leading" not in endpoint.scrape("informer")
    assert "# TYPE resilient_watch_reconciles_total counter" in endpoint.text()
    assert "# TYPE resilient_watch_queue_depth gauge" in endpoint.text()


def test_the_durations_of_calls_are_a_histogram(list_config_maps, endpoint):
    informer = Informer(list_config_maps)
    controller = Controller(informer, lambda key, obj: time.sleep(0.3 * (key.name == "b")))
    endpoint.expose({"controller": controller, "informer": informer})
    with controller:
        assert controller.wait_idle(20)
    families = {each.name: each for each in text_string_to_metric_families(endpoint.text())}
    family = families["resilient_watch_reconcile_duration_seconds"]
    buckets = {each.labels["le"]: each.value for each in family.samples if "le" in each.labels}
    assert family.type == "histogram"
    assert {each.labels["name"] for each in family.samples} == {"controller"}
    assert (buckets["0.25"], buckets["30.0"], buckets["+Inf"]) == (1, 2, 2)
    totals = endpoint.scrape("controller")
    assert totals["reconcile_duration_seconds_count"] == 2
    assert totals["reconcile_duration_seconds_sum"] >= 0.3


def test_any_name_stays_one_label_value(endpoint):
    name = 'a"} 1\nforged{x="\\é'
    endpoint.expose({name: ResilientWatch()})
    assert endpoint.scrape(name)["alive"] == 1
    assert "\nforged" not in endpoint.text()


def test_a_second_collector_in_one_registry_is_refused(endpoint):
    endpoint.expose({})
    with pytest.raises(ValueError, match="Duplicated"):
        endpoint.expose({"late": ResilientWatch()})


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ([ResilientWatch()], "takes a dict"),
        ({1: ResilientWatch()}, "must be some text"),
        ({"pods": ResilientWatch().status}, "'pods' must be a ResilientWatch.* not Status"),
    ],
)
def test_wrong_sources_are_refused_before_any_scrape(sources, cause):
    with pytest.raises(TypeError, match=cause):
        WatchCollector(sources)


def test_without_prometheus_client_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "resilient_watch.metrics")
    monkeypatch.setitem(sys.modules, "prometheus_client.core", None)
    with pytest.raises(ImportError, match=r"resilient_watch\[metrics\]"):
        importlib.import_module("resilient_watch.metrics")
