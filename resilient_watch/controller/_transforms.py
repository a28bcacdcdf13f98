"""A cache holds only what its transform leaves, and a controller reads metadata from the cache."""

import copy
from typing import Any

from .._protocol.errors import dig
from ..informer._handle import InformerHandle

_TIME = "2000-01-01T00:00:00Z"
_METADATA = {
    "name": "sample",
    "namespace": "sample",
    "uid": "sample",
    "resourceVersion": "1",
    "generation": 1,
    "creationTimestamp": _TIME,
    "deletionTimestamp": _TIME,
    "finalizers": ["example.com/first", "example.org/second"],
    "ownerReferences": [{"apiVersion": "v1", "kind": "Sample", "name": "owner", "uid": "owner"}],
}


class _Blank(dict[Any, Any]):
    """Has every field, so that a transform written for any kind can run on it."""

    def __missing__(self, name: Any) -> "_Blank":
        return _Blank()

    def __delitem__(self, name: Any) -> None:
        self.pop(name)

    def pop(self, name: Any, *default: Any) -> Any:
        return super().pop(name, *(default or [_Blank()]))


def require_kept(informer: InformerHandle[Any], user: str, *fields: str) -> None:
    """Try the transform on a sample, and refuse it unless these metadata fields come through."""
    if (transform := informer.transform) is None:
        return
    needs = (
        f"{user} needs the informer's transform to keep metadata.{' and metadata.'.join(fields)}"
    )
    sample = _Blank(apiVersion="v1", kind="Sample", metadata=_Blank(copy.deepcopy(_METADATA)))
    try:
        result = transform(sample)
    except Exception as error:
        raise ValueError(
            f"{needs}. That cannot be checked, since it raised {type(error).__name__} on a sample "
            "with nothing but metadata; make it accept one"
        ) from error
    for field in fields:
        if dig(result, "metadata", field) != _METADATA[field]:
            raise ValueError(f"{needs}, but it drops or changes {field}")
