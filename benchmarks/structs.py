"""A pod with just the fields that every subject reads."""

from msgspec import Struct


class Metadata(Struct, rename="camel"):
    name: str
    resource_version: str


class Spec(Struct, rename="camel"):
    node_name: str


class Status(Struct):
    phase: str


class Pod(Struct):
    metadata: Metadata
    spec: Spec
    status: Status
