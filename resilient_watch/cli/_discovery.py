"""Resolves the name that the user typed to a resource, in as few requests as possible.

The core group has priority, so most names need only its discovery document. For other groups, a
server from 1.27 on describes them all in one answer, and an older one is asked group by group.
"""

import difflib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from kubernetes.client.exceptions import ApiException

from ._failures import Failure

_AGGREGATED = "application/json;g=apidiscovery.k8s.io;v={};as=APIGroupDiscoveryList"
_PREFER_AGGREGATED = f"{_AGGREGATED.format('v2')},{_AGGREGATED.format('v2beta1')},application/json"
_TIMEOUTS = (10, 30)  # To connect, and to read.


class Resource(NamedTuple):
    group: str
    version: str
    plural: str
    singular: str
    kind: str
    namespaced: bool
    short_names: list[str]
    verbs: list[str]

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


def resolve(client: Any, typed: str) -> Resource:
    """`typed` is NAME, NAME.GROUP or NAME.VERSION.GROUP. `client` is a `DynamicClient`."""
    name, _, qualifier = typed.lower().partition(".")
    unavailable: list[str] = []
    seen: list[Resource] = []
    try:
        for batch in _discover(client, qualifier, unavailable):
            named = [r for r in batch if name in (r.plural, r.singular, r.kind.lower())]
            for resource in named or [r for r in batch if name in r.short_names]:
                if "watch" not in resource.verbs:
                    raise Failure(f"the server does not let {resource} be watched")
                return resource
            seen += batch
    except (json.JSONDecodeError, UnicodeDecodeError, LookupError, TypeError, AttributeError):
        host = client.configuration.host
        raise Failure(f"{host} did not answer as a Kubernetes API server does") from None
    message = f"the server has no resource type '{typed}'"
    if unavailable:
        message += f", unless in {', '.join(unavailable)}, which did not answer"
    plurals = {resource.plural: resource for resource in reversed(seen)}
    for close in difflib.get_close_matches(name, plurals, 1, 0.7):
        message += f"; did you mean {plurals[close]}?"
    raise Failure(message)


def _discover(client: Any, qualifier: str, unavailable: list[str]) -> Iterator[list[Resource]]:
    """Yield the resources that match `qualifier`, one request's worth at a time, best first."""
    if qualifier in ("", "v1."):
        yield _resources("", "v1", _get(client, "/api/v1"))
    index = _get(client, "/apis", _PREFER_AGGREGATED)
    aggregated = []
    for group, version in _matching_versions(index.get("items") or index.get("groups"), qualifier):
        name = f"{group}/{version['version']}"
        if version.get("freshness") == "Stale":
            unavailable.append(name)
        if "items" in index:
            aggregated += _resources(group, version["version"], version)
            continue
        try:
            yield _resources(group, version["version"], _get(client, f"/apis/{name}"))
        except ApiException:  # One broken extension server must not hide the groups after it.
            unavailable.append(name)
    yield aggregated


def _matching_versions(groups: Any, qualifier: str) -> list[tuple[str, Any]]:
    """Groups and their versions come in the server's order of preference."""
    served = [
        (group.get("metadata", group)["name"], version)
        for group in groups or ()
        for version in group.get("versions") or ()
    ]
    exact = [(name, v) for name, v in served if qualifier in (name, f"{v['version']}.{name}")]
    # As in kubectl, a prefix of the group is enough: "storageclasses.storage".
    return exact or [(name, v) for name, v in served if name.startswith(qualifier)]


def _resources(group: str, version: str, document: Any) -> list[Resource]:
    """Read either form of discovery: aggregated, or the older one, which has other field names."""
    resources = [
        Resource(
            group,
            version,
            plural=each.get("resource") or each["name"],
            singular=each.get("singularResource") or each.get("singularName"),
            kind=(each.get("responseKind") or each).get("kind"),
            namespaced=each.get("namespaced") or each.get("scope") == "Namespaced",
            short_names=each.get("shortNames") or [],
            verbs=each.get("verbs") or [],
        )
        for each in document.get("resources") or ()
    ]
    if not (group or resources):
        raise LookupError("the core group is never empty")
    # Leave out subresources, and the entries with no kind that only hold subresources.
    return [each for each in resources if each.kind and "/" not in each.plural]


def _get(client: Any, path: str, accept: str = "application/json") -> Any:
    headers = {"Accept": accept, "Accept-Encoding": "gzip"}
    options = {"header_params": headers, "serialize": False, "_request_timeout": _TIMEOUTS}
    return json.loads(client.request("get", path, **options).data)
