"""What a request to the API server did to which objects, as far as its answer tells."""

import contextlib
import enum
import re
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote

from .._cache.origin import Origin
from .._protocol.errors import dig
from .._protocol.selectors import parse_labels

_ROOT = r"(?P<root>/api/v1|/apis/(?P<group>[^/]+)/[^/]+)"
_COLLECTION = re.compile(
    rf"(?P<prefix>.*){_ROOT}(?:/namespaces/(?P<namespace>[^/]*))?/(?P<plural>[^/]+)"
)
# In /namespaces/web/status, "web" is the name of an object.
_OBJECT = re.compile(
    rf"{_ROOT}(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+)(?:/(?P<subresource>[^/]+))?)?/?"
)
_NO_WRITES = ("attach", "exec", "portforward", "proxy", "token")
# The field selectors that are not the path of their field.
_FIELDS = {"source": "source.component", "status.successful": "status.succeeded"}


class Server(NamedTuple):
    address: str
    prefix: str  # Some proxies serve many clusters, each under a path.
    ca: bytes | None

    @classmethod
    def of(cls, api_client: Any) -> "Server":
        configuration, ca = api_client.configuration, None
        if configuration.ssl_ca_cert:
            with contextlib.suppress(OSError):
                ca = Path(configuration.ssl_ca_cert).read_bytes()
        origin = Origin.of(configuration.host)
        return cls(origin.server, origin.path.rstrip("/"), ca)

    def same_as(self, other: "Server") -> bool:
        """One cluster may have several addresses, but it has one CA."""
        same_ca = self.ca is not None and self.ca == other.ca
        return self.prefix == other.prefix and (same_ca or self.address == other.address)


class Collection(NamedTuple):
    """What a watch asks for."""

    server: Server
    root: str  # Such as "/apis/batch/v1".
    resource: tuple[str, str]  # The group and the plural.
    namespace: str | None
    selectors: dict[str, str]

    @classmethod
    def of(cls, origin: Origin, ca: bytes | None) -> "Collection | None":
        if (found := _COLLECTION.fullmatch(origin.path)) is None:
            return None
        server = Server(origin.server, found["prefix"].rstrip("/"), ca)
        namespace = found["namespace"] or None
        return cls(server, found["root"], _resource(found), namespace, dict(origin.selectors))

    def covers(self, server: Server, request: "WriteRequest") -> bool:
        """Whether the request writes to this collection, selectors aside."""
        return (
            server.same_as(self.server)
            and request.resource == self.resource
            and self.namespace in (None, request.namespace)
        )

    def selects(self, obj: Any) -> bool:
        """Whether an object is sure to match the selectors. `obj` is None if it is unknown."""
        if not self.selectors:
            return True
        if obj is None:
            return False
        labels = parse_labels(self.selectors.get("labelSelector", ""))
        terms = re.findall(r"(?:\\.|[^,\\])+", self.selectors.get("fieldSelector", ""))
        return labels.matches(dig(obj, "metadata", "labels") or {}) and all(
            _field_matches(term, obj) for term in terms
        )


class Effect(enum.Enum):
    CHANGED = enum.auto()
    DELETING = enum.auto()  # It is gone, or else has a deletionTimestamp.
    GONE = enum.auto()


class Write(NamedTuple):
    key: str
    effect: Effect
    uid: str | None = None
    version: str | None = None  # Of a deletion, it may be the version before.
    obj: Any = None


class WriteRequest(NamedTuple):
    method: str
    resource: tuple[str, str]
    namespace: str | None
    name: str | None
    subresource: str | None
    body: Any

    @classmethod
    def of(cls, method: str, path: str, body: Any) -> "WriteRequest | None":
        """None if the request changes no object. `path` may have a query."""
        path, _, query = path.partition("?")
        found = method in ("POST", "PUT", "PATCH", "DELETE") and _OBJECT.fullmatch(path)
        if not found or found["subresource"] in _NO_WRITES:
            return None
        options = body if method == "DELETE" else dig(body, "deleteOptions")
        if parse_qs(query).get("dryRun") or dig(options, "dryRun"):
            return None
        name = found["name"] and unquote(found["name"])
        return cls(method, _resource(found), found["namespace"], name, found["subresource"], body)

    @property
    def key(self) -> str | None:
        return self.name and self._key(self.name)

    @property
    def may_change_content(self) -> bool:
        """Whether it could change more than an object's metadata and status."""
        if self.subresource == "status":
            return False
        if self.method == "PATCH" and isinstance(self.body, list):
            return not all(str(dig(op, "path")).startswith("/metadata/") for op in self.body)
        if self.method == "PATCH" and isinstance(self.body, dict):
            return bool(self.body.keys() - {"apiVersion", "kind", "metadata"})
        return True

    def writes(self, answer: Any) -> list[Write]:
        """`answer` is the parsed body of a success."""
        if (dig(answer, "apiVersion"), dig(answer, "kind")) == ("v1", "Status"):
            effects = {None: Effect.GONE, "eviction": Effect.DELETING, "binding": Effect.CHANGED}
            effect = effects.get(self.subresource)
            uid = dig(answer, "details", "uid")
            return [Write(self.key, effect, uid)] if self.key and effect else []
        if self.method == "DELETE" and self.name is None:
            # The items are as they were before the deletion.
            return [self._write(obj, Effect.DELETING) for obj in dig(answer, "items") or ()]
        if not (dig(answer, "metadata", "name") and dig(answer, "metadata", "resourceVersion")):
            return []
        return [self._write(answer, Effect.GONE if self._removed(answer) else Effect.CHANGED)]

    def _removed(self, obj: Any) -> bool:
        """The server removes a deleted object once it has no finalizer and no grace period."""
        metadata = obj["metadata"]
        if self.method != "DELETE" and not metadata.get("deletionTimestamp"):
            return False
        if self.resource == ("", "namespaces") and dig(obj, "spec", "finalizers"):
            return False
        return not (metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds"))

    def _write(self, obj: Any, effect: Effect) -> Write:
        metadata = obj["metadata"]
        whole = None if self.subresource == "scale" else obj
        uid, version = metadata.get("uid"), metadata.get("resourceVersion")
        return Write(self._key(metadata["name"]), effect, uid, version, whole)

    def _key(self, name: str) -> str:
        return f"{self.namespace}/{name}" if self.namespace else name


def _resource(found: re.Match[str]) -> tuple[str, str]:
    group = found["group"] or ""
    return "" if group == "events.k8s.io" else group, found["plural"]  # Two names for one store.


def _field_matches(term: str, obj: Any) -> bool:
    name, operator, wanted = re.split(r"(!=|==|=)", term, maxsplit=1)
    value = dig(obj, *_FIELDS.get(name, name).split("."))
    if value is None:  # The server leaves out what is empty.
        equal = wanted in ("", "false", "0")
    else:
        text = str(value).lower() if isinstance(value, bool) else str(value)
        equal = text == re.sub(r"\\(.)", r"\1", wanted)
    return equal != (operator == "!=")
