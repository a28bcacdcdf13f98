"""Random histories of a program with a checkpoint: a real file, a model server, virtual time."""

import copy
import random
import tempfile

import pytest

from resilient_watch._cache.cache import Change
from resilient_watch._protocol.config import Config
from resilient_watch._protocol.steps import YieldPoint
from resilient_watch._stream.disk import DiskWork
from resilient_watch._stream.laps import Latest
from resilient_watch._stream.stream import ONLY, Stream, run_loop
from tests.simulation.history import CALM_STEPS, CHAOS_STEPS, DECODER, QUERY
from tests.simulation.server import Refused, Server
from tests.support.objects import facts


class Program:
    """One process after another. Only the event in hand at a crash may come again."""

    def __init__(self, rng, server, path):
        self.rng, self.server, self.path = rng, server, path
        self.state, self.in_hand = {}, set()
        self._start()

    def _start(self):
        query, server = copy.copy(QUERY), self.server
        query.config = Config(
            checkpoint=self.path,
            api_error=lambda code, _: Refused(code),
            page_size=self.rng.choice([1, 2, 500]),
        )
        self.stream = Stream(query, DECODER, None, False, lambda: server.now, self.rng)
        self.steps, self.reply = run_loop({ONLY: self.stream}, Latest()), None
        server.new_stream()

    def end(self, killed=False):
        self.steps.close()
        if killed:
            self.stream.checkpointed._handled = None  # So that closing writes nothing.
        self.stream.checkpointed.close()

    def restart(self, killed=False):
        self.end(killed)
        server, position = self.server, self.stream.lap.cache.position
        for _ in range(self.rng.randrange(4)):
            server.churn()
        if server.may_list and int(position or 0) > 100 and server.mishap(0.3):
            server.restore(min(int(position), server.model.revision), passes=True)
        self._start()

    def step(self):
        try:
            step, self.reply = self.steps.send(self.reply), None
        except Exception as error:
            if not self.stream.failed_with(error):
                raise
            return self.restart()
        if isinstance(step, Change):
            self._deliver(step)
        elif isinstance(step, DiskWork):
            step.run()
        elif not isinstance(step, YieldPoint) and self.server.mishap(0.1):
            self.restart(killed=True)
        else:
            self.reply = self.server.perform(step)

    def _deliver(self, change):
        if event := self.stream.present(change):
            name = self._fold(event)
            if self.server.mishap(0.2):
                self.in_hand.add(name)
                return self.restart(killed=True)
        self.stream.checkpointed.confirm()
        if event and self.server.mishap(0.2):
            self.restart()

    def _fold(self, event):
        kind, (name, uid, version, value) = event["type"], facts(event["object"])
        known = self.state.pop(name, None)
        if name not in self.in_hand:
            assert (known is None) == (kind == "ADDED"), f"{kind} {name} does not fit"
            assert kind != "MODIFIED" or known != (uid, version, value), "a repeat"
        assert known is None or known[0] == uid, "a deletion was missed"
        self.in_hand.discard(name)
        if kind != "DELETED":
            self.state[name] = uid, version, value
        return name

    @property
    def is_current(self):
        objects = map(facts, self.server.model.state().values())
        return self.state == {name: tuple(rest) for name, *rest in objects}


def run_history(seed):
    rng = random.Random(seed)
    server = Server(rng, may_list=rng.random() < 0.85)
    for _ in range(rng.randrange(12)):
        server.write()
    with tempfile.TemporaryDirectory() as folder:
        program = Program(rng, server, f"{folder}/watch.db")
        try:
            for count in range(CHAOS_STEPS + CALM_STEPS):
                if count == CHAOS_STEPS:
                    server.chaos = 0
                if not server.chaos and program.is_current:
                    return
                server.churn()
                program.step()
        finally:
            program.end()
    raise AssertionError("no convergence")


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_only_the_event_in_hand_repeats_in_any_history(first):
    for seed in range(first, first + 50):
        run_history(seed)  # Its assertions are the properties.
