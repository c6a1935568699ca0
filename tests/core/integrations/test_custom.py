"""The ways in which people write insert and sample methods."""

import collections

import numpy as np
import pytest

from specguard import Spec, ValidationError, guard, stats

SPEC = Spec({"obs": "float32[3]", "action": "int64", "reward": "float32"})
Step = collections.namedtuple("Step", "obs action reward")


def step(reward=0.5):
    return Step(np.zeros(3, "f"), np.int64(1), np.float32(reward))


class Memory:
    def named(self, reward, obs, action=0):
        return reward

    def starred(self, *args):
        return args[2]

    def keywords(self, **step):
        return step["reward"]

    def whole(self, transition, priority=1.0):
        return transition["reward"] if isinstance(transition, dict) else transition[2]

    def extend(self, steps):
        return [self.whole(each) for each in steps][-1] if isinstance(steps, list) else steps.reward[-1]

    def sample(self, result):
        return result


INSERTS = {
    "by name, in another order": lambda m, s: m.named(s.reward, s.obs, s.action),
    "by keyword, with a default": lambda m, s: m.named(obs=s.obs, reward=s.reward),
    "*args": lambda m, s: m.starred(*s),
    "**kwargs": lambda m, s: m.keywords(**s._asdict()),
    "a namedtuple": lambda m, s: m.whole(s),
    "a dict and a priority": lambda m, s: m.whole(s._asdict(), priority=2.0),
    "a plain tuple": lambda m, s: m.whole(tuple(s)),
    "a list of steps": lambda m, s: m.extend([step(), s]),
    "a batch": lambda m, s: m.extend(Step(*(np.asarray(x)[None] for x in s))),
}
METHODS = {"named": (), "starred": (), "keywords": (), "whole": (), "extend": ("batch",)}


@pytest.mark.parametrize("way", INSERTS)
def test_arguments_become_a_record_and_adapted_values_reach_the_method(way):
    strict, mending = (guard(Memory, SPEC, insert=METHODS, adapt=adapt)() for adapt in (False, True))
    drifted = step()._replace(reward=np.float64(0.5))
    assert INSERTS[way](strict, step()) == 0.5
    with pytest.raises(ValidationError) as caught:
        INSERTS[way](strict, drifted)
    assert [(fault.code, fault.path) for fault in caught.value.report.violations] == [("dtype", ("reward",))]
    assert INSERTS[way](mending, drifted).dtype == np.float32
    assert stats(strict).inserts == 1


def test_too_few_or_too_many_starred_arguments():
    memory = guard(Memory, SPEC, insert="starred")()
    with pytest.raises(ValidationError, match="missing_field"):
        memory.starred(*step()[:2])
    with pytest.raises(ValidationError, match="unexpected_field"):
        memory.starred(*step(), 1.0)


def test_a_call_that_the_method_does_not_take_raises_its_own_error():
    with pytest.raises(TypeError, match="named"):
        guard(Memory, SPEC, insert="named")().named()


def batch(steps):
    return Step(*map(np.stack, zip(*steps, strict=True)))


SAMPLES = {
    "a list of steps": list,
    "a list of plain tuples": lambda steps: list(map(tuple, steps)),
    "a batch": batch,
    "a dict with extras": lambda steps: {**batch(steps)._asdict(), "indices": [0, 1]},
    "a tuple of batches": lambda steps: tuple(batch(steps)),
    "a list of batches": lambda steps: list(batch(steps)),
    "batches and weights": lambda steps: (*batch(steps), np.ones(len(steps))),
    "a batch and its indices": lambda steps: (batch(steps), [0, 1]),
    "steps and their indices": lambda steps: (list(steps), np.arange(2), np.ones(2)),
    "a tuple of batches, and indices": lambda steps: (tuple(batch(steps)), np.arange(2)),
    "transposed steps": lambda steps: Step(*zip(*steps, strict=True)),
    "a zip": lambda steps: zip(*steps, strict=True),
    "a generator of batches": lambda steps: (batch(steps) for _ in range(1)),
}


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("form", SAMPLES)
def test_a_sample_may_take_many_forms(form, count):
    memory = guard(Memory, SPEC, sample="sample")()
    good = SAMPLES[form]([step()] * count)
    result = memory.sample(good)
    assert result is good or len(list(result)) > 0
    assert stats(memory).samples == 1
    with pytest.raises(ValidationError, match="sample 2 from Memory") as caught:
        list(memory.sample(SAMPLES[form]([step()] * (count - 1) + [step(np.nan)])))
    assert [(fault.code, fault.path) for fault in caught.value.report.violations] == [
        ("non_finite", ("reward",))
    ]


def test_no_sample_yet_is_no_fault():
    memory = guard(Memory, SPEC, sample="sample")()
    assert (memory.sample(None), memory.sample([])) == (None, [])
