"""Objects that a real server serves, and that end a stock `Watch`."""

import functools

import pytest
from kubernetes import client

from resilient_watch import ResilientWatch
from resilient_watch.testing import StatusError

pytestmark = pytest.mark.client
APP = {"spec": {"containers": [{"name": "app", "image": "app"}]}}
EVENT = {"involvedObject": {"kind": "Pod", "name": "web"}, "reason": "Pulled"}
DEVICES = {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}]}
CASES = {
    "V1CSINode": (
        "/apis/storage.k8s.io/v1/csinodes",
        "StorageV1Api.list_csi_node",
        {"spec": {}},
        {"spec.drivers": None},
    ),
    "V1EndpointSlice": (
        "/apis/discovery.k8s.io/v1/namespaces/{}/endpointslices",
        "DiscoveryV1Api.list_namespaced_endpoint_slice",
        {"addressType": "IPv4"},
        {"endpoints": None, "address_type": "IPv4"},
    ),
    "EventsV1Event": (
        "/api/v1/namespaces/{}/events",
        "EventsV1Api.list_namespaced_event",
        EVENT,
        {"event_time": None, "reason": "Pulled", "regarding.name": "web"},
    ),
    "V1LimitRange": (
        "/api/v1/namespaces/{}/limitranges",
        "CoreV1Api.list_namespaced_limit_range",
        {"spec": {}},
        {"spec.limits": None},
    ),
    "V1Pod": (
        "/api/v1/namespaces/{}/pods",
        "CoreV1Api.list_namespaced_pod",
        {**APP, "status": {"startTime": "0000-01-01T00:00:00Z"}},
        {"status.start_time": "0000-01-01T00:00:00Z", "spec.containers.0.image": "app"},
    ),
    "ResourceV1ResourceClaim": (
        "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims",
        "ResourceV1Api.list_namespaced_resource_claim",
        {"spec": {"devices": DEVICES}},
        {"spec.devices.requests.0.exactly.device_class_name": "gpu.example.com"},
    ),
    "V1ControllerRevision": (
        "/apis/apps/v1/namespaces/{}/controllerrevisions",
        "AppsV1Api.list_namespaced_controller_revision",
        {"revision": 1, "data": {"text": "\ud800"}},
        {"data": {"text": "\ud800"}},
    ),
}


def follow(obj, step):
    return obj[int(step)] if step.isdigit() else getattr(obj, step)


@pytest.mark.parametrize("model", CASES)
def test_an_object_that_the_model_would_refuse_arrives_listed_and_live(real, namespace, model):
    template, function, body, expected = CASES[model]
    path, (api, method) = template.format(namespace), function.split(".")
    if not hasattr(client, api):
        pytest.skip(f"this client has no {api}")
    if "involvedObject" in body:
        body = {**body, "involvedObject": {**body["involvedObject"], "namespace": namespace}}

    def create(name):
        created = real.request("POST", path, {**body, "metadata": {"name": name}})
        if "status" in body:
            patch, merge = {"status": body["status"]}, "application/merge-patch+json"
            created = real.request("PATCH", f"{path}/{name}/status", patch, merge)
        return created["metadata"]["resourceVersion"]

    try:
        version = create(f"{namespace}-listed")
    except StatusError as error:
        if error.code != 404:
            raise
        pytest.skip(f"this server has no {path}")
    func = getattr(getattr(client, api)(real.client()), method)
    events = ResilientWatch().stream(func, *[namespace][: "{}" in template], timeout_seconds=30)
    for name in ("live", "next", None):
        obj = next(e["object"] for e in events if e["object"].metadata.resource_version == version)
        assert type(obj).__name__ == model
        assert {at: functools.reduce(follow, at.split("."), obj) for at in expected} == expected
        version = name and create(f"{namespace}-{name}")
