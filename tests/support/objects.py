"""Small manifests, and a way to read objects of any form."""

import msgspec


def config_map(name, value="1", namespace="default", labels=None):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {"app": "test"}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}}


def widget_definition(group, description="A widget."):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {**schema, "description": description}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "widgets", "singular": "widget", "kind": "Widget"},
            "versions": [version],
        },
    }


def widget(group, *args, **kwargs):
    """A custom object that is shaped like a ConfigMap."""
    return {**config_map(*args, **kwargs), "apiVersion": f"{group}/v1", "kind": "Widget"}


class SlimMetadata(msgspec.Struct, rename="camel"):
    name: str
    uid: str
    resource_version: str


class Slim(msgspec.Struct):
    metadata: SlimMetadata
    data: dict[str, str]


def facts(obj):
    """The name, uid, version and value of a dict, a model, a Struct or a dynamic object."""
    if isinstance(obj, dict):
        meta = obj["metadata"]
        return meta["name"], meta["uid"], meta["resourceVersion"], obj["data"]["v"]
    meta = obj.metadata
    return meta.name, meta.uid, meta.resource_version or meta.resourceVersion, obj.data["v"]


def names(events):
    return [(event["type"], facts(event["object"])[0]) for event in events]
