"""Decoders for the caller's own classes: Structs, dataclasses and pydantic models.

An object that does not fit raises `msgspec.ValidationError`, whatever the kind of class.
"""

import dataclasses
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from .._json import UNREADABLE, loads
from .._protocol.signals import from_signal_handler
from . import packages

Decode = Callable[[bytes], Any]
_JSON_TYPES = (dict, list, str, int, float, bool)


class OwnType(NamedTuple):
    decode: Decode
    parse: Decode | None = None  # A quicker `decode`, which also raises for bad text or JSON.


def own_type(return_type: Any) -> OwnType | None:
    """None for a type that the client builds. A `TypeError` for one that nobody can."""
    cls = typing.get_origin(return_type) or return_type
    if not cls or isinstance(cls, str) or cls in (object, Any):
        return None
    if not isinstance(cls, type):
        raise _cannot_build(return_type, "it is no class")
    if issubclass(cls, dict) or packages.home(cls):
        return None
    if issubclass(cls, msgspec.Struct):
        return _by_msgspec(return_type)
    if builds_itself(cls):
        return _with_misfits(lambda body: return_type.from_dict(loads(body)))
    if hasattr(cls, "openapi_types"):
        return None
    if _is_pydantic(cls):
        return _by_pydantic(return_type)
    if dataclasses.is_dataclass(cls):
        return _by_msgspec(return_type)
    raise _cannot_build(
        return_type, "it is no client model, msgspec.Struct, dataclass or pydantic 2 model"
    )


def builds_itself(return_type: Any) -> bool:
    """As the models that OpenAPI Generator makes for a CRD do. `Watch` calls this method too."""
    return hasattr(return_type, "from_dict")


def _by_msgspec(return_type: Any) -> OwnType:
    try:
        decode = msgspec.json.Decoder(return_type).decode
        fields = list(_parts(msgspec.inspect.type_info(return_type), set()))
    except (TypeError, NameError) as error:
        raise _cannot_build(return_type, str(error)) from error
    # msgspec itself would object only once it meets such a field in an object.
    for cls in (field.cls for field in fields if isinstance(field, msgspec.inspect.CustomType)):
        if not any(issubclass(json_type, cls) for json_type in _JSON_TYPES):
            raise _cannot_build(return_type, f"JSON cannot fill a field of type {cls.__name__}")

    def tolerating_bad_text(body: bytes) -> Any:
        try:
            return decode(body)
        except msgspec.ValidationError:
            raise
        except UNREADABLE:
            return msgspec.convert(loads(body), return_type)

    return OwnType(tolerating_bad_text, decode)


def _parts(info: Any, seen: set[int]) -> Iterator[Any]:
    """Every node of one of msgspec's type descriptions, which may refer to itself."""
    if isinstance(info, tuple):
        for each in info:
            yield from _parts(each, seen)
    elif isinstance(info, msgspec.inspect.Type | msgspec.inspect.Field) and id(info) not in seen:
        seen.add(id(info))
        yield info
        yield from _parts(msgspec.structs.astuple(info), seen)


def _is_pydantic(cls: type) -> bool:
    if not hasattr(sys.modules.get("pydantic"), "TypeAdapter"):
        return False
    from pydantic import BaseModel
    from pydantic.dataclasses import is_pydantic_dataclass

    return issubclass(cls, BaseModel) or is_pydantic_dataclass(cls)


def _by_pydantic(return_type: Any) -> OwnType:
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(return_type)
        adapter.core_schema["type"]  # Raises if an annotation names nothing.
    except (pydantic.PydanticUserError, NameError) as error:
        raise _cannot_build(return_type, str(error).splitlines()[0]) from error

    def decode(body: bytes) -> Any:
        try:
            return adapter.validate_json(body)
        except pydantic.ValidationError as error:
            if error.errors()[0]["type"] != "json_invalid":  # Bad text, or deep nesting.
                raise
        return adapter.validate_python(loads(body))

    return _with_misfits(decode)


def _with_misfits(decode: Decode) -> OwnType:
    def checked(body: bytes) -> Any:
        try:
            return decode(body)
        except (ValueError, TypeError, LookupError) as error:
            raise from_signal_handler(error) or msgspec.ValidationError(_reason(error)) from None

    return OwnType(checked)


def _reason(error: Any) -> str:
    """pydantic's own message quotes the object, which may be a Secret."""
    if not callable(getattr(error, "errors", None)):
        return repr(error)
    problems = (
        f"{each['msg']} - at `{'.'.join(map(str, each['loc']))}`" for each in error.errors()
    )
    return "; ".join(problems)


def _cannot_build(return_type: Any, reason: str) -> TypeError:
    return TypeError(f"the return_type {return_type!r} cannot be built from JSON: {reason}")
