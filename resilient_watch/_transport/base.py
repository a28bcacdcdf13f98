"""What the two drivers' connections and sessions have in common. No I/O."""

import copy
import errno
import time
from typing import Any

from .._cache.origin import Origin
from .._client import compat, credentials
from .._client.errors import classify
from .._client.query import Query
from .._client.route import Route
from .._protocol.errors import RequestError, causes_of
from .._protocol.steps import Open, Overdue

# After a restart every stream asks at once, and hundreds of threads would fight for the GIL. So
# only `AT_ONCE` requests to one server are under way. One that has taken `SLOW` seconds no longer
# counts: it is waiting for the network, and must not hold up the others.
AT_ONCE, SLOW = 8, 0.1


class BaseSession:
    """Stands in for the pool manager of the caller's client, and has a connection of its own."""

    route: Route | None = None  # Without one, a request is sent as the client made it.

    def __init__(self, api_client: Any) -> None:
        self._api_client, self._configuration = api_client, api_client.configuration

    def rest_client(self, route: Route | None = None) -> Any:
        """A copy of the caller's REST layer as it is now, for one request through this session."""
        self.route = route
        rest = compat.private_copy(self._api_client.rest_client)
        rest.pool_manager, rest.configuration = self, copy.copy(self._configuration)
        compat.disable_retries(rest)  # They would sleep where `stop()` cannot reach.
        return rest


class BaseConnection:
    """The connection of one stream. Only `stop` may be called from another thread."""

    _network_errors: tuple[type[Exception], ...]
    _timeout_error: type[TimeoutError] = TimeoutError

    def __init__(self, query: Query) -> None:
        self.stopped = False
        self._query = query
        self._requested_at = 0.0
        self._silence_is_expected = False

    def _paced_server(self) -> str | None:
        """A wrapper hides its server, and a stream with a deadline must not wait for its turn."""
        query = self._query
        paced = query.private and query.config.lifetime is None
        return str(query.api_client.configuration.host) if paced else None

    def _prepare(self, step: Open, asked_at: float) -> None:
        """Call it when the request has its turn."""
        if step.reauthenticate and self._query.private:
            credentials.renew(self._query.api_client.configuration, self._requested_at)
        self._requested_at = time.monotonic()
        if self._requested_at - asked_at > step.max_wait:
            raise Overdue

    def _opened(self, route: Route, url: str) -> Origin:
        url = route.asked or url
        self._silence_is_expected = route.outlasts_request(url)
        return Origin.of(url)

    def _open_failed(self, error: Exception) -> Exception:
        if self._query.private:
            credentials.advise(error, self._query.api_client.configuration)
        return classify(error, self._network_errors)

    def _read_timed_out(self, error: Exception, seconds: float) -> RequestError | None:
        """None if it was TCP that gave up, which can be long before `seconds` have passed."""
        if any(getattr(cause, "errno", None) == errno.ETIMEDOUT for cause in causes_of(error)):
            return None
        failure = RequestError.of_timeout(seconds, self._timeout_error)
        failure.expected = self._silence_is_expected
        return failure
