"""The three client packages: `kubernetes`, `kubernetes.aio` and `kubernetes_asyncio`."""

import functools
import importlib
import re
import sys
from collections.abc import Callable
from typing import Any

from . import compat

BLOCKING = "kubernetes"
_MODULE = re.compile(r"(kubernetes(?:\.aio|_asyncio)?)\.(client|dynamic)\.")


def home(thing: Any) -> tuple[str, str] | None:
    """The package that defines a class or function, and the part: "client" or "dynamic"."""
    found = _MODULE.match(getattr(thing, "__module__", None) or "")
    return (found[1], found[2]) if found else None


def of_client(api_client: Any) -> str:
    """The package of an `ApiClient`, or "" for anything else."""
    homes = filter(None, map(home, type(api_client).__mro__))
    packages = (package for package, part in homes if part == "client")
    return next(packages, "") if hasattr(api_client, "rest_client") else ""


def guess_async(func: Any) -> str:
    """The asyncio package behind a wrapper: the one that it names, or else the one in use."""
    if found := home(func):
        return found[0]
    return "kubernetes_asyncio" if "kubernetes_asyncio" in sys.modules else "kubernetes.aio"


def module(package: str, name: str) -> Any:
    return importlib.import_module(f"{package}.{name}")


def api_error(package: str, code: int, reason: str) -> Exception:
    error: Exception = module(package, "client.rest").ApiException(status=code, reason=reason)
    return error


def item_type(package: str, func: Callable[..., Any]) -> Any:
    """The model of the objects that `func` lists, where the package's `Watch` would find one.

    `Watch` cuts "List" off the name, which fails for ResourceClaim. The `items` field is right.
    """
    listed = _return_type_finder(package)(func)
    name = listed if isinstance(listed, str) else listed.__name__
    if not name.endswith("List"):
        # A wrapper may be annotated with any class, such as that of its response.
        is_model = isinstance(listed, str) or hasattr(listed, "from_dict")
        return listed if is_model or hasattr(listed, "openapi_types") else object
    models = module(package, "client.models")
    items = getattr(getattr(models, name, None), "openapi_types", {}).get("items")
    name = items[len("list[") : -1] if items else name.removesuffix("List")
    return name if isinstance(listed, str) else getattr(models, name)


@functools.cache
def _return_type_finder(package: str) -> Any:
    try:
        return compat.return_type_finder(module(package, "watch.watch"))
    except ModuleNotFoundError:  # Client 36 has an asyncio client, but no Watch for it.
        return _return_type_finder(BLOCKING)
