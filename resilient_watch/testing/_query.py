"""Which objects a request asks for, and in what form."""

import re

from .._protocol.errors import dig
from .._protocol.selectors import parse_labels
from ._http import Request
from ._kinds import Kind
from ._status import Json, StatusError, not_modelled

_PARTIAL = "PartialObjectMetadata"
_FIELD_TERM = re.compile(r"(.*?)(!=|==|=)([^=]*)")


class Query:
    def __init__(self, kind: Kind, namespace: str | None, request: Request, listing: bool) -> None:
        self.kind = kind
        self.options = request.query
        self._namespace = namespace
        self._fields = self._parse_fields(self.options.get("fieldSelector", ""))
        try:
            self._labels = parse_labels(self.options.get("labelSelector", ""))
        except ValueError as error:
            raise StatusError(400, str(error)) from None
        self.has_selector = bool(self._fields or self._labels.requirements)
        self.metadata_only = _wants_metadata(request.headers.get("accept") or "*/*", listing)
        partial = {"kind": _PARTIAL, "apiVersion": "meta.k8s.io/v1"}
        self.type_fields = partial if self.metadata_only else kind.type_fields

    def selects(self, obj: Json) -> bool:
        metadata = obj["metadata"]
        return (
            self._namespace in (None, metadata.get("namespace"))
            and self._labels.matches(metadata.get("labels", {}))
            and all((self._field(obj, path) == text) == equal for path, equal, text in self._fields)
        )

    def render(self, obj: Json) -> Json:
        return self.type_fields | ({"metadata": obj["metadata"]} if self.metadata_only else obj)

    def integer(self, option: str) -> int:
        text = self.options.get(option, "0")
        if not re.fullmatch(r"-?[0-9]{1,18}", text):
            raise StatusError(400, f"{option} must be an integer, not {text!r}")
        return int(text)

    def version(self, code_if_malformed: int) -> int:
        """Return the requested version, or 0 for none in particular."""
        text = self.options.get("resourceVersion", "0")
        if not re.fullmatch(r"[0-9]{1,20}", text):
            raise StatusError(code_if_malformed, f'resourceVersion: Invalid value: "{text}"')
        return int(text)

    def _parse_fields(self, selector: str) -> list[tuple[str, bool, str]]:
        if "\\" in selector:
            raise not_modelled("escapes in a field selector")
        known = ["metadata.name", "metadata.namespace", *self.kind.fields]
        terms = []
        for term in filter(None, selector.split(",")):
            if not (match := _FIELD_TERM.fullmatch(term)):
                raise StatusError(400, f"invalid field selector: cannot understand {term!r}")
            path, operator, text = match.groups()
            if path not in known:
                raise not_modelled(f"the field selector {path!r}", f"use {', '.join(known)}")
            terms.append((path, operator != "!=", text))
        return terms

    def _field(self, obj: Json, path: str) -> str:
        value = dig(obj, *path.split("."))
        if value is None:
            return self.kind.fields.get(path, "")
        return str(value).lower() if isinstance(value, bool) else str(value)


def _wants_metadata(accept: str, listing: bool) -> bool:
    partial = f"{_PARTIAL}List" if listing else _PARTIAL
    for choice in accept.replace(" ", "").split(","):
        media_type, *parameters = choice.split(";")
        form = next((each[3:] for each in parameters if each.startswith("as=")), "")
        if media_type not in ("application/json", "application/*", "*/*"):
            continue
        if form in ("", partial):
            return bool(form)
        if form.startswith(_PARTIAL):
            raise StatusError(406, f"this request cannot be answered as {form}")
    raise not_modelled(f"answers in the form {accept!r}", "accept application/json")
