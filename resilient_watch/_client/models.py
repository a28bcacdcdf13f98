"""Builds the client's models from parsed JSON, through a table of each class's fields.

The objects equal those of the client's deserializer, but skip its validation, which is most of its
cost and which refuses some objects that the server serves. They share nothing with their input
but `fieldsV1`.
"""

import functools
import json
import re
import types
from collections.abc import Callable
from datetime import datetime
from typing import Any

from msgspec import to_builtins as _deep_copy

from . import packages

Builder = Callable[[Any], Any]
# A JSON key's place in `__dict__`, the type that is stored as it is, and the builder for others.
_Field = tuple[str, type | None, Builder]
# The place of each JSON key, and the `__dict__` of a model with no field set.
_Layout = tuple[dict[str, str], dict[str, Any]]

_LIST = re.compile(r"[lL]ist\[(.+)\]")
_DICT = re.compile(r"[dD]ict[\[(]str, (.+)[\])]")
_SCALARS: dict[str, type] = {"str": str, "int": int, "bool": bool, "float": float}
_UTC_TIME = re.compile(r"[12]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?Z", re.ASCII).fullmatch


@functools.cache
def models_of(package: str) -> "Models":
    return Models(package)


class Models:
    def __init__(self, package: str) -> None:
        self._package = package
        self._classes = packages.module(package, "client.models")
        self._pydantic = hasattr(self._classes.V1ObjectMeta, "model_fields")
        self._builders: dict[Any, Builder] = {}

    def builder(self, kind: Any) -> Builder:
        """`kind` is a model class, or a type as the client spells it, such as "list[V1Pod]"."""
        if kind not in self._builders:
            self._builders[kind] = self._make(kind)
        return self._builders[kind]

    def _make(self, kind: Any) -> Builder:
        if kind in ("object", object, "bytes"):
            return _deep_copy
        if not isinstance(kind, str):
            return self._model(kind) or self._by_the_client(kind)
        if found := _LIST.fullmatch(kind):
            return _list_of(*self._value(found[1]))
        if found := _DICT.fullmatch(kind):
            return _dict_of(*self._value(found[1]))
        if kind in _SCALARS:
            return _deep_copy if self._pydantic else _tolerant(_SCALARS[kind])
        if kind == "datetime":
            return self._datetime()
        if not hasattr(self._classes, kind):
            return self._by_the_client(kind)
        return self.builder(getattr(self._classes, kind))

    def check(self, kind: Any) -> None:
        is_name = isinstance(kind, str) and kind[0].isupper() and kind.isalnum()
        if is_name and not hasattr(self._classes, kind):
            raise ValueError(f"{self._package}.client has no model named {kind!r}")

    def _value(self, kind: str) -> tuple[type | None, Builder]:
        return _SCALARS.get(kind), self.builder(kind)

    def _model(self, cls: Any) -> Builder | None:
        """None unless the class is laid out in one of the two ways that we know."""
        if packages.home(cls) is None or not getattr(cls, "openapi_types", None):
            return None
        layout = _pydantic_layout(cls) if self._pydantic else self._plain_layout(cls)
        if layout is None:
            return None
        places, template = layout
        kinds = {cls.attribute_map[name]: kind for name, kind in cls.openapi_types.items()}
        fields: dict[str, _Field] = {}
        if "fieldsV1" in places:  # Only the server edits it, and a copy is a fifth of a pod's cost.
            fields["fieldsV1"] = (places["fieldsV1"], dict, _deep_copy)
        blank = template.copy
        new = _blank_model() if self._pydantic else functools.partial(object.__new__, cls)
        # The client's `from_dict` sets every field, so an assignment never adds to this set.
        every_field = set(template) if self._pydantic else None

        def build(data: Any) -> Any:
            if type(data) is not dict:
                return _deep_copy(data)
            values = blank()
            for key, value in data.items():
                try:
                    place, plain, convert = fields[key]
                except KeyError:
                    if key not in kinds:
                        continue
                    # On first use: a pod can reach 130 classes, and some classes reach themselves.
                    place, plain, convert = fields[key] = (places[key], *self._value(kinds[key]))
                values[place] = value if type(value) is plain else convert(value)
            model = new()
            model.__dict__ = values
            if every_field:
                model.__pydantic_fields_set__ = every_field
                model.__pydantic_extra__ = model.__pydantic_private__ = None
                model.__class__ = cls
            return model

        return build

    def _plain_layout(self, cls: Any) -> _Layout | None:
        if hasattr(cls, "get_real_child_model") or cls.__setattr__ is not object.__setattr__:
            return None
        marks = {name: object() for name in cls.openapi_types}
        try:
            stored = vars(cls(**marks, local_vars_configuration=_UNVALIDATED))
        except (TypeError, ValueError, AttributeError):
            return None
        where = {id(value): place for place, value in stored.items()}
        if not all(id(mark) in where for mark in marks.values()):
            return None
        places = {cls.attribute_map[name]: where[id(mark)] for name, mark in marks.items()}
        template = stored | dict.fromkeys(places.values())
        template["local_vars_configuration"] = self._configuration
        return places, template

    @functools.cached_property
    def _configuration(self) -> Any:
        """What plain models consult on assignment. A blank one: it pickles, and holds no token."""
        return packages.module(self._package, "client").Configuration()

    def _datetime(self) -> Builder:
        if self._pydantic:
            from pydantic_core import SchemaValidator, core_schema

            return _tolerant(SchemaValidator(core_schema.datetime_schema()).validate_python)
        parse = self._by_the_client("datetime")
        zone = parse("2000-01-01T00:00:00Z").tzinfo

        def quickly(value: Any) -> Any:
            if not _UTC_TIME(value):
                return parse(value)
            naive = datetime.fromisoformat(value[:-1])
            return datetime.combine(naive, naive.time(), zone)

        return _tolerant(quickly)

    def _by_the_client(self, kind: Any) -> Builder:
        # Deserializing needs none of the connections that the constructor would open.
        client = object.__new__(packages.module(self._package, "client").ApiClient)
        client._pool, client.configuration = None, self._configuration

        def deserialize(value: Any) -> Any:
            text = json.dumps(value)
            if self._pydantic:
                return client.deserialize(text, kind, "application/json")
            return client.deserialize(types.SimpleNamespace(data=text), kind)

        return _tolerant(deserialize)


