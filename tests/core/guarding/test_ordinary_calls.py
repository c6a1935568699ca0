"""The short way that an ordinary insert takes."""

import collections
import importlib

import numpy as np
import pytest

from specguard import Spec, SpecWarning, ValidationError, guard, stats
from specguard.checking import codegen
from tests.support.calls import ROLES, assert_ordinary_steps_take_a_handful, own_calls

FIELDS = {"obs": "float32[3]", "reward": "float32", "next_obs": "float32[3]", "done": "bool"}
Step = collections.namedtuple("Step", FIELDS)


class Experience:
    def __init__(self, *values):
        self.obs, self.reward, self.next_obs, self.done = values


class Memory(collections.deque):
    def starred(self, *args):
        self.append(Step(*args))

    def named(self, obs, next_obs, reward, done=False):
        self.append(Step(obs, reward, next_obs, done))

    def whole(self, step, priority=1.0):
        self.append(step)


WAYS = {
    "*args": lambda m, s: m.starred(*s),
    "by position": lambda m, s: m.named(s.obs, s.next_obs, s.reward, s.done),
    "by keyword, with a default": lambda m, s: m.named(s.obs, reward=s.reward, next_obs=s.next_obs),
    "a namedtuple": lambda m, s: m.whole(s),
    "a dict, by keyword": lambda m, s: m.whole(priority=2.0, step=s._asdict()),
    "a plain tuple": lambda m, s: m.whole(tuple(s)),
    "an object": lambda m, s: m.whole(Experience(*s)),
}


@pytest.mark.parametrize("roles", [None, ROLES], ids=["no roles", "roles"])
@pytest.mark.parametrize("way", WAYS)
def test_it_takes_a_handful_of_calls_and_a_fault_still_shows(way, roles):
    memory = guard(Memory, Spec(FIELDS, roles=roles), insert=["starred", "named", "whole"])()
    assert_ordinary_steps_take_a_handful(lambda obs, then: WAYS[way](memory, Step(obs, 0.5, then, False)))
    with pytest.raises(ValidationError, match="non_finite"):
        WAYS[way](memory, Step(np.zeros(3, "f"), np.nan, np.ones(3, "f"), False))
    assert len(memory) == stats(memory).inserts == 9


def test_a_call_in_another_shape_is_bound_anew():
    memory = guard(Memory, Spec(FIELDS), insert="named")()
    assert_ordinary_steps_take_a_handful(lambda obs, then: memory.named(obs, then, 0.5, False))
    with pytest.raises(ValidationError, match=r"done +expected bool"):
        memory.named(np.zeros(3, "f"), np.ones(3, "f"), done=0.5, reward=0.5)
    with pytest.raises(TypeError, match="named"):
        memory.named(np.zeros(3, "f"), np.ones(3, "f"), 0.5, False, reward=0.5)


def test_no_name_of_the_users_enters_generated_source(monkeypatch):
    sources = []

    def compile_and_keep(source, *rest):
        sources.append(source)
        return compile(source, *rest)

    for module in ("checking.codegen", "guarding.wrappers"):
        monkeypatch.setattr(
            importlib.import_module(f"specguard.{module}"), "compile", compile_and_keep, raising=False
        )

    codegen._compiled.cache_clear()  # an earlier test may have asked for the same code

    class Secret(list):
        def secret_push(self, secret_obs, secret_next, secret_done="secret"):
            self.append(secret_obs)

    fields = {"secret_obs": "float32[3]", "secret_next": "float32[3]", "secret_done": "bool"}
    roles = dict(zip(("observation", "next_observation", "done"), fields, strict=True))
    memory = guard(Secret, Spec(fields, roles=roles), insert="secret_push")()
    assert_ordinary_steps_take_a_handful(lambda obs, then: memory.secret_push(obs, then, False))
    assert len(sources) >= 3 and "secret" not in "".join(sources).lower()


def test_a_step_of_many_envs_may_hold_one_number_for_them_all():
    class Rollout(list):
        def add(self, obs, reward, next_obs, done, epsilon):
            self.append(reward)

    memory, walk = guard(Rollout(), insert="add"), np.random.default_rng(0).random((21, 4, 3))
    for t in range(20):
        memory.add(walk[t], walk[t, :, 0].copy(), walk[t + 1], np.zeros(4, bool), np.array(1 / (t + 1)))
    assert len(memory) == stats(memory).inserts == 20


def test_the_step_after_a_dropped_one_does_not_count_as_a_break():
    memory = guard(Memory, Spec(FIELDS, roles=ROLES), insert="named", on_violation="drop")()
    walk = np.random.default_rng(0).random((320, 3), "f")
    with pytest.warns(SpecWarning, match="non_finite"):
        for t in (*range(302), 310, 315, 316):  # two resets, where it takes three for a fault
            memory.named(walk[t], walk[t + 1], np.nan if t == 300 else 0.5)
    assert dict(stats(memory).by_code) == {"non_finite": 1}


def test_reviews_stay_frequent_after_an_early_change_in_the_number_of_envs():
    memory = guard(Memory, Spec(FIELDS), insert={"named": ("env",)})()
    walk = np.random.default_rng(0).random((200, 4, 3), "f")
    with pytest.warns(SpecWarning, match="never moved on"):
        for t in range(199):
            envs = 2 if t < 5 else 4
            obs, then = walk[t if t < 15 else 15, :envs].copy(), walk[t + 1, :envs].copy()
            memory.named(obs, then, then[:, 0].copy(), np.zeros(envs, bool))


def test_inserts_that_change_their_form_are_fused_again():
    memory = guard(Memory, Spec(FIELDS), insert="named")()
    walk = [row.copy() for row in np.random.default_rng(0).random((70, 3), "f")]
    for t in range(64):
        memory.named(walk[t], walk[t + 1], 0.5 if t < 10 else np.float32(0.5))
    calls = own_calls(lambda: memory.named(walk[64], walk[65], np.float32(0.5)))
    assert "accepts" in calls and "insert_ordinary" not in calls


class Converting(list):
    def push(self, obs, reward, done):
        self.append((obs, reward, done))

    def sample(self, change=lambda batch: batch):
        obs, reward, done = (np.array(column, np.float32) for column in zip(*self, strict=True))
        return change((obs, reward[:, None], 1 - done))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda batch: (batch[0], batch[1] * np.nan, batch[2]),
        lambda batch: (batch[0], batch[1], batch[2] * np.nan),
        lambda batch: (*batch, batch[2] * np.nan),
        lambda batch: (batch[0].astype("d") * np.nan, *batch[1:]),
    ],
    ids=["reshaped", "cast", "an extra", "another dtype"],
)
def test_samples_that_are_cast_and_reshaped_take_few_calls_and_nan_still_shows(spoil):
    memory = guard(Converting(), insert="push", sample="sample")
    for obs in np.random.default_rng(0).random((4, 3)):
        memory.push(obs, 0.5, False)
    for _ in range(8):
        memory.sample()
    assert len(own_calls(memory.sample)) <= 15
    with pytest.raises(ValidationError, match="non_finite"):
        memory.sample(spoil)
    assert (stats(memory).samples, stats(memory).rejected) == (9, 1)


def test_a_keyword_may_have_the_name_of_a_starred_value():
    class Annotated(list):
        def push(self, *args, **notes):
            self.append((Step(*args), notes))

    memory, walk = guard(Annotated(), insert="push"), np.random.default_rng(0).random((10, 3))
    for t in range(9):
        memory.push(walk[t], 0.5, walk[t + 1], False, reward=2.0)
    assert len(memory) == stats(memory).inserts == 9
