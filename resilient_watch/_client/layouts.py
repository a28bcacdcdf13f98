"""How the client's model classes keep their fields: plain classes before 37, and pydantic since."""

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

from . import compat

# These versions keep a model's attributes without a dict, so setting them one by one is a sixth
# faster than filling a dict. On the others it is slower.
HAS_INLINE_ATTRIBUTES = (3, 11) <= sys.version_info < (3, 13)


class Layout(NamedTuple):
    places: dict[str, str]  # By JSON key, the name in `__dict__`.
    template: dict[str, Any]  # The `__dict__` of a model with no field set.
    new: Callable[[], Any]  # Makes an instance without running the constructor.
    afterwards: dict[str, Any]  # Attributes to set once it has its `__dict__`, in this order.


def plain_layout(cls: Any, configuration: Any) -> Layout | None:
    """Found by marking each field, since some are stored under mangled names."""
    if hasattr(cls, "get_real_child_model") or cls.__setattr__ is not object.__setattr__:
        return None
    marks = {name: object() for name in cls.openapi_types}
    unvalidated = types.SimpleNamespace(client_side_validation=False)
    try:
        stored = vars(cls(**marks, local_vars_configuration=unvalidated))
    except (TypeError, ValueError, AttributeError):
        return None
    where = {id(value): place for place, value in stored.items()}
    if not all(id(mark) in where for mark in marks.values()):
        return None
    places = {cls.attribute_map[name]: where[id(mark)] for name, mark in marks.items()}
    template = stored | dict.fromkeys(places.values()) | {"local_vars_configuration": configuration}
    return Layout(places, template, functools.partial(object.__new__, cls), {})


def pydantic_layout(cls: Any) -> Layout | None:
    declared = getattr(cls, "model_fields", {})
    places = {field.serialization_alias or name: name for name, field in declared.items()}
    if (
        places.keys() != set(cls.attribute_map.values())
        or (state := compat.pydantic_state(cls)) is None
        or cls.model_config.get("extra") == "allow"
        or any(not field.is_required() and field.default is not None for field in declared.values())
    ):
        return None
    blank = _blank_model(cls if HAS_INLINE_ATTRIBUTES else None)
    return Layout(places, dict.fromkeys(declared), blank, state | {"__class__": cls})


@functools.cache
def _blank_model(only_for: Any) -> Any:
    """A class laid out like a model, whose attributes are set at the interpreter's own speed.

    Inline attributes share one table of names for each class, so each model needs its own.
    """
    from pydantic import BaseModel

    plain = {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")}
    return types.new_class("Blank", (BaseModel,), {}, lambda body: body.update(plain))
