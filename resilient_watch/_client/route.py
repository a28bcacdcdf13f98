"""The parts of a request that the client's functions have no arguments for."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

from .._cache.origin import Origin
from .._protocol.steps import Open, group_url

_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class Route:
    """One request of a private query, adjusted on its way from the client to the connection."""

    def __init__(self, step: Open, metadata_only: bool) -> None:
        self.params = dict(step.params)
        self.asked: str | None = None  # The URL as the client made it.
        self._since_time = self.params.pop("since_time", None)
        self._target = step.target
        self._metadata_only = metadata_only

    def adjust(self, url: str, headers: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        self.asked, target = url, self._target
        ours = {}
        if target == "kinds":
            url = group_url(url.partition("?")[0])
        elif target == "pod":
            url = url.partition("?")[0].removesuffix("/log")
        elif self._since_time:
            url += "&" + urlencode({"sinceTime": self._since_time})
        if target != "log":
            ours["Accept"] = "application/json"
        if self._metadata_only and target in ("list", "watch"):
            ours["Accept"] = _METADATA.format("List" if target == "list" else "")
        # Most lists shrink tenfold. Secrets hardly do, and events come one by one.
        dense = Origin.of(url).plural == "secrets" and not self._metadata_only
        theirs = {name.title(): value for name, value in headers.items()}
        wanted = theirs.get("Accept-Encoding", "gzip" if target == "list" and not dense else "")
        ours["Accept-Encoding"] = "gzip" if "gzip" in wanted else "identity"  # We inflate no other.
        return url, theirs | ours

    def outlasts_request(self, url: str) -> bool:
        """Whether a wrapper asked for a longer watch than we did, so that silence is no failure."""
        ours = self.params.get("timeout_seconds")
        sent = dict(parse_qsl(urlsplit(url).query)).get("timeoutSeconds", "0")
        return self._target == "watch" and bool(ours) and not 0 < float(sent) <= float(ours or 0)
