"""Builds the client's models from parsed JSON.

Each class's table of fields is compiled into a function, as `dataclasses` does with `__init__`.
The objects equal those of the client's deserializer, but skip its validation, which is most of its
cost and which refuses some objects that the server serves. They share nothing with their input
but `fieldsV1`.
"""

import functools
import json
import re
import types
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from msgspec import to_builtins as _deep_copy

from .._protocol.signals import from_signal_handler
from . import packages
from .layouts import HAS_INLINE_ATTRIBUTES, Layout, plain_layout, pydantic_layout

Builder = Callable[[Any], Any]
Fields = dict[str, tuple[str, str]]  # By attribute: its JSON key, and source that converts `value`.

_LIST = re.compile(r"[lL]ist\[(.+)\]")
_DICT = re.compile(r"[dD]ict[\[(]str, (.+)[\])]")
_SCALARS: dict[str, type] = {"str": str, "int": int, "bool": bool, "float": float}
_UTC_TIME = re.compile(r"[12]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{6})?Z", re.ASCII).fullmatch


@functools.cache
def models_of(package: str, *, copy_all: bool = False) -> "Models":
    """With `copy_all`, not even `fieldsV1` is shared, so one input can serve many callers."""
    return Models(package, copy_all)


class Models:
    def __init__(self, package: str, copy_all: bool) -> None:
        self._package = package
        self._copy_all = copy_all
        self._classes = packages.module(package, "client.models")
        self._pydantic = hasattr(self._classes.V1ObjectMeta, "model_fields")
        self._builders: dict[Any, Builder] = {}

    def check(self, kind: Any) -> None:
        is_name = isinstance(kind, str) and kind[0].isupper() and kind.isalnum()
        if is_name and not hasattr(self._classes, kind):
            raise ValueError(f"{self._package}.client has no model named {kind!r}")

    def builder(self, kind: Any) -> Builder:
        """`kind` is a model class, or a type as the client spells it."""
        if kind not in self._builders:
            self._builders[kind] = self._make(kind)
        return self._builders[kind]

    def _make(self, kind: Any) -> Builder:
        if kind in ("object", object, "bytes"):
            return _deep_copy
        if not isinstance(kind, str):
            return self._compile(kind) or self._by_the_client(kind)
        if kind in _SCALARS:
            return _tolerant(_SCALARS[kind])
        if kind == "datetime":
            return self._datetime()
        if hasattr(self._classes, kind):
            return self.builder(getattr(self._classes, kind))
        return self._by_the_client(kind)

    def _compile(self, cls: Any) -> Builder | None:
        """None unless the class is the client's own, and laid out in a way that we know."""
        if packages.home(cls) is None or not getattr(cls, "openapi_types", None):
            return None
        layout = pydantic_layout(cls) if self._pydantic else plain_layout(cls, self._configuration)
        if layout is None:
            return None
        scope = {"copy": _deep_copy, "template": layout.template, "new": layout.new}
        fields: Fields = {}
        for name, kind in cls.openapi_types.items():
            key = cls.attribute_map[name]
            # Only the server edits fieldsV1, and a copy would be a fifth of a pod's cost.
            is_shared = key == "fieldsV1" and not self._copy_all
            built = "value" if is_shared else self._expression(kind, "value", scope)
            fields[layout.places[key]] = key, built
        lines = ["if type(data) is not dict: return copy(data)"]
        lines += _by_attribute(layout, fields) if HAS_INLINE_ATTRIBUTES else _by_dict(fields)
        for name, value in layout.afterwards.items():
            scope[f"the{name}"] = value
            lines.append(f"model.{name} = the{name}")
        source = "\n    ".join(["def build(data):", *lines, "return model"])
        exec(compile(source, f"<builder of {cls.__name__}>", "exec"), scope)
        return scope["build"]  # type: ignore[return-value]

    def _expression(self, kind: str, value: str, scope: dict[str, Any]) -> str:
        """Source that converts the variable `value`. One of the wrong shape keeps its JSON form."""
        if found := _LIST.fullmatch(kind):
            item = self._expression(found[1], "item", scope)
            built = f"{value}.copy()" if item == "item" else f"[{item} for item in {value}]"
            return f"({built} if type({value}) is list else copy({value}))"
        if found := _DICT.fullmatch(kind):
            item = self._expression(found[1], "each", scope)
            built = f"{{key: {item} for key, each in {value}.items()}}"
            built = f"{value}.copy()" if item == "each" else built
            return f"({built} if type({value}) is dict else copy({value}))"
        if kind in _SCALARS and self._pydantic:
            return value  # These models convert nothing.
        name = f"build_{len(scope)}"

        def on_first_use(data: Any) -> Any:
            # A pod can reach 130 classes, and some classes reach themselves.
            scope[name] = self.builder(kind)
            return scope[name](data)

        scope[name] = on_first_use
        call = f"{name}({value})"
        return f"({value} if type({value}) is {kind} else {call})" if kind in _SCALARS else call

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
        client.configuration = self._configuration

        def deserialize(value: Any) -> Any:
            text = json.dumps(value)
            if self._pydantic:
                return client.deserialize(text, kind, "application/json")
            return client.deserialize(types.SimpleNamespace(data=text), kind)

        return _tolerant(deserialize)


def _by_attribute(layout: Layout, fields: Fields) -> Iterator[str]:
    """Source that makes `model` from `data` by setting each attribute, as a constructor does."""
    yield "model = new()"
    for place in layout.template:
        if place in fields:
            yield _if_present(f"model.{place}", *fields[place])
            yield f"else: model.{place} = None"
        else:
            yield f"model.{place} = template[{place!r}]"


def _by_dict(fields: Fields) -> Iterator[str]:
    """Source that makes the same `model` by filling a copy of the template."""
    yield "values = template.copy()"
    for place, (key, built) in fields.items():
        yield _if_present(f"values[{place!r}]", key, built)
    yield "model = new(); model.__dict__ = values"


def _if_present(target: str, key: str, built: str) -> str:
    if built == "value":
        return f"if {key!r} in data: {target} = data[{key!r}]"
    return f"if {key!r} in data: value = data[{key!r}]; {target} = {built}"


def _tolerant(convert: Builder) -> Builder:
    def build(value: Any) -> Any:
        if value is None:
            return None
        try:
            return convert(value)
        except Exception as error:
            if interruption := from_signal_handler(error):
                raise interruption from None
            return _deep_copy(value)

    return build
