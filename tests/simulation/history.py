"""One random history: the real watcher and laps, a model server, every fault, and virtual time."""

import copy
import dataclasses
import math
import random

from resilient_watch._cache.cache import Change, Needs
from resilient_watch._client.arguments import read_query
from resilient_watch._client.decoding import Decoder
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.steps import Read
from resilient_watch._stream.laps import Latest
from resilient_watch._stream.stream import ONLY, Stream, run_loop
from tests.simulation.server import Refused, Server
from tests.support.objects import facts

CHAOS_STEPS, CALM_STEPS = 200, 600
DECODER = Decoder("kubernetes", None)


def list_function(**kwargs):
    """Only its identity matters, since the model server carries out the steps."""


QUERY = read_query(list_function, (), {}, Config(), asynchronous=False)


class Consumer:
    """Folds events, and checks each against the server's history."""

    def __init__(self, server):
        self.server = server
        self.state = {}
        self.replay = set()  # The names that a lap without a version owes as ADDED.
        self.forgotten = {}  # What a lap knew before the next started afresh after its timeout.
        self.forgotten_at = 0.0
        self.position = None
        self.rewritten = False  # History was, and the state has not matched it since.
        self.versions = []  # Of this lap's events.
        self._next = None  # The index, in the server's log, of the write that must come next.
        self._delivered = {}  # By name, the newest version.

    def receive(self, event):
        kind, (name, uid, version, value) = event["type"], facts(event["object"])
        known = self.state.get(name)
        self.versions.append(version)
        forgotten = self.forgotten.pop(name, None)
        if forgotten and kind == "DELETED" and "inferred" in event:
            assert self.server.now - self.forgotten_at > 5, "caught up with no outage"
            assert forgotten == (uid, version, value), "not the last known object"
            return
        if kind == "ADDED":
            assert known is None or (name in self.replay and known[0] == uid), "added twice"
        else:
            assert known and known[0] == uid, "a change to an object that was never added"
            assert kind == "DELETED" or known != (uid, version, value), "a repeat"
        if kind == "DELETED" and "inferred" in event:
            assert known == (uid, version, value), "not the last known object"
        if not self.rewritten:
            self._check_history(event, name, int(version))
        self.replay.discard(name)
        if kind == "DELETED":
            del self.state[name]
        else:
            self.state[name] = (uid, version, value)

    def _check_history(self, event, name, version):
        server, inferred = self.server, "inferred" in event
        if inferred:
            assert server.losses >= 1 or self._next is None, "inferred with history"
            self._next = None
        elif self._next is not None and (server.may_list or server.losses < 1):
            expected = server.model.log[self._next : self._next + 1]
            assert [(version, event["type"], event["object"])] == expected, "a gap"
            self._next += 1
        if not (inferred and event["type"] == "DELETED") and name not in self.replay:
            assert version > self._delivered.get(name, 0), "a repeat, or out of order"
            self._delivered[name] = version

    def note_position(self, cache, listed):
        if cache.safe_position is None:
            self._next = None
            return
        assert not self.replay, "a lap without a version left an object out"
        self.forgotten = {}
        position, log = int(cache.position), self.server.model.log
        if position == self.position and not listed:
            return
        # Some of the deletions that share the next version may have been delivered.
        state = self.expected(position)
        for key in cache.deleted if cache.deleting else ():
            state.pop(key.rpartition("/")[2], None)
        if self.rewritten:
            if not (listed and self.state == state and self._is_current(cache)):
                return
            self.rewritten = self.server.hold_writes = False
            self.position = position
            self._delivered.clear()
        assert self.state == state, "resource_version is not safe to resume from"
        done = len(cache.deleted) if cache.deleting else 0
        self._next = done + sum(write[0] <= position for write in log)
        if position != self.position:
            self.position, self.server.losses = position, 0

    def _is_current(self, cache):
        return cache.check is None and int(cache.position) >= self.server.model.defaulted

    def start_lap(self, afresh):
        """A lap with no version."""
        self.state = {} if afresh else self.state
        self.replay, self.position, self._next = set(self.state), None, None
        self._delivered.clear()

    def rewind(self, position):
        """A stream from a bare version may repeat the deletions that follow it."""
        self.state, self.position = self.expected(position), None
        self._delivered.clear()

    def expected(self, revision=None):
        objects = map(facts, self.server.model.state(revision).values())
        return {name: tuple(rest) for name, *rest in objects}


