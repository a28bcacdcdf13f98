"""One JSON request to any path, as the caller's `ApiClient` would send it, on every version."""

from typing import Any

from .._json import loads
from . import packages
from .query import sending_through

_AUTH = ["BearerToken"]


def is_blocking_client(api_client: Any) -> bool:
    homes = map(packages.home, type(api_client).__mro__)
    return (packages.BLOCKING, "client") in homes and hasattr(api_client, "rest_client")


def call(api_client: Any, rest: Any, method: str, path: str, body: Any, seconds: float) -> Any:
    """Send through the REST layer `rest`, and parse the answer. A PATCH is a JSON merge patch."""
    client = sending_through(api_client, rest)
    # Default headers beat those of a call, and programs put a patch type among them.
    client.default_headers = {name.title(): v for name, v in api_client.default_headers.items()}
    subtype = "merge-patch+json" if method == "PATCH" else "json"
    client.default_headers["Content-Type"] = f"application/{subtype}"
    timeout = (seconds, seconds)
    if hasattr(client, "param_serialize"):  # Client 37 and later.
        request = client.param_serialize(method, path, body=body, auth_settings=_AUTH)
        response = client.call_api(*request, _request_timeout=timeout).response
    else:
        response = client.call_api(
            path,
            method,
            body=body,
            auth_settings=_AUTH,
            _return_http_data_only=True,
            _preload_content=False,
            _request_timeout=timeout,
        )
    if not 200 <= response.status < 300:
        raise packages.module(packages.BLOCKING, "client").ApiException(http_resp=response)
    return loads(response.data)
