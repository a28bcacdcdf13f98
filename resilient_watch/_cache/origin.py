"""Which collection a request asked about."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Origin(NamedTuple):
    """It is read from the URL, so it is the same whichever function made the request."""

    server: str
    path: str
    selectors: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, url: str) -> "Origin":
        parts = urlsplit(url)
        selectors = sorted(pair for pair in parse_qsl(parts.query) if pair[0].endswith("Selector"))
        server = f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
        return cls(server, parts.path, tuple(selectors))

    @property
    def plural(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_secrets(self) -> bool:
        """Whether this is Kubernetes' own Secret kind, and no custom kind of that name."""
        return re.search(r"/api/v1/(.*/)?secrets/?$", self.path) is not None

    @property
    def is_events(self) -> bool:
        """Whether this is Kubernetes' own Event kind, under either of its names."""
        return re.search(r"/(api|apis/events\.k8s\.io)/v1\w*/(.*/)?events$", self.path) is not None