class Program:
    """Calls `stream()` again and again, in each of the ways that real programs do."""

    def __init__(self, rng, server):
        self.rng, self.server = rng, server
        self.consumer = Consumer(server)
        self.latest = Latest()
        self.options = Config(
            api_error=lambda code, _: Refused(code), page_size=rng.choice([1, 2, 500])
        )
        self.stream = self.steps = self.given = None
        self._begin(None, same_object=False)

    @property
    def cache(self):
        return self.stream.lap.cache

    def next_lap(self, ending):
        """`ending` is "break", "error", "silence" or "timeout"."""
        rng, consumer, same_object = self.rng, self.consumer, self.rng.random() < 0.5
        self.steps.close()
        events = consumer.versions
        versions = [events[-1], max(events, key=int)] if events else [self.given]
        if not self.server.hold_history:  # Or else no stream has seen what the caller knows.
            versions.append(None)
        version = rng.choice([self.cache.position, *versions])
        if version is None and ending == "timeout" and not same_object:
            consumer.forgotten, consumer.forgotten_at = (
                consumer.forgotten | consumer.state,
                self.server.now,
            )
        elif version is None and ending == "break":
            consumer.forgotten = {}
        elif ending in ("error", "silence"):
            consumer.forgotten_at = -math.inf
        if version is None:
            consumer.start_lap(ending == "break" or (ending == "timeout" and not same_object))
        self._begin(version, same_object)

    def restart(self):
        """A new process has only the version. It is promised everything while history lasts."""
        version = self.cache.position
        self.steps.close()
        self.latest = Latest()
        self.server.hold_history = True
        self.consumer.rewind(int(version))
        self._begin(version, same_object=False)

    def _begin(self, version, same_object):
        query, server = copy.copy(QUERY), self.server
        lifetime = self.rng.choice([None, None, 3, 10, 40]) if server.chaos else None
        query.config = dataclasses.replace(self.options, version=version, lifetime=lifetime)
        earlier = self.stream if same_object else None
        self.stream = Stream(query, DECODER, earlier, False, lambda: server.now, self.rng)
        self.steps, self.reply = run_loop({ONLY: self.stream}, self.latest), None
        self.given, self.consumer.versions = version, []
        server.new_stream()

    def step(self):
        """Returns whether an event was delivered."""
        try:
            step, self.reply = self.steps.send(self.reply), None
        except StopIteration:
            self.next_lap("timeout" if self.stream.lap.ending.name == "TIMED_OUT" else "silence")
        except Exception as error:
            if isinstance(error, AssertionError) or not self.stream.failed_with(error):
                raise
            may_raise = error.args == (401,) or not self.stream._stats.reached
            assert may_raise or self.stream.query.config.lifetime, "gave up on a passing fault"
            self.next_lap("error")
        else:
            if isinstance(step, Change):
                return self._deliver(step)
            self.reply = self._rewrite_history(step) or self.server.perform(step)
        return False

    def _deliver(self, change):
        server, consumer, cache = self.server, self.consumer, self.cache
        if event := self.stream.present(change):
            consumer.receive(event)
        consumer.note_position(cache, listed=change.listed or change.type == "SYNCED")
        server.hold_history &= not cache.complete
        if event and server.mishap(0.2):
            has_history = consumer.position and consumer.position >= server.model.compacted
            if self._is_settled() and has_history and self.rng.random() < 0.3:
                self.restart()
            else:
                self.next_lap("break")
        return bool(event)

    def _is_settled(self):
        cache = self.cache
        is_sure = cache.needs is Needs.NOTHING and cache.complete and not self.consumer.rewritten
        return self.server.may_list and is_sure and not self.server.hold_history

    def _rewrite_history(self, step):
        server, position = self.server, self.consumer.position
        if not (isinstance(step, Read) and server._watch and self._is_settled()):
            return None
        if not (position and position > 100 and server.mishap(0.06)):
            return None
        self.consumer.rewritten = True
        if self.rng.random() < 0.3:
            server.add_default()
            return None
        return server.restore(position, passes=self.rng.random() < 0.7)


def run_history(seed):
    """Raises AssertionError if a promise is broken. Returns how many events were checked."""
    rng = random.Random(seed)
    server = Server(rng, may_list=rng.random() < 0.85)
    for _ in range(rng.randrange(12)):
        server.write()
    program, events = Program(rng, server), 0
    for count in range(CHAOS_STEPS + CALM_STEPS):
        if count == CHAOS_STEPS:
            server.chaos = 0
        consumer = program.consumer
        is_settled = not server.chaos and program.cache.safe_position and not consumer.replay
        if is_settled and consumer.state == consumer.expected():
            return events
        server.churn()
        events += program.step()
    raise AssertionError("no convergence")
