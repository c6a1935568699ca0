"""The ways in which people write insert and sample methods."""

import collections
from collections.abc import Iterator

import numpy as np
import pytest

from specguard import Spec, ValidationError, guard, stats

SPEC = Spec({"obs": "float32[3]", "action": "int64", "reward": "float32"})
Step = collections.namedtuple("Step", "obs action reward")


def step(reward=0.5):
    return Step(np.zeros(3, "f"), np.int64(1), np.float32(reward))


class Experience:
    def __init__(self, obs, action, reward):
        self.obs, self.action, self.reward, self.visits = obs, action, reward, []


class Memory:
    def named(self, reward, obs, action=0):
        return reward

    def starred(self, *args):
        return args[2]

    def keywords(self, **step):
        return step["reward"]

    def whole(self, transition, priority=1.0):
        return transition["reward"] if isinstance(transition, dict) else transition[2]

    def weighed(self, error, transition):
        return self.whole(transition)

    def attributes(self, transition):
        return transition.reward

    def paired(self, entry):
        return entry[1][2]

    def extend(self, steps, priorities=None):
        return steps.reward[-1] if isinstance(steps, Step) else [self.whole(each) for each in steps][-1]

    def episode(self, obs, action, reward):
        return reward[-1]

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
    "an error, then a tuple": lambda m, s: m.weighed(0.3, tuple(s)),
    "an error, then a dict": lambda m, s: m.weighed(0.3, s._asdict()),
    "an object with attributes": lambda m, s: m.attributes(Experience(*s)),
    "a (priority, step) pair": lambda m, s: m.paired((0.3, s)),
    "a list of steps": lambda m, s: m.extend([step(), s]),
    "a deque of steps, by keyword": lambda m, s: m.extend(steps=collections.deque([step(), s])),
    "an iterator of steps, and priorities": lambda m, s: m.extend(iter([tuple(s)] * 3), [1, 2, 3]),
    "a list for each field": lambda m, s: m.episode(*map(list, zip(step(), s, strict=True))),
    "a batch": lambda m, s: m.extend(Step(*(np.asarray(x)[None] for x in s))),
}
METHODS = {
    "named": (),
    "starred": (),
    "keywords": (),
    "whole": (),
    "extend": ("batch",),
    "episode": ("time",),
}
METHODS |= dict.fromkeys(("weighed", "attributes", "paired"), ())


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


def object_array(steps):
    cells = np.empty(len(steps), object)
    for at, each in enumerate(steps):
        cells[at] = tuple(each)
    return cells


SAMPLES = {
    "a tuple of plain tuples": lambda steps: tuple(map(tuple, steps)),
    "a deque of steps": collections.deque,
    "an object array of steps": object_array,
    "a list of objects": lambda steps: [Experience(*each) for each in steps],
    "a list of (index, step) pairs": lambda steps: list(enumerate(map(tuple, steps))),
    "indices, then steps": lambda steps: (np.arange(len(steps)), list(map(tuple, steps))),
    "indices and weights, then a batch": lambda steps: ([0, 1], np.ones(2), batch(steps)),
    "a list of columns": lambda steps: list(zip(*steps, strict=True)),
    "columns, some of them stacked": lambda steps: (batch(steps).obs, *list(zip(*steps, strict=True))[1:]),
    "a generator of columns": lambda steps: (np.array(column) for column in zip(*steps, strict=True)),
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


@pytest.mark.parametrize(
    "form", [form for form in SAMPLES if "some of them" not in form and "generator of b" not in form]
)
def test_an_adapted_sample_keeps_its_form(form):
    drifted = [step()._replace(reward=np.float64(0.5))] * 2
    given = SAMPLES[form](drifted)
    result = guard(Memory, SPEC, sample="sample", adapt=True)().sample(given)
    assert type(result) is type(given) or form == "a zip"
    guard(Memory, SPEC, sample="sample")().sample(tuple(result) if isinstance(result, Iterator) else result)
    assert drifted[0].reward.dtype == np.float64


def test_a_generator_of_batches_is_read_no_further_than_its_caller_reads_it():
    made = []
    batches = (made.append(at) or batch([step()]) for at in range(3))
    next(guard(Memory, SPEC, sample="sample")().sample(batches))
    assert made == [0]


class Ring:
    def __init__(self):
        self.rows = np.zeros((8, 2))

    def push(self, value):
        self.rows[0] = value


def test_a_learned_spec_passes_over_infos_and_over_parameters_that_the_first_call_left_out():
    class Vector(Ring):
        def push(self, value, infos, mask=None, weight=1):
            super().push(value)

    ring = guard(Vector, insert="push")()
    ring.push(1.0, [{}, {}])
    ring.push(1.0, [{"episode": {"r": 3.0}}, {}], np.ones(2, bool), weight=np.ones(2))
    assert (stats(ring).inserts, stats(ring).warned) == (2, 0)


def test_a_message_says_how_arguments_bind_and_what_to_do_about_a_converting_sample():
    memory = guard(Memory, SPEC, insert="keywords", sample="sample")()
    with pytest.raises(ValidationError, match="name the fields as the parameters"):
        memory.keywords(s=np.zeros(3, "f"), a=1, r=0.5)
    with pytest.raises(ValidationError, match="leave sample= out"):
        memory.sample(batch([step()])._replace(action=np.ones(1, "f")))


def test_split_gives_each_row_its_own_info_and_does_not_repeat_priorities():
    class Rows(list):
        def named(self, obs, action, reward, infos):
            self.append(infos)

        def whole(self, transition, priority):
            self.append(priority)

    rows = guard(Rows, Spec(SPEC.fields, extra="allow"), insert=["named", "whole"], adapt=True)()
    rows.named(*batch([step()] * 2), [{}, {"lives": 2}])
    rows.whole(batch([step()] * 2), 0.5)
    with pytest.raises(ValidationError, match="batch_axis"):
        rows.whole(batch([step()] * 2), np.array([0.1, 0.9]))
    assert rows == [{}, {"lives": 2}, 0.5, 0.5]


class Kept(list):
    def keywords(self, **step):
        self.append(step)

    def starred(self, *values):
        self.append(dict(zip(("obs", "junk"), values, strict=False)))

    def optional(self, obs, junk=None):
        self.append({"obs": obs} if junk is None else {"obs": obs, "junk": junk})

    def required(self, obs, junk):
        self.append({"obs": obs, "junk": junk})

    def defaulted(self, obs=0.5):
        self.append({"obs": obs})


def test_what_an_adapter_has_mended_reaches_the_method_mended():
    spec = Spec({"obs": "float32[1]"})
    names = ["keywords", "starred", "optional", "required", "defaulted"]
    kept = guard(Kept, spec, insert=names, adapt=["drop_extra", "axes"])()
    kept.keywords(obs=1.0, junk=np.nan)
    kept.starred(1.0, np.nan)
    kept.optional(1.0, np.nan)
    kept.optional(1.0, junk=np.nan)
    kept.defaulted()
    with pytest.raises(ValidationError, match="unexpected_field"):
        kept.required(1.0, np.nan)
    assert [(list(row), row["obs"].shape) for row in kept] == [(["obs"], (1,))] * 5


def test_a_sample_may_bring_extra_keys_inside_a_group():
    memory = guard(Memory, Spec({"next": {"fields": {"reward": "float32"}}}), sample="sample")()
    memory.sample({"next": {"reward": np.zeros(2, "f"), "steps": np.ones(2, int)}})
    assert stats(memory).samples == 1
