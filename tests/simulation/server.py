"""A model API server that answers a watcher's steps in virtual time, and misbehaves at random."""

import json
from collections import deque

from resilient_watch._cache.origin import Origin
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.steps import Open, Overdue, Read, Wait
from tests.support.model import Model, line, status

ORIGIN = Origin("model", "/configmaps", ())
NAMES = "abcdef"
_WIRE_NAMES = {
    "_continue": "continue",
    "resource_version": "resourceVersion",
    "resource_version_match": "resourceVersionMatch",
}


class Refused(Exception):
    """The client's own error type."""


def failure(code, body=None, retry_after=None):
    return RequestError(Refused(code), code, body, retry_after)


class Server:
    """`chaos` is how often it misbehaves."""

    def __init__(self, rng, may_list):
        self.rng, self.may_list = rng, may_list
        self.model = Model()
        self.now = 0.0
        self.chaos = rng.choice([0.05, 0.2, 0.5])
        self.requests = deque(maxlen=6)
        self.losses = 0  # Reasons given to list again, since the caller last had a position.
        self.hold_history = self.hold_writes = False
        self.down_for = 0  # Requests that will find no server.
        self._throttled = 0  # Requests that will get 429.
        self._throttled_token = None  # Of a page that must be asked for again.
        self._outside = {}  # The uids of objects that have left the selector.
        self._lag = (0, 0.0)  # A replica has only reached this version, until this time.
        self._pending = b""
        self._watch = None

    def mishap(self, weight=1.0):
        return self.rng.random() < self.chaos * weight

    def write(self):
        model, name = self.model, self.rng.choice(NAMES)
        state, value = model.state(), f"é{self.rng.randrange(10**6)}"
        if name not in state or self.rng.random() < 0.5:
            model.put(name, value, self._outside.pop(name, None))
        elif self.rng.random() < 0.25:
            model.delete(*self.rng.sample(sorted(state), min(len(state), 3)))
        else:
            model.delete(name)
            if (fate := self.rng.random()) < 0.4:
                self._outside[name] = state[name]["metadata"]["uid"]
            elif fate < 0.7:
                model.put(name, value)

    def churn(self):
        if self.chaos and not self.hold_writes:
            if self.rng.random() < 0.3:
                self.write()
            if self.mishap(0.15) and not self.hold_history:
                self.model.expire()

    def new_stream(self):
        self.requests.clear()
        self._throttled_token = None

    def perform(self, step):
        self.now += self.rng.choice([0.0, 0.001, 0.02])
        if isinstance(step, Read):
            return self._read(step.timeout)
        if isinstance(step, Wait | Open):
            self._pending, self._watch = b"", None
        if isinstance(step, Wait):
            self.now += step.seconds
        if not isinstance(step, Open):
            return None
        asked = self.now
        self.now += 0.5 * self.mishap(0.2)  # A slow connection, or a credential plugin.
        if self.now - asked > step.max_wait:
            return Overdue()
        sent, reply = self.now, self._open(step)
        if "_continue" not in step.params or isinstance(reply, RequestError):
            self.requests.append(sent)
            assert len(self.requests) < 6 or sent - self.requests[0] >= 1, "too many requests"
        return reply

    def restore(self, position, passes):
        """Go back to before `position` and reuse versions: some of them, or until it `passes`."""
        self._outside.clear()
        self.model.restore(self.rng.randint(100, position - 1))
        self._lag = (0, 0.0)
        while self.model.revision < position - 2 and self.rng.random() < 0.7:
            self.write()
        while passes and (self.model.revision < position or self.rng.random() < 0.5):
            self.write()
        self.down_for = self.rng.randint(1, 3) if passes else 0
        self.hold_writes = not passes
        if passes and self.rng.random() < 0.5:
            self.chaos = 0  # So that no later fault repairs the cache by chance.
        return self._hang_up(failure(0))

    def add_default(self):
        """As when a CRD is edited: objects change but keep their versions, and history goes."""
        self.model.add_default(str(self.rng.randrange(10**6)))
        return self._hang_up(b"")

    def _hang_up(self, reply):
        self._pending, self._watch = b"", None
        self.losses += 1
        return reply

    def _open(self, step):
        token, awaited, self._throttled_token = (
            step.params.get("_continue"),
            self._throttled_token,
            None,
        )
        assert awaited in (None, token), "a listing lost its place"
        if self.down_for:
            self.down_for -= 1
            return failure(0)
        if token and (self._throttled or self.mishap(0.2)):
            self._throttled = self._throttled - 1 if self._throttled else self.rng.randrange(7)
            self._throttled_token = token
            return failure(429, retry_after=1)
        if self.mishap(0.5):
            if self.rng.random() < 0.1:
                self.now += step.timeout
                return RequestError.of_timeout(step.timeout)
            code = self.rng.choice([0, 0, 401, 429, 500, 503])
            return failure(code, retry_after=self.rng.choice([None, 0, 2]) if code == 429 else None)
        query = {_WIRE_NAMES.get(name, name): value for name, value in step.params.items()}
        if self.mishap(0.3) and self.now > self._lag[1] + 20:
            self._lag = self.model.revision - self.rng.randrange(5), self.now + 4
        return self._open_watch(query) if step.target == "watch" else self._open_list(query)

    def _reached(self):
        return self._lag[0] if self.now < self._lag[1] else self.model.revision

    def _open_list(self, query):
        if not self.may_list:
            return failure(403)
        code, body = self.model.list(query, self._reached())
        if code != 200:
            return failure(code, body)
        self._pending = json.dumps(body, ensure_ascii=False).encode()
        return ORIGIN

    def _open_watch(self, query):
        model = self.model
        at = int(query.get("resourceVersion") or model.revision)
        # One replica may still have the history that the others have dropped.
        if at < model.compacted and (at < model.defaulted or not self.mishap()):
            self.losses += 1
            form = self.rng.choice(["status", "event", "empty"])
            if form == "status":
                return failure(410)
            self._pending = line("ERROR", status(410)) if form == "event" else b""
            return ORIGIN
        if "resourceVersion" not in query:
            self.losses += 1  # Opening events show no single write.
            objects = list(model.state().values())
            self.rng.shuffle(objects)
            self._pending = b"".join(line("ADDED", obj) for obj in objects)
        self._watch = {"at": at, "until": self.now + query["timeout_seconds"]}
        return ORIGIN

    def _read(self, timeout):
        if self.mishap(0.15):
            return self._break(timeout)
        if not self._pending and self._watch and not self._produce(self.now + timeout):
            return RequestError.of_timeout(timeout)
        size = self.rng.randint(1, 400) if self.chaos else len(self._pending)
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    def _break(self, timeout):
        kind = self.rng.choice(["reset", "silence", "close", "junk", "error", "behind"])
        self._pending, watch, self._watch = b"", self._watch, None
        if kind == "reset":
            return failure(0)
        if kind == "silence":
            self.now += timeout
            return RequestError.of_timeout(timeout)
        self.losses += bool(watch) / 2.5  # It takes three such to look like lost history.
        if kind in ("close", "junk"):
            return b"" if kind == "close" else b"<html>\n"
        return line(
            "ERROR", status(500) if kind == "error" else status(504, "Too large resource version")
        )

    def _produce(self, timeout_at):
        """Returns False if the watch stays silent until `timeout_at`."""
        watch, model, reached = self._watch, self.model, self._reached()
        writes = [write for write in model.after(watch["at"]) if write[0] <= reached]
        if writes:
            self._pending = b"".join(line(kind, obj) for _, kind, obj in writes)
            watch["at"] = writes[-1][0]
        elif self.now < min(self._lag[1], watch["until"], timeout_at):
            self.now = min(self._lag[1], watch["until"], timeout_at)
            return self._produce(timeout_at)
        elif (
            self.chaos
            and self.now < min(watch["until"], timeout_at) - 2
            and self.rng.random() < 0.8
        ):
            self.now += self.rng.uniform(0, 2)
            self._pending = b"\n"
        elif timeout_at < watch["until"]:
            self.now = max(self.now, timeout_at)
            return False
        else:
            self.now, self._watch = max(self.now, watch["until"]), None
            if reached >= watch["at"] and self.rng.random() < 0.5:
                self._pending = model.bookmark(reached)
        return True
