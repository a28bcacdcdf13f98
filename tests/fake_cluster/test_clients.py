import asyncio
import importlib
from contextlib import closing

import pytest
from kubernetes import client, config, dynamic, watch

from tests.fake_cluster.wire import (
    POD_SPEC,
    definition,
)


@pytest.mark.client
def test_the_generated_client_writes_and_watches(cluster, namespace):
    path = cluster.kubeconfig(namespace=namespace)
    assert config.list_kube_config_contexts(path)[1]["context"]["namespace"] == namespace
    api = config.new_client_from_config(path)
    assert api.configuration.host == cluster.url
    assert client.VersionApi(api).get_code().major == "1"
    v1 = client.CoreV1Api(api)
    pod = v1.create_namespaced_pod(namespace, {"metadata": {"name": "a"}, "spec": POD_SPEC})
    pod.status.phase = "Running"
    v1.replace_namespaced_pod_status("a", namespace, pod)
    v1.patch_namespaced_pod("a", namespace, {"metadata": {"labels": {"app": "web"}}})
    with closing(watch.Watch().stream(v1.list_namespaced_pod, namespace)) as events:
        # An older server may open with the state from before the patch.
        pod = next(event["object"] for event in events if event["object"].metadata.labels)
    assert (pod.status.phase, pod.metadata.labels) == ("Running", {"app": "web"})
    assert v1.delete_namespaced_pod("a", namespace).metadata.name == "a"
    with pytest.raises(client.ApiException) as raised:
        v1.read_namespaced_pod("a", namespace)
    assert raised.value.status == 404


@pytest.mark.client
def test_the_dynamic_and_custom_object_clients_find_a_new_kind(cluster, namespace, tmp_path):
    group = f"{namespace}.example.com"
    cluster.apply(definition(group, shortNames=["wd"]))
    api = dynamic.DynamicClient(cluster.client(), cache_file=str(tmp_path / "discovery"))
    widgets = api.resources.get(api_version=f"{group}/v1", kind="Widget")
    assert widgets.short_names == ["wd"]
    body = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "a"}}
    widgets.create(body, namespace=namespace)
    custom = client.CustomObjectsApi(cluster.client())
    custom.patch_namespaced_custom_object(
        group, "v1", namespace, "widgets", "a", {"spec": {"n": 1}}
    )
    with closing(api.watch(widgets, namespace=namespace)) as events:
        # An older server may open with the state from before the patch.
        assert next(event["object"].spec for event in events if event["object"].spec).n == 1


@pytest.mark.client
@pytest.mark.parametrize("package", ["kubernetes_asyncio", "kubernetes.aio"])
def test_an_asyncio_client_writes_and_watches(cluster, namespace, package):
    aio_watch = pytest.importorskip(f"{package}.watch")
    aio = importlib.import_module(f"{package}.client")

    async def first_event():
        async with aio.ApiClient(cluster.configure(aio.Configuration())) as api:
            v1 = aio.CoreV1Api(api)
            await v1.create_namespaced_config_map(namespace, {"metadata": {"name": "a"}})
            async with aio_watch.Watch() as watcher:
                return await anext(watcher.stream(v1.list_namespaced_config_map, namespace))

    event = asyncio.run(first_event())
    assert (event["type"], event["raw_object"]["metadata"]["name"]) == ("ADDED", "a")
