"""One random history: the real machine, a model server, every fault, and virtual time."""

import json
import random
from collections import deque

from resilient_watch._cache.cache import Cache, Change
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.errors import RequestError
from resilient_watch._protocol.frames import parse_json
from resilient_watch._protocol.status import Stats
from resilient_watch._protocol.steps import Open, Origin, Read, Wait
from resilient_watch._protocol.watcher import Watcher
from tests.support.model import Model, line, status
from tests.support.objects import facts

ORIGIN = Origin("model", "/configmaps", ())
NAMES = "abcdef"
CHAOS_STEPS, CALM_STEPS = 150, 400
_WIRE_NAMES = {
    "_continue": "continue",
    "resource_version": "resourceVersion",
    "resource_version_match": "resourceVersionMatch",
}


class Refused(Exception):
    """The client's own error type."""


def fault(code, body=None, retry_after=None):
    return RequestError(Refused(code), code, body, retry_after)


class Server:
    """Replies to a machine's steps. `chaos` is how often it misbehaves."""

    def __init__(self, rng, may_list):
        self.rng, self.may_list = rng, may_list
        self.model = Model()
        self.now = 0.0
        self.chaos = rng.choice([0.05, 0.2, 0.5])
        self.requests = deque(maxlen=6)
        self.losses = 0  # Reasons given to list again, since the caller last had a position.
        self.hold_history = self.hold_writes = False
        self._outside = {}  # The uids of objects that have left the selector.
        self._pending = b""
        self._watch = None

    def mishap(self, weight=1.0):
        return self.rng.random() < self.chaos * weight

    def write(self):
        model, name = self.model, self.rng.choice(NAMES)
        current = model.state().get(name)
        value = f"é{self.rng.randrange(10**6)}"
        if current is None or self.rng.random() < 0.5:
            model.put(name, value, self._outside.pop(name, None))
            return
        model.delete(name)
        if (fate := self.rng.random()) < 0.4:
            self._outside[name] = current["metadata"]["uid"]
        elif fate < 0.7:
            model.put(name, value)

    def churn(self):
        if self.chaos and not self.hold_writes:
            if self.rng.random() < 0.3:
                self.write()
            if self.mishap(0.15) and not self.hold_history:
                self.model.expire()

    def perform(self, step):
        self.now += self.rng.choice([0.0, 0.001, 0.02])
        if isinstance(step, Read):
            return self._read(step.timeout)
        self._pending, self._watch = b"", None
        if isinstance(step, Wait):
            self.now += step.seconds
        if not isinstance(step, Open):
            return None
        self.now += 0.5 * self.mishap(0.2)  # A slow connection, or a credential plugin.
        sent, reply = self.now, self._open(step)
        if "_continue" not in step.params or isinstance(reply, RequestError):
            self.requests.append(sent)
            assert len(self.requests) < 6 or sent - self.requests[0] >= 1, "too many requests"
        return reply

    def _open(self, step):
        if self.mishap(0.5):
            if self.rng.random() < 0.1:
                self.now += step.timeout
                return RequestError.of_timeout(step.timeout)
            code = self.rng.choice([0, 0, 401, 429, 500, 503])
            return fault(code, retry_after=self.rng.choice([None, 0, 2]) if code == 429 else None)
        query = {_WIRE_NAMES.get(name, name): value for name, value in step.params.items()}
        return self._open_watch(query) if step.target == "watch" else self._open_list(query)

    def _open_list(self, query):
        if not self.may_list:
            return fault(403)
        code, body = self.model.list(query, self.model.revision - self.rng.randrange(4))
        if code != 200:
            return fault(code, body)
        self._pending = json.dumps(body, ensure_ascii=False).encode()
        return ORIGIN

    def _open_watch(self, query):
        model = self.model
        at = int(query.get("resourceVersion") or model.revision)
        # Replicas differ: one may lag, and one may still have what the others have dropped.
        if at < model.compacted and not self.mishap():
            self.losses += 1
            form = self.rng.choice(["status", "event", "empty"])
            if form == "status":
                return fault(410)
            self._pending = line("ERROR", status(410)) if form == "event" else b""
            return ORIGIN
        if "resourceVersion" not in query:
            objects = list(model.state().values())
            self.rng.shuffle(objects)
            self._pending = b"".join(line("ADDED", obj) for obj in objects)
        lag = self.rng.randrange(5) if self.mishap() else 0
        self._watch = {"at": at, "until": self.now + query["timeout_seconds"], "lag": lag}
        return ORIGIN

    def _read(self, timeout):
        if self.mishap(0.15):
            return self._break(timeout)
        if not self._pending and self._watch:
            self._produce()
        size = self.rng.randint(1, 400) if self.chaos else len(self._pending)
        data, self._pending = self._pending[:size], self._pending[size:]
        return data

    def _break(self, timeout):
        kind = self.rng.choice(["reset", "silence", "close", "junk", "error", "behind"])
        self._pending, watch, self._watch = b"", self._watch, None
        if kind == "reset":
            return fault(0)
        if kind == "silence":
            self.now += timeout
            return RequestError.of_timeout(timeout)
        if kind == "close":
            self.losses += bool(watch) / 2.5  # It takes several to look like an expired version.
            return b""
        if kind == "junk":
            return b"<html>\n"
        return line(
            "ERROR", status(500) if kind == "error" else status(504, "Too large resource version")
        )

    def _produce(self):
        watch, model = self._watch, self.model
        reached = model.revision - watch["lag"]
        writes = [write for write in model.after(watch["at"]) if write[0] <= reached]
        if writes:
            self._pending = b"".join(line(kind, obj) for _, kind, obj in writes)
            watch["at"] = writes[-1][0]
        elif self.chaos and self.now < watch["until"] - 2 and self.rng.random() < 0.8:
            self.now += self.rng.uniform(0, 2)
            self._pending = b"\n"
        else:
            self.now, self._watch = max(self.now, watch["until"]), None
            if reached >= watch["at"] and self.rng.random() < 0.5:
                self._pending = model.bookmark(reached)

    def restore(self, position):
        """Go back to before `position`, and reuse some versions without reaching it."""
        self._pending, self._watch = b"", None
        self._outside.clear()
        self.model.restore(self.rng.randint(100, position - 1))
        while self.model.revision < position - 2 and self.rng.random() < 0.7:
            self.write()
        self.losses += 1
        self.hold_writes = True
        return fault(0)


