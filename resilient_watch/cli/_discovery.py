"""From what the user typed to a resource of the server, in as few requests as it takes.

The core group outranks all others, so most names need only its document. For the rest, a server
from 1.27 on describes every group in one answer, and an older one is asked group by group.
"""

import difflib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from kubernetes.client.exceptions import ApiException
from msgspec import Struct

from ._failures import Failure

T = TypeVar("T")

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_ACCEPT = f"{_AGGREGATED.format('v2')},{_AGGREGATED.format('v2beta1')},application/json"
_TIMEOUTS = (10, 30)  # To connect, and to read.


class Resource(NamedTuple):
    group: str
    version: str
    plural: str
    singular: str
    kind: str
    short_names: list[str]
    namespaced: bool
    verbs: list[str]

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


class _Listed(Struct, rename="camel"):
    name: str
    kind: str
    namespaced: bool
    singular_name: str = ""
    short_names: list[str] | None = None
    verbs: list[str] | None = None


class _ResourceList(Struct):
    resources: list[_Listed] | None


class _Kind(Struct):
    kind: str = ""


class _Aggregated(Struct, rename="camel"):
    resource: str
    scope: str = ""
    response_kind: _Kind | None = None
    singular_resource: str = ""
    short_names: list[str] | None = None
    verbs: list[str] | None = None


class _Version(Struct):
    version: str
    resources: list[_Aggregated] | None = None
    freshness: str = ""


class _Name(Struct):
    name: str = ""


class _Group(Struct):
    """In either form. Versions come in the server's order of preference, as groups do."""

    name: str = ""
    metadata: _Name | None = None
    versions: list[_Version] | None = None


class _Groups(Struct):
    items: list[_Group] | None = None
    groups: list[_Group] | None = None


def resolve(client: Any, typed: str) -> Resource:
    """`typed` is NAME, NAME.GROUP or NAME.VERSION.GROUP. `client` is a `DynamicClient`."""
    name, _, qualifier = typed.lower().partition(".")
    search = _Search(client, qualifier)
    seen: list[Resource] = []
    for batch in search.batches():
        named = [r for r in batch if name in (r.plural, r.singular, r.kind.lower())]
        for resource in named or [r for r in batch if name in r.short_names]:
            if "watch" not in resource.verbs:
                raise Failure(f"the server does not let {resource} be watched")
            return resource
        seen += batch
    message = f"the server has no resource type '{typed}'"
    plurals = {resource.plural: resource for resource in reversed(seen)}
    if search.unavailable:
        message += f", unless in {', '.join(search.unavailable)}, which did not answer"
    for close in difflib.get_close_matches(name, plurals, 1, 0.7):
        message += f"; did you mean {plurals[close]}?"
    raise Failure(message)


class _Search:
    def __init__(self, client: Any, qualifier: str) -> None:
        self._client = client
        self._qualifier = qualifier
        self.unavailable: list[str] = []

    def batches(self) -> Iterator[list[Resource]]:
        """The resources that the qualifier allows, best first, one request at a time."""
        if self._qualifier in ("", "v1."):
            yield self._listed("", "v1")
        index = self._get("/apis", _Groups)
        aggregated = []
        for group, version in self._allowed(index.items or index.groups or []):
            if version.freshness == "Stale":
                self.unavailable.append(f"{group}/{version.version}")
            if index.items:
                aggregated += _from_aggregated(group, version)
                continue
            try:
                yield self._listed(group, version.version)
            except ApiException:  # One broken extension must not hide the groups after it.
                self.unavailable.append(f"{group}/{version.version}")
        yield aggregated

    def _allowed(self, groups: list[_Group]) -> list[tuple[str, _Version]]:
        served = [
            (group.metadata.name if group.metadata else group.name, version)
            for group in groups
            for version in group.versions or ()
        ]
        wanted = self._qualifier
        exact = [(name, v) for name, v in served if wanted in (name, f"{v.version}.{name}")]
        # As in kubectl, the start of a group will do: "storageclasses.storage".
        return exact or [(name, v) for name, v in served if name.startswith(wanted)]

    def _listed(self, group: str, version: str) -> list[Resource]:
        path = f"/apis/{group}/{version}" if group else f"/api/{version}"
        return [
            Resource(
                group,
                version,
                each.name,
                each.singular_name,
                each.kind,
                each.short_names or [],
                each.namespaced,
                each.verbs or [],
            )
            for each in self._get(path, _ResourceList).resources or ()
            if "/" not in each.name
        ]

    def _get(self, path: str, shape: type[T]) -> T:
        accept = _ACCEPT if shape is _Groups else "application/json"
        response = self._client.request(
            "get",
            path,
            header_params={"Accept": accept, "Accept-Encoding": "gzip"},
            serialize=False,
            _request_timeout=_TIMEOUTS,
        )
        try:
            return msgspec.json.decode(response.data, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            host = self._client.configuration.host
            raise Failure(f"{host}{path} did not answer as a Kubernetes API server does") from None


def _from_aggregated(group: str, version: _Version) -> list[Resource]:
    return [
        Resource(
            group,
            version.version,
            each.resource,
            each.singular_resource,
            each.response_kind.kind,
            each.short_names or [],
            each.scope == "Namespaced",
            each.verbs or [],
        )
        for each in version.resources or ()
        if each.response_kind  # Without one, it only holds subresources.
    ]
