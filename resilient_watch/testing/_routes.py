"""Routes a request to the read or write that answers it."""

import json
import re
from typing import Any

from . import _writes
from ._admission import admit
from ._http import Request
from ._kinds import Kind, discovery
from ._patches import json_patch, merge_patch
from ._query import Query
from ._reads import Watch, list_page
from ._status import Json, StatusError, not_modelled
from ._store import Store, make_key

_RESOURCE_PATH = re.compile(
    r"apis?/(?P<api_version>(?<=api/)[^/]+|(?<=apis/)[^/]+/[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>.+))?)?"
)
_BUILT_IN_VERSION = re.compile(r"[^.]*|[^/]+\.k8s\.io/.*")


def answer(store: Store, request: Request) -> tuple[int, Json] | Watch:
    """Return a status code and a body, or a stream of events. Errors raise `StatusError`."""
    path = request.path.strip("/")
    if not (route := _RESOURCE_PATH.fullmatch(path)):
        if request.method == "GET" and (document := discovery(store.kinds).get(path)):
            return 200, document
        raise StatusError(404, f"FakeCluster serves nothing at {request.path}")

    api_version, namespace, plural, name, subresource = route.groups()
    kind = _find_kind(store, api_version, plural)
    if subresource not in (None, "status"):
        raise not_modelled(f"the subresource {plural}/{subresource}")
    if subresource and kind.status is None:
        raise StatusError(404, f"{kind.resource} has no status subresource")
    if namespace and not kind.namespaced:
        raise StatusError(404, f"{kind.resource} do not live in namespaces")
    if "dryRun" in request.query:
        raise not_modelled("dry runs")

    method = request.method
    listing = not name and method != "POST" and not request.is_watch
    query = Query(kind, namespace, request, listing)
    if name:
        code, obj = _answer_for_object(store, kind, request, namespace, name, bool(subresource))
        return code, query.render(obj) if obj else _success(kind, name)
    if request.is_watch:
        return Watch(store, query, request.flag("allowWatchBookmarks"))
    if method == "GET":
        return 200, list_page(store, query)
    if method not in ("POST", "DELETE") or (kind.namespaced and not namespace):
        raise _not_allowed(request)
    if method == "POST":
        sent = admit(kind, _body(request), namespace)
        return 201, query.render(_writes.create(store, kind, sent))
    page = list_page(store, query)
    for item in page["items"]:
        key = make_key(namespace, item["metadata"]["name"])
        _writes.delete(store, kind, key, _delete_options(request))
    return 200, page


def _answer_for_object(
    store: Store, kind: Kind, request: Request, namespace: str | None, name: str, status: bool
) -> tuple[int, Json | None]:
    key = make_key(namespace, name)
    if request.method == "GET":
        return 200, store.get(kind, key)
    if request.method == "DELETE" and not status:
        return 200, _writes.delete(store, kind, key, _delete_options(request))
    if request.method == "PATCH":
        sent = admit(kind, _patched(store, kind, key, request), namespace, name)
    elif request.method == "PUT":
        sent = admit(kind, _body(request), namespace, name)
        if kind.update_creates and not status and key not in store.objects[kind.resource]:
            if "uid" in sent["metadata"]:
                raise StatusError(409, f'{kind.resource} "{name}" with that uid is gone')
            sent["metadata"].pop("resourceVersion", None)
            return 201, _writes.create(store, kind, sent)
        _writes.check_preconditions(kind, store.get(kind, key), sent["metadata"], "uid")
    else:
        raise _not_allowed(request)
    return 200, _writes.update(store, kind, sent, status)


def _find_kind(store: Store, api_version: str, plural: str) -> Kind:
    for kind in store.kinds:
        if (kind.api_version, kind.plural) == (api_version, plural):
            return kind
    if _BUILT_IN_VERSION.fullmatch(api_version):
        raise not_modelled(f"{plural} in {api_version}")
    raise StatusError(404, f"no CustomResourceDefinition serves {plural} in {api_version}")


def _patched(store: Store, kind: Kind, key: str, request: Request) -> Any:
    style = request.headers.get("content-type", "").partition(";")[0].strip()
    if style == "application/apply-patch+yaml":
        raise not_modelled("server-side apply", "create, patch or replace the object")
    target = {**kind.type_fields, **store.get(kind, key)}
    if style == "application/json-patch+json":
        return json_patch(target, _body(request, list))
    strategic = style == "application/strategic-merge-patch+json" and not kind.custom
    if not strategic and style != "application/merge-patch+json":
        raise StatusError(415, f"{kind.resource} cannot be patched with {style!r}")
    return merge_patch(target, _body(request), strategic)


def _delete_options(request: Request) -> Json:
    options: Json = _body(request) if request.body else dict(request.query)
    if options.get("dryRun"):
        raise not_modelled("dry runs")
    if str(options.get("orphanDependents")).lower() == "true":
        options["propagationPolicy"] = "Orphan"
    return {name: value for name, value in options.items() if value is not None}


def _body(request: Request, expected: type = dict) -> Any:
    try:
        body = json.loads(request.body.decode(errors="replace"))
    except ValueError as error:
        raise StatusError(400, f"the body is not JSON: {error}") from None
    if not isinstance(body, expected):
        raise StatusError(400, f"the body must be a {expected.__name__} for this content type")
    return body


def _success(kind: Kind, name: str) -> Json:
    details = {"name": name, "kind": kind.plural}
    status = {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success"}
    return {**status, "details": details}


def _not_allowed(request: Request) -> StatusError:
    return StatusError(405, f"{request.method} is not allowed on {request.path}")
