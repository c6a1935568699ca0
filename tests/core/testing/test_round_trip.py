import collections
import copy
import functools
import random

import numpy as np
import pytest

import specguard
from examples import broken_ring_buffers as example
from examples.broken_ring_buffers import SPEC, KeepsReferences, NarrowStorage, OutOfStep, RingBuffer
from specguard import Field, Spec, testing

Step = collections.namedtuple("Step", "obs action reward")
assert_round_trip = functools.partial(testing.assert_round_trip, steps=20)


class Steps:
    def __init__(self):
        self.steps = collections.deque(maxlen=8)

    def __len__(self):
        return len(self.steps)

    def push(self, *values):
        self.steps.append(Step(*copy.deepcopy(values)))

    def sample(self, count):
        return random.sample(self.steps, count)


class Columns(Steps):
    def sample(self, count):
        return zip(*super().sample(count), strict=True)


class BatchWithWeights(Steps):
    def sample(self, count, beta=0.4):
        return Step(*map(np.stack, zip(*super().sample(count), strict=True))), np.ones(count)


class OwnBatchSize(Steps):
    def sample(self):
        return super().sample(6)


class OneAtATime(Steps):
    def sample(self):
        return self.steps[-1]


class Minibatches(RingBuffer):
    def sample(self, count):
        while True:
            yield super().sample(count)


class Dicts(list):
    def store(self, step, priority=1.0):
        list.append(self, copy.deepcopy(step))

    append = insert = None

    def sample(self, count):
        return {name: np.stack([step[name] for step in self[-count:]]) for name in self[0]}


class PythonScalars(Steps):
    def push(self, state, act, rew):
        super().push(state, act.item(), rew.item())


@pytest.mark.parametrize(
    "kind",
    [
        RingBuffer,
        Steps,
        Columns,
        BatchWithWeights,
        OwnBatchSize,
        OneAtATime,
        Minibatches,
        Dicts,
        PythonScalars,
    ],
)
def test_correct_buffers_pass_in_every_usual_form(kind):
    assert assert_round_trip(kind, SPEC) is None


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (NarrowStorage, r"after 1 insert,.*\[dtype\]\s+obs"),
        (KeepsReferences, r"\[aliasing\]\s+obs"),
        (OutOfStep, r"after (9|1\d) inserts.*another step \[trajectory\]\s+reward"),
    ],
)
def test_each_broken_buffer_is_caught_with_its_cause(kind, message, guarded):
    make = specguard.guard(kind, SPEC, insert="add", sample="sample") if guarded else kind
    with pytest.raises(AssertionError, match=f"(?s){message}"):
        assert_round_trip(make, SPEC)


def test_the_example_shows_one_pass_and_three_faults(capsys):
    example.main()
    shown = capsys.readouterr().out
    assert [shown.count(part) for part in ("came back as", "[dtype]", "[aliasing]", "[trajectory]")] == [
        1
    ] * 4


def test_the_long_run_wraps_a_larger_buffer():
    with pytest.raises(AssertionError, match="another step"):
        testing.assert_round_trip(lambda: OutOfStep(1000), SPEC)


def test_an_integer_stored_too_narrowly_is_caught_by_its_extremes():
    def make():
        buffer = RingBuffer()
        buffer.action = buffer.action.astype(np.int32)
        buffer.add = lambda obs, action, reward: RingBuffer.add(buffer, obs, action.astype(np.int32), reward)
        buffer.sample = lambda n: (lambda o, a, r: (o, a.astype(np.int64), r))(*RingBuffer.sample(buffer, n))
        return buffer

    assert_round_trip(make, SPEC)
    with pytest.raises(AssertionError, match=r"(?s)\[dtype\]\s+action"):
        assert_round_trip(make, Spec({**SPEC.fields, "action": Field("int64", min=0, max=2**31)}))


def test_sampling_rows_that_were_never_written_is_caught():
    class Unfilled(RingBuffer):
        def __len__(self):
            return self.capacity

    with pytest.raises(AssertionError, match="never written"):
        assert_round_trip(Unfilled, SPEC)


def test_a_sample_of_another_dtype_or_shape_is_reported_as_such():
    def sample(buffer, count):
        obs, action, reward = buffer.sample(count)
        return obs.astype(np.float64), action, reward[:, None]

    with pytest.raises(AssertionError, match=r"(?s)\[shape\]\s+reward.*\[dtype\]\s+obs"):
        assert_round_trip(RingBuffer, SPEC, sample=sample)


def test_keeping_references_can_be_allowed():
    assert assert_round_trip(KeepsReferences, SPEC, overwrite=False) is None


def test_methods_are_given_by_name_or_as_functions():
    class Odd(Steps):
        note, recall, push, sample = Steps.push, Steps.sample, None, None

    assert_round_trip(Odd, SPEC, insert="note", sample="recall")
    assert_round_trip(specguard.guard(Odd, SPEC, insert="note", sample="recall"), SPEC)
    assert_round_trip(Odd, SPEC, insert=lambda b, step: b.note(*step.values()), sample=lambda b: b.recall(1))
    with pytest.raises(TypeError, match=r"no method named push, add.*pass insert="):
        assert_round_trip(Odd, SPEC)


def test_steps_follow_the_trajectory_rules_that_a_guard_applies():
    fields = {"obs": "float32[2]", "next_obs": "float32[2]", "done": "bool"}
    spec = Spec(fields, roles={"observation": "obs", "next_observation": "next_obs", "done": "done"})
    assert assert_round_trip(specguard.guard(Dicts, spec, insert="store", sample="sample"), spec) is None


def test_a_guards_own_refusal_becomes_the_failure():
    stricter = Spec({**SPEC.fields, "reward": Field("float32", min=100)})
    with pytest.raises(AssertionError, match=r"(?s)insert 1.*\[bounds\]"):
        assert_round_trip(specguard.guard(RingBuffer, stricter, insert="add"), SPEC)


def test_a_buffer_that_never_gives_a_step_does_not_pass():
    with pytest.raises(AssertionError, match="never gave back a step"):
        assert_round_trip(Steps, SPEC, sample=lambda buffer: [])
    with pytest.raises(ValueError, match="larger than population"):
        assert_round_trip(Steps, SPEC, sample=lambda buffer: buffer.sample(9))


def test_a_buffer_in_place_of_a_factory_is_refused():
    with pytest.raises(TypeError, match="builds a new buffer"):
        assert_round_trip(RingBuffer(), SPEC)


def test_global_random_states_are_kept_and_do_not_sway_the_result():
    messages = set()
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        before = random.getstate(), np.random.get_state()
        assert_round_trip(Steps, SPEC)
        with pytest.raises(AssertionError) as failure:
            assert_round_trip(OutOfStep, SPEC)
        messages.add(str(failure.value))
        np.testing.assert_equal((random.getstate(), np.random.get_state()), before)
    assert len(messages) == 1


def test_an_insert_named_put_is_found():
    class Putting:
        __init__, __len__, put, sample = Steps.__init__, Steps.__len__, Steps.push, Steps.sample

    assert assert_round_trip(Putting, SPEC) is None
