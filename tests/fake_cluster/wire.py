"""Requests and answers, with no client in between."""

import http.client
import json
import ssl
from contextlib import closing
from urllib.parse import urlencode

from resilient_watch.testing import FakeCluster
from tests.support.objects import widget_definition

MERGE = "application/merge-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
PARTIAL = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
POD_SPEC = {"containers": [{"name": "main", "image": "a"}]}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


class Wire:
    """Raw HTTP to a cluster. A path with no leading slash is a core one within the namespace."""

    def __init__(self, cluster, namespace, stack):
        self.cluster, self.namespace, self._stack = cluster, namespace, stack
        self._shared = self._connect()

    def open(self, method, path, body=None, style=None, accept="*/*", connection=None, **query):
        if not path.startswith("/"):
            path = f"/api/v1/namespaces/{self.namespace}/{path}"
        headers = {
            "Authorization": f"Bearer {getattr(self.cluster, 'token', '')}",
            "Content-Type": style or (MERGE if method == "PATCH" else "application/json"),
            "Accept": accept,
        }
        connection = connection or self._shared
        data = None if body is None else json.dumps(body)
        connection.request(method, f"{path}?{urlencode(query)}", data, headers)
        return connection.getresponse()

    def __call__(self, *args, **kwargs):
        response = self.open(*args, **kwargs)
        body = json.load(response)
        assert response.status < 300, body
        return body

    def code(self, *args, **kwargs):
        response = self.open(*args, **kwargs)
        response.read()
        return response.status

    def watch(self, path, **options):
        response = self.open("GET", path, connection=self._connect(), watch="true", **options)
        assert response.status == 200, response.read()
        return map(json.loads, response)

    def put(self, name, labels=None, kind="ConfigMap", api_version="v1", meta=None, **content):
        metadata = {"name": name, "namespace": self.namespace, "labels": labels, **(meta or {})}
        manifest = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}
        return self.cluster.apply(manifest)

    def is_recent(self):
        """The fake follows recent servers, and old ones differ from those in a few details."""
        return int(self("GET", "/version")["minor"].rstrip("+")) >= 34

    def _connect(self):
        address = {"host": "127.0.0.1", "port": self.cluster.port, "timeout": 10}
        if isinstance(self.cluster, FakeCluster):
            connection = http.client.HTTPConnection(**address)
        else:
            tls = ssl.create_default_context(cafile=self.cluster.ca_file)
            connection = http.client.HTTPSConnection(**address, context=tls)
        return self._stack.enter_context(closing(connection))


def definition(group, schema=ANYTHING, **names):
    crd = widget_definition(group)
    crd["spec"]["names"] |= names
    crd["spec"]["versions"][0] |= {
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": schema},
    }
    return crd


def version(obj):
    return obj["metadata"]["resourceVersion"]


def names(page):
    return sorted(item["metadata"]["name"] for item in page["items"])


def take(events, count):
    taken = [next(events) for _ in range(count)]
    return [f"{event['type']} {event['object']['metadata']['name']}" for event in taken]
