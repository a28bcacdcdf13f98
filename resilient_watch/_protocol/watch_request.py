"""One watch request after another: how long each lasts, and the events that it brings.

The server sends no heartbeat. So it is asked to end each watch before our read timeout, and a watch
that fails to end shows a dead connection.
"""

import contextlib
import math
import random
from collections import deque
from typing import Any

from .._cache.cache import Cache
from .errors import RequestError, causes_of, dig
from .frames import Lines
from .retry_loop import Finished, RetryLoop
from .retry_policy import logger
from .status import PROOF_SECONDS, Proxy
from .steps import Steps

SHORT_WATCH = 3  # The shortest for which the server sends a bookmark before it ends.
_LONGEST_OPENING = 600
_LONGEST_QUIET = 300
_SUSPICIOUS_DELAY = 1.5  # Headers that take longer may be held back by a proxy.
_HEALTHY_WITHIN = 2.0
_LATE = 0.8  # A watch that is this far past its end has been cut off from the server.
_SLOW_BODY = 1.0  # A loop body that takes longer may have hidden an outage.
_BLOCKED = 0.1  # A read that takes longer had to wait, so what it brings is fresh.


class WatchRequest:
    def __init__(self, loop: RetryLoop, cache: Cache, rng: random.Random) -> None:
        self.lines: deque[bytes] = deque()  # Those that have arrived, for the watcher to take.
        self.is_open = False
        self.seconds = 0  # After which the server was asked to end it.
        self.sent = 0.0
        self.started = 0.0  # When the server began it, as near as we can tell.
        self.end_by = math.inf  # Like the deadline, but the stream goes on afterwards.
        self._loop = loop
        self._cache = cache
        self._rng = rng
        self._splitter = Lines()
        self._read_timeout = 0.0
        self._accepted = 0.0
        self._reads = 0

    @property
    def in_good_health(self) -> bool:
        """Whether the server has just been heard from, and so nothing can have been missed."""
        now, heard = self._loop.clock(), self._loop.heard
        late = self.is_open and heard < self.started + self.seconds < now - _LATE
        return now - heard <= _HEALTHY_WITHIN and not late

    @property
    def is_prompt(self) -> bool:
        """Whether the latest `lines` came straight after the headers."""
        return self._loop.heard - self._accepted < 2 * _BLOCKED

    @property
    def seconds_open(self) -> float:
        return min(self._loop.clock() - self.started, self.seconds)

    @property
    def lasted(self) -> bool:
        """For a watch that has ended: whether it was open for long enough to have worked."""
        return self.seconds_open >= min(PROOF_SECONDS, self.seconds / 2)

    def usual_seconds(self) -> int:
        config, origin = self._loop.config, self._cache.origin
        # Events have no watch cache and no bookmarks, so each renewal makes etcd read all its
        # history since our position. TCP keepalive watches over our own connections meanwhile.
        if config.private and config.long_watches and origin and origin.is_events:
            return int(_LONGEST_QUIET * self._rng.uniform(0.8, 1))
        return max(int(config.idle_timeout * self._rng.uniform(0.65, 0.8)), 1)

    def longer_than(self, seconds: int) -> int:
        """The opening events of a large collection may need longer than the last watch had."""
        return max(min(2 * seconds, _LONGEST_OPENING), self.usual_seconds())

    def open(self, version: str | None, seconds: int) -> Steps[None]:
        """Ask for the changes after `version`, for `seconds` at most."""
        stats = self._loop.stats
        if stats.proxy is Proxy.UNKNOWN and self._within_deadline(seconds) > SHORT_WATCH:
            try:
                return (yield from self._request(version, seconds, _SUSPICIOUS_DELAY))
            except RequestError as failure:
                # The HTTP library has the same timeout as the driver, and may be the first to fire.
                if not any(isinstance(cause, TimeoutError) for cause in causes_of(failure.error)):
                    raise
            stats.proxy = Proxy.SUSPECTED
        if stats.proxy in (Proxy.SUSPECTED, Proxy.BUFFERS):
            seconds = min(seconds, SHORT_WATCH)  # Its end makes the proxy let go.
        yield from self._request(version, seconds, math.inf)

    def read(self) -> Steps[bool]:
        """Wait for more `lines`. Returns False once the watch has ended."""
        while not self.lines and self.is_open:
            asked = self._loop.clock()
            # A server never pauses in the middle of an event, but a proxy's buffer may end there.
            is_suspicious = self._splitter.in_line and self._loop.stats.proxy is Proxy.UNKNOWN
            timeout = _SUSPICIOUS_DELAY if is_suspicious else self._read_timeout
            try:
                self._take((yield from self._loop.read_stream(timeout)), asked)
            except RequestError as failure:
                if not failure.timed_out:
                    self._attend(asked, self._loop.clock() - failure.age)
                if not (failure.timed_out and is_suspicious):
                    raise
                self._loop.stats.proxy, self.is_open = Proxy.SUSPECTED, False
        return bool(self.lines)

    def close(self) -> None:
        self.is_open = False
        self.lines.clear()

    def finish(self) -> Steps[None]:
        """After an `ERROR` event. If the response is read to its end, its connection is reused."""
        was_open = self.is_open
        self.close()
        if was_open:
            with contextlib.suppress(RequestError, Finished):
                yield from self._loop.read_stream(_BLOCKED)

    def error(self, status: Any) -> RequestError:
        """The failure that an `ERROR` event stands for."""
        code = dig(status, "code")
        code = code if isinstance(code, int) and code else 500
        reason = f"{dig(status, 'reason')}: {dig(status, 'message')}"
        return RequestError(self._loop.config.api_error(code, reason), code, status)

    def _request(self, version: str | None, seconds: int, header_timeout: float) -> Steps[None]:
        loop, idle_timeout = self._loop, self._loop.config.idle_timeout
        # A longer watch gets the same margin as a usual one. We stop short of the limit, so that a
        # dead watch is not just noticed but replaced in time.
        limit = idle_timeout + max(seconds - int(idle_timeout * 0.8), 0)
        self._read_timeout, loop.stats.idle_timeout = limit - idle_timeout / 10, limit
        seconds = self._within_deadline(seconds)
        params: dict[str, Any] = {"watch": True, "allow_watch_bookmarks": True}
        params["timeout_seconds"] = seconds
        if version is not None:
            params["resource_version"] = version
        grace = 1.0 if loop.stats.proxy is Proxy.NONE else min(seconds, SHORT_WATCH) + 0.7
        timeout = min(idle_timeout * 0.9, header_timeout)
        self.sent = loop.clock()
        origin = yield from loop.request("watch", params, timeout, grace=grace)
        self._cache.note_answer(origin, self._loop.clock())
        self.started = self._accepted = loop.clock()
        self.seconds, self.is_open = seconds, True
        self._splitter, self._reads = Lines(), 0

    def _take(self, data: bytes, asked: float) -> None:
        self._attend(asked, self._loop.heard)
        self._reads += 1
        if self._reads == 1 or not data:
            self._judge_proxy(asked, ended=not data)
        lines = self._splitter.feed(data) if data else [self._splitter.take_rest()]
        self.lines.extend([line for line in lines if line and not line.isspace()])
        self.is_open = bool(data)

    def _within_deadline(self, seconds: int) -> int:
        """The server is to end it just before the deadline, which shows that all is well."""
        now = self._loop.clock()
        end = min(self._loop.deadline, self.end_by if self.end_by > now else math.inf)
        return max(math.ceil(min(end - now, seconds + 1)) - 1, 1)

    def _attend(self, asked: float, now: float) -> None:
        """Note that the server was up until `now`, if the read that began at `asked` proves it.

        One that returns at once after a slow loop body may bring old bytes. So may one that
        outlasts its timeout, as when the process was suspended.
        """
        waited, was_prompt = now - asked, asked - self._cache.attended < _SLOW_BODY
        if (was_prompt or waited > _BLOCKED) and waited <= self._read_timeout:
            self._cache.attended = now

    def _judge_proxy(self, asked: float, ended: bool) -> None:
        """A buffering proxy sends a watch's headers only together with its body, or at its end."""
        stats, now = self._loop.stats, self._loop.clock()
        delay = self._accepted - self.sent
        if self._reads == 1 and now - asked > 2 * _BLOCKED:
            stats.proxy = Proxy.NONE
        elif ended and delay > self.seconds - 0.2 and now - self._accepted < 0.5:
            self.started = self.sent
            if stats.proxy is not Proxy.BUFFERS:
                logger.warning(
                    "%s gets its events late, since a proxy may be buffering the watch; turn that "
                    "off (in nginx: proxy_buffering off)",
                    self._loop.config.name,
                )
            stats.proxy = Proxy.BUFFERS
        elif stats.proxy is Proxy.SUSPECTED and delay < _BLOCKED:
            stats.proxy = Proxy.UNKNOWN