class Consumer:
    """Folds events, and checks each against the server's history."""

    def __init__(self, server):
        self.server = server
        self.state = {}
        self.position = None
        self._delivered = {}  # By name, the newest version.

    def receive(self, change):
        server = self.server
        obj = json.loads(change.body or change.entry.body())
        name, uid, version, value = facts(obj)
        known = self.state.get(name)
        if change.type == "ADDED":
            assert known is None, "an object was added twice"
        else:
            assert known and known[0] == uid, "a change to an object that was never added"
        if change.inferred:
            assert server.losses >= 1 or self.position is None, "inferred while history lasts"
        elif self.position is not None and (server.may_list or server.losses < 1):
            assert (int(version), change.type, obj) == server.model.after(self.position)[0], "a gap"
        if change.type == "DELETED" and change.inferred:
            assert known == (uid, version, value), "not the last known object"
        elif not server.hold_writes:
            assert int(version) > self._delivered.get(name, 0), "a repeat, or out of order"
            self._delivered[name] = int(version)
        if change.type == "DELETED":
            del self.state[name]
        else:
            self.state[name] = (uid, version, value)

    def note_position(self, cache):
        if cache.adrift or (position := int(cache.position)) == self.position:
            return
        assert self.matches(position), "resource_version is not safe to resume from"
        self.position, self.server.losses = position, 0
        if self.server.hold_writes:
            self.server.hold_writes = False
            self._delivered.clear()

    def matches(self, revision=None):
        objects = map(facts, self.server.model.state(revision).values())
        return self.state == {name: tuple(rest) for name, *rest in objects}


def run_history(seed, machine_type=Watcher):
    """Raises AssertionError if a promise is broken. Returns how many events were checked."""
    rng = random.Random(seed)
    server = Server(rng, may_list=rng.random() < 0.85)
    consumer, events = Consumer(server), 0
    for _ in range(rng.randrange(12)):
        server.write()
    shape = {
        "page_size": rng.choice([1, 2, 500]),
        "selective": rng.random() < 0.5,
        "parse": rng.choice([None, parse_json]),
    }

    def begin(cache, version=None):
        server.requests.clear()
        config = Config(
            name="model",
            api_error=lambda code, _: Refused(code),
            version=version or cache.position,
            **shape,
        )
        machine = machine_type(config, cache, Stats(), lambda: server.now, rng)
        return machine, machine.run(), None

    machine, steps, reply = begin(Cache())
    for count in range(CHAOS_STEPS + CALM_STEPS):
        cache = machine.cache
        if count == CHAOS_STEPS:
            server.chaos = 0
        if not server.chaos and not cache.adrift and consumer.matches():
            return events
        server.churn()
        try:
            step, reply = steps.send(reply), None
        except (Refused, TimeoutError) as error:  # The consumer then tries again.
            assert error.args == (401,) or not machine.stats.reached, "gave up on a passing fault"
            if consumer.position is None:
                consumer = Consumer(server)
            machine, steps, reply = begin(cache.copy() if consumer.position else Cache())
            continue
        if not isinstance(step, Change):
            settled = server.may_list and not (
                cache.adrift or server.hold_history or server.hold_writes
            )
            if (
                isinstance(step, Read)
                and settled
                and consumer.position > 100
                and server.mishap(0.03)
            ):
                reply = server.restore(consumer.position)
            else:
                reply = server.perform(step)
            continue
        machine.commit(step)
        if step.key:
            consumer.receive(step)
            events += 1
        consumer.note_position(cache)
        server.hold_history &= not cache.complete
        if step.key and cache.position and server.mishap(0.2):
            # A new process has only the version. It is promised everything while history lasts.
            if (
                server.may_list
                and not cache.adrift
                and consumer.position >= server.model.compacted
                and rng.random() < 0.5
            ):
                server.hold_history = True
                machine, steps, reply = begin(Cache(), cache.position)
            else:
                machine, steps, reply = begin(cache.copy())
    raise AssertionError("no convergence")
