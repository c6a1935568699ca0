"""Whatever befalls a guard, a correct stream passes and a faulty step is still refused."""

import concurrent.futures
import contextlib
import itertools
import pickle
import queue
import signal
import sys

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import specguard
from specguard import Spec, ValidationError
from tests.support.generated import share
from tests.support.streams import FIELDS, ROLES, episode

SPEC = Spec(FIELDS, roles=ROLES)
ACTORS = st.integers(0, 2)


class Memory:
    def __init__(self):
        self.steps, self.full = [], False

    def push(self, step):
        if self.full:
            raise queue.Full
        self.steps.append(step)

    def clear(self):
        self.steps.clear()


@contextlib.contextmanager
def at_line(number, action):
    """Run `action` before the `number`th line that specguard runs in this thread."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals.get("__name__", "").startswith("specguard."):
            return None
        if event == "line" and next(lines) == number:
            action()
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def interrupt():
    raise KeyboardInterrupt


class Actor:
    """An env of its own. The first lives in the main thread, where signal handlers run."""

    def __init__(self, number):
        rng = np.random.default_rng(number)
        self.run = concurrent.futures.ThreadPoolExecutor(1) if number else None
        self.steps = (step for n in itertools.count() for step in episode(rng, 7, n))
        self.next = next(self.steps)
        #: Whether its last step was stored, with nothing since that would make a gap.
        self.linked = False

    def do(self, function, *args):
        return self.run.submit(function, *args).result() if self.run else function(*args)

    def advance(self, stored):
        self.next, self.linked = next(self.steps), stored


class GuardState(RuleBasedStateMachine):
    @initialize(warm_up=st.sampled_from([0, 9]))
    def start(self, warm_up):
        self.memory = specguard.guard(Memory, SPEC, insert="push")()
        self.actors = [Actor(number) for number in range(3)]
        self.stored, self.inserts, self.rejected = [], 0, 0
        self.insert(0, warm_up)

    def teardown(self):
        for actor in getattr(self, "actors", [None])[1:]:
            actor.run.shutdown()

    def note_stored(self, actor):
        self.stored.append(actor.next["obs"].tobytes())
        self.inserts += 1
        actor.advance(stored=True)

    def refused(self, actor, step):
        with pytest.raises(ValidationError) as caught:
            actor.do(self.memory.push, step)
        self.rejected += 1
        return {fault.rule or fault.code for fault in caught.value.report.violations}

    @rule(number=ACTORS, count=st.integers(1, 5))
    def insert(self, number, count):
        actor = self.actors[number]
        for _ in range(count):
            actor.do(self.memory.push, actor.next)
            self.note_stored(actor)

    @rule(number=ACTORS, tries=st.integers(1, 4), give_up=st.booleans())
    def the_buffer_refuses(self, number, tries, give_up):
        actor, self.memory.full = self.actors[number], True
        for _ in range(tries):
            with pytest.raises(queue.Full):
                actor.do(self.memory.push, actor.next)
        self.memory.full = False
        if give_up:
            actor.advance(stored=False)
        self.insert(number, 1)

    @rule(number=ACTORS, mend=st.booleans())
    def a_step_is_rejected(self, number, mend):
        actor = self.actors[number]
        obs, actor.next["obs"][0] = actor.next["obs"].copy(), np.nan
        assert self.refused(actor, actor.next) == {"non_finite"}
        if mend:
            actor.next["obs"][:] = obs
        else:
            actor.advance(stored=False)
        self.insert(number, 1)

    @rule(number=ACTORS, junk_first=st.booleans())
    def a_step_out_of_order_is_refused_each_time(self, number, junk_first):
        actor = self.actors[number]
        if not actor.linked or actor.next["step_type"] != 1:
            return
        if junk_first:
            assert self.refused(actor, {**actor.next, "obs": np.zeros(5, "f")}) == {"shape"}
        for _ in range(2):
            assert self.refused(actor, {**actor.next, "step_type": np.int64(0)}) == {"step_order"}

    @rule(number=ACTORS, line=st.integers(0, 120) | st.integers(0, 1500))
    def an_insert_is_interrupted(self, number, line):
        actor = self.actors[number]

        def push():
            with contextlib.suppress(KeyboardInterrupt), at_line(line, interrupt):
                self.memory.push(actor.next)

        actor.do(push)
        if len(self.memory.steps) > len(self.stored):
            self.note_stored(actor)
            # Between the store and the count, there is no telling the guard that the step went in.
            assert self.inserts - specguard.stats(self.memory).inserts in (0, 1)
            self.inserts = specguard.stats(self.memory).inserts
        self.insert(number, 1)
        assert self.refused(actor, {**actor.next, "reward": np.float32("nan")}) == {"non_finite"}

    @rule(line=st.integers(0, 120) | st.integers(0, 1500))
    def a_signal_handler_saves_the_buffer(self, line):
        saved = []
        previous = signal.signal(signal.SIGUSR1, lambda *_: saved.append(pickle.dumps(self.memory)))
        try:
            with at_line(line, lambda: signal.raise_signal(signal.SIGUSR1)):
                self.insert(0, 1)
        finally:
            signal.signal(signal.SIGUSR1, previous)
        for copy in map(pickle.loads, saved):
            assert len(self.stored) - len(copy.steps) in (0, 1)
            with pytest.raises(ValidationError, match="non_finite"):
                copy.push({**self.actors[0].next, "reward": np.float32("nan")})

    @rule(number=ACTORS)
    def clear_and_reset_the_envs(self, number):
        self.actors[number].do(self.memory.clear)
        self.stored.clear()
        self.reset_envs()

    @rule()
    def resume_from_a_pickle(self):
        self.memory = pickle.loads(pickle.dumps(self.memory))
        self.reset_envs()

    def reset_envs(self):
        for actor in self.actors:
            actor.advance(stored=False)
            while actor.next["step_type"] != 0:
                actor.advance(stored=False)

    @invariant()
    def holds_and_counts_exactly_the_stored_steps(self):
        assert [step["obs"].tobytes() for step in self.memory.steps] == self.stored
        counted = specguard.stats(self.memory)
        assert (counted.inserts, counted.rejected, counted.warned) == (self.inserts, self.rejected, 0)


TestGuardState = GuardState.TestCase
TestGuardState.settings = settings(share(1), stateful_step_count=30)