_UNVALIDATED = types.SimpleNamespace(client_side_validation=False)


def _pydantic_layout(cls: Any) -> _Layout | None:
    declared = getattr(cls, "model_fields", {})
    places = {field.serialization_alias or name: name for name, field in declared.items()}
    if (
        places.keys() != set(cls.attribute_map.values())
        or cls.__private_attributes__
        or cls.__pydantic_post_init__
        or cls.model_config.get("extra") == "allow"
        or any(not field.is_required() and field.default is not None for field in declared.values())
    ):
        return None
    return places, dict.fromkeys(declared)


@functools.cache
def _blank_model() -> Any:
    """A class laid out like a model, whose attributes are set at the interpreter's own speed."""
    from pydantic import BaseModel

    plain = {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")}
    return types.new_class("Blank", (BaseModel,), {}, lambda body: body.update(plain))


def _tolerant(convert: Builder) -> Builder:
    def build(value: Any) -> Any:
        if value is None:
            return None
        try:
            return convert(value)
        except Exception:
            return _deep_copy(value)

    return build


def _list_of(plain: type | None, convert: Builder) -> Builder:
    def build(data: Any) -> Any:
        if type(data) is not list:
            return _deep_copy(data)
        return [item if type(item) is plain else convert(item) for item in data]

    return build


def _dict_of(plain: type | None, convert: Builder) -> Builder:
    def build(data: Any) -> Any:
        if type(data) is not dict:
            return _deep_copy(data)
        return {k: item if type(item) is plain else convert(item) for k, item in data.items()}

    return build
