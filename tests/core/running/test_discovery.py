"""Hand-written buffers that nobody names."""

import builtins
import collections
import copy
import dataclasses
import inspect
import io
import logging.handlers
import pickle
import sys
import textwrap
import warnings
import weakref

import numpy as np
import pytest

import specguard
from specguard.running import summary
from tests.support.memories import Memory, Sharded, Slotted, fill
from tests.support.sessions import counts, finding

OBS = np.zeros(3, np.float32)
STEP = "self, obs, action, reward"


def cell(text, **names):
    """Run text as a notebook runs a cell."""
    names |= {"__name__": "__main__", "np": np, "collections": collections, "dataclasses": dataclasses}
    exec(textwrap.dedent(text), names)
    return names


def define(name, insert, parameters=STEP, sample=None):
    lines = [f"class {name}:", f"    def {insert}({parameters}): return 'stored'"]
    lines += [f"    def {sample}(self): return [1.0]"] * bool(sample)
    return cell("\n".join(lines))[name]


def missed(rows, name):
    return next((row.refusal for row in rows if row.name == name and row.count("near miss")), None)


class Transitions:
    def add(self, obs, action, reward, next_obs, done, infos=None):
        pass


@pytest.mark.parametrize(
    ("name", "insert", "parameters", "sample"),
    [
        ("ReplayBuffer", "add", "self, x, y, z", "sample"),
        ("Replay_buffer", "push", "self, *args", None),
        ("ReplayMemory", "append", STEP, "sample_batch"),
        ("Memory", "put", "self, x, y, z", "sample"),
        ("PPOBuffer", "store", "self, obs, act, rew", "get"),
        ("PPOMemory", "store_memory", STEP, "generate_batches"),
        ("RolloutStorage", "insert", "self, x, y, z", "feed_forward_generator"),
        ("ExperiencePool", "save", STEP, None),
        ("Agent", "remember", "self, x, y, z", None),
        ("DQN", "storeTransition", "self, x, y, z", None),
        ("Ring", "add", "self, s, a, r", "sample"),
    ],
)
def test_a_buffer_is_found_by_its_names_and_only_warns(name, insert, parameters, sample):
    with finding() as rows:
        buffer = define(name, insert, parameters, sample)()
        assert getattr(buffer, insert)(OBS, 1, 0.5) == "stored"
        with pytest.warns(
            specguard.SpecWarning, match=f"(?s)insert 2 into {name}.*--ignore '?non_finite"
        ) as said:
            assert getattr(buffer, insert)(OBS, 1, np.nan) == "stored"
        assert not sample or getattr(buffer, sample)() == [1.0]
    assert counts(rows) == [(name, 2, int(bool(sample)))]
    assert said[0].filename == __file__


def test_under_strict_a_fault_raises_and_nothing_is_written():
    with finding(strict=True), pytest.raises(specguard.ValidationError, match="Nothing was written"):
        memory = fill(Memory())
        fill(memory, reward=np.nan)
    assert len(memory.steps) == 1


@pytest.mark.parametrize(
    ("name", "insert", "parameters", "sample", "arguments"),
    [
        ("LSTMMemory", "write", "self, hidden, cell", "read", (OBS, OBS)),
        ("Memory", "append", "self, hidden", None, (OBS,)),
        ("FrameBuffer", "push", "self, frame", None, (OBS,)),
        ("EpisodeLogger", "add", STEP, None, (OBS, 1, np.nan)),
        ("SumTree", "add", "self, priority, data", "sample", (np.nan, OBS)),
        ("Canvas", "put", "self, r, g, b, a", None, (1, 2, 3, np.nan)),
        ("ChatMemory", "remember", "self, text", "sample", ("hello",)),
        ("Assistant", "remember", "self, text, weight", None, ("hello", np.nan)),
        ("ReplayBuffer", "save", "self, path", None, (3,)),
    ],
)
def test_a_class_that_only_sounds_like_a_buffer_is_not_guarded(name, insert, parameters, sample, arguments):
    with finding() as rows:
        assert getattr(define(name, insert, parameters, sample)(), insert)(*arguments) == "stored"
    assert counts(rows) == []


def test_pythons_own_buffers_and_their_subclasses_are_not_touched():
    with finding() as rows:

        class ReplayBuffer(logging.handlers.MemoryHandler):
            def add(self, obs, action, reward):
                pass

        class RolloutBuffer(io.BytesIO):
            def add(self, obs, action, reward):
                pass

        assert not any(hasattr(cls.add, "__wrapped__") for cls in (ReplayBuffer, RolloutBuffer))
    assert not {"BufferedWriter", "MemoryHandler", "BufferingHandler"} & {row.name for row in rows}


@pytest.mark.parametrize("folder", ["site-packages", "target"])
def test_an_installed_package_needs_plainer_signs_and_has_no_near_misses(folder, tmp_path, monkeypatch):
    (tmp_path / folder / "agents-1.0.dist-info").mkdir(parents=True)
    (tmp_path / folder / "agents").mkdir()
    source = "class {}:\n    def add({}): pass\n    def sample(self): pass\n"
    classes = {"ReplayBuffer": "self, x, y, z", "PixelBuffer": "self, x, y, z", "Agent": STEP}
    (tmp_path / folder / "agents/__init__.py").write_text("".join(source.format(*c) for c in classes.items()))
    monkeypatch.syspath_prepend(tmp_path / folder)
    with finding() as rows:
        import agents

        for name in classes:
            getattr(agents, name)().add(OBS, 1, 0.5)
    del sys.modules["agents"]
    assert counts(rows) == [("ReplayBuffer", 1, 0)]
    assert missed(rows, "PixelBuffer") is None


def test_dataclasses_containers_subclasses_and_aliases_are_found():
    with finding() as rows:
        cell(
            """
            @dataclasses.dataclass(slots=False)
            class RolloutBuffer:
                steps: list = dataclasses.field(default_factory=list)
                def add(self, step): self.steps.append(step)
                push = add
            class Child(RolloutBuffer):
                def add(self, obs, reward): super().add((obs, reward))
            class ReplayMemory(collections.deque):
                def sample(self): return list(self)
            one = RolloutBuffer()
            one.add((1.0, 2.0)), one.push((1.0, 2.0))
            assert one == RolloutBuffer([(1.0, 2.0)] * 2)
            Child().add(1.0, reward=2.0)
            memory = ReplayMemory(maxlen=2)
            memory.append((1.0, 2.0))
            assert memory.sample() == [(1.0, 2.0)]
            """
        )
    assert counts(rows) == [("RolloutBuffer", 2, 0), ("Child", 1, 0), ("ReplayMemory", 1, 1)]


def test_an_agent_gives_way_to_its_buffer_and_a_part_to_its_whole():
    class Agent:
        def __init__(self):
            self.memory = Memory()

        def remember(self, obs, reward):
            self.memory.push(obs, reward)

    class NStepBuffer(Sharded):
        pass

    with finding() as rows:
        Agent().remember(OBS, 1.0)
        fill(NStepBuffer(), 2)
    assert counts(rows) == [("Memory", 1, 0), ("NStepBuffer", 2, 0)]


def test_a_guard_that_the_user_asks_for_goes_first():
    class Ring:
        def __init__(self):
            self.rewards = np.zeros(4, int)

        def add(self, obs, action, reward):
            self.rewards[0] = reward

    with finding("tests.support.memories.Sharded:push") as rows:
        fill(Sharded(Memory()))
        with pytest.raises(specguard.ValidationError, match="Nothing was written"):
            specguard.guard(Ring, insert="add")().add(OBS, 1, 0.5)
    assert counts(rows) == [("Sharded", 1, 0), ("Ring", 0, 0)]


def test_a_found_buffer_keeps_its_type_and_is_saved_copied_and_freed_as_usual():
    with finding() as rows:
        memory = fill(Memory(), 2)
        saved, reference = pickle.dumps(memory), weakref.ref(memory)
        assert type(memory) is Memory and vars(memory).keys() == {"capacity", "steps"}
        assert len(fill(copy.deepcopy(memory)).steps) == 3
        del memory
        assert reference() is None
    assert b"specguard" not in saved
    assert counts(rows) == [("Memory", 3, 0)]


def test_a_found_buffers_method_shows_its_own_parameters():
    with finding():
        buffer = define("ReplayBuffer", "add")()
        assert inspect.getfullargspec(buffer.add).args == STEP.split(", ")


def test_a_mistake_across_steps_is_found_in_a_whole_episode():
    reached = np.random.default_rng(0).random((30, 3)).cumsum(axis=0)
    with finding():
        buffer = define("ReplayBuffer", "add_episode", "self, obs, reward, next_obs")()
        with pytest.warns(specguard.SpecWarning, match="obs = next_obs"):
            buffer.add_episode(np.zeros((30, 3)), np.ones(30), reached)


@pytest.mark.parametrize("dress", [dict, lambda step: tuple(step.values())], ids=["dicts", "tuples"])
def test_a_spec_holds_for_each_of_a_list_of_steps(dress):
    step = {"obs": OBS, "action": 1, "reward": 0.5}
    with finding(spec=specguard.infer(step), strict=True):
        buffer = define("ReplayBuffer", "add_episode", "self, episode")()
        assert buffer.add_episode([dress(step)] * 7) == "stored"
        with pytest.raises(specguard.ValidationError, match=r"obs +expected"):
            buffer.add_episode([dress({**step, "obs": OBS[:2]})] * 5)


def test_everything_is_undone_afterwards():
    before = dict(vars(Memory)), builtins.__build_class__, inspect.signature(Memory.push)
    with finding():
        push = fill(Memory()).push
        assert inspect.signature(Memory.push) == before[2]
    assert (dict(vars(Memory)), builtins.__build_class__) == before[:2]
    assert push(OBS, np.nan) is None


def test_a_class_body_and_its_metaclass_see_the_frame_that_defines_them():
    class Curious(type):
        def __init__(cls, *_):
            cls.frame = sys._getframe(1)

    with finding() as rows:

        class ReplayBuffer(metaclass=Curious):
            outer = sys._getframe(1)

            def add(self, step):
                pass

        ReplayBuffer().add(1.0)
    assert ReplayBuffer.frame is ReplayBuffer.outer is sys._getframe()
    assert counts(rows) == [("ReplayBuffer", 1, 0)]


def test_a_class_is_found_again_when_its_cell_is_run_anew_with_another_base():
    source = "class ReplayBuffer({}):\n    def add(self, step): pass\nReplayBuffer().add(1.0)"
    with finding() as rows:
        kept = [cell(source.format(base)) for base in ("", "", "list", "collections.OrderedDict")]
    assert counts(rows) == [("ReplayBuffer", len(kept), 0)]


class Touchy:
    """Like a lazy proxy that cannot load its object."""

    @property
    def __class__(self):
        raise RuntimeError("not now")


@pytest.mark.parametrize("good_first", [0, 1, 9])
@pytest.mark.parametrize("strict", [False, True])
def test_when_the_guard_fails_each_call_is_still_made_once(good_first, strict):
    class ReplayBuffer(list):
        def add(self, step):
            self += [step]
            return len(self)

    with finding(strict=strict) as rows:
        buffer = ReplayBuffer()
        steps = [{"reward": 1.0}] * good_first + [Touchy(), {"reward": np.nan}]
        assert [buffer.add(step) for step in steps] == list(range(1, len(steps) + 1))
    assert "its guard failed (RuntimeError: not now)" in summary.buffers(rows)[-1].refusal


def test_a_failure_after_the_write_or_on_a_sample_changes_nothing():
    class ReplayBuffer:
        calls = 0

        def __init__(self):
            self.rewards = np.zeros((4, 2))

        def add(self, step):
            self.calls += 1
            self.extra = Touchy() if step["reward"] else None

        def sample(self):
            return batch

    batch = Touchy()
    with finding() as rows:
        first, second = ReplayBuffer(), ReplayBuffer()
        first.add({"reward": 2.0}), second.add({"reward": 0.0})
        assert second.sample() is batch and first.calls == 1
    assert sum(row.buffers for row in rows if "its guard failed" in row.refusal) == 2


def test_the_buffers_own_errors_pass_and_the_guard_goes_on():
    with finding() as rows:
        memory = fill(Memory())
        with pytest.raises(TypeError, match="missing 1 required"):
            memory.push(OBS)
        with pytest.raises(AttributeError, match="copy") as caught, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            memory.push(None, 1.0)
        fill(memory)
    assert caught.value.__context__ is None
    assert counts(rows) == [("Memory", 2, 0)]


def test_lazy_samples_stay_lazy_and_are_checked():
    class ReplayBuffer:
        def add(self, obs, reward):
            pass

        def sample(self):
            return map(np.array, [[OBS], [np.nan]])

        def get_batches(self):
            while True:
                yield {"obs": OBS[None], "reward": np.ones(1)}

    with finding() as rows:
        buffer = ReplayBuffer()
        buffer.add(OBS, 1.0)
        assert next(buffer.get_batches())["reward"] == 1
        with pytest.warns(specguard.SpecWarning, match="sample 2 from"):
            _, rewards = buffer.sample()
    assert np.isnan(rewards).all() and counts(rows) == [("ReplayBuffer", 1, 2)]


def test_the_priorities_of_a_found_buffer_are_checked():
    class ReplayBuffer:
        def add(self, obs, reward):
            pass

        def update_priorities(self, indices, priorities):
            return len(priorities)

    with finding():
        buffer = ReplayBuffer()
        buffer.add(OBS, 1.0)
        assert buffer.update_priorities([0], [0.5]) == 1
        with pytest.warns(specguard.SpecWarning, match="priorities"):
            assert buffer.update_priorities([0], priorities=[np.nan]) == 1


def test_each_insert_method_has_its_own_spec():
    class ReplayBuffer:
        def add(self, obs, reward):
            pass

        def add_episode(self, steps):
            for step in steps:
                self.add(**step)

    with finding() as rows:
        buffer = ReplayBuffer()
        for length in (2, 3):
            buffer.add_episode([{"obs": OBS, "reward": 1.0}] * length)
            buffer.add(OBS, 1.0)
    assert counts(rows) == [("ReplayBuffer", 4, 0)]


def batch(rows, start=0, stride=100, reward=()):
    obs = np.float32(start + np.arange(rows)[:, None] * stride + np.zeros(3))
    return obs, np.zeros(rows, int), np.ones((rows, *reward)), obs + 1, np.zeros(rows, bool)


def notes(rows):
    return [line for row in rows for line in row.remarks.splitlines() if "first axis" in line]


@pytest.mark.parametrize(
    ("steps", "meaning"),
    [
        ([batch(4, start) for start in range(9)], ["4 envs"]),
        ([(*batch(3, start, reward=(1,)), [{"lives": 1}] * 3) for start in range(9)], ["3 envs"]),
        ([batch(1, start) for start in range(9)], ["1 env"]),
        ([batch(5, 0, 1), batch(7, 5, 1)], ["steps in order"]),
        ([batch(4)] + [batch(rows) for rows in (2, 5, 2)], ["4 envs", "no order"]),
        ([batch(4, reward=(2,))], ["no known order"]),
        ([(OBS, OBS, 1.0, OBS + 1, False)], []),
        ([(OBS, OBS, OBS + 2, OBS + 1, False)], []),
    ],
)
def test_the_leading_axis_is_worked_out_from_the_data(steps, meaning, caplog):
    with finding() as rows:
        buffer = Transitions()
        for step in steps:
            buffer.add(*step)
    assert all(words in note for words, note in zip(meaning, notes(rows), strict=True))
    assert counts(rows) == [("Transitions", len(steps), 0)] and not caplog.text


@pytest.mark.parametrize("envs", [1, 3])
def test_arrays_with_an_env_axis_are_judged_by_what_they_keep(envs):
    class ReplayBuffer:
        def __init__(self):
            self.actions, self.rewards, self.at = np.zeros((9, envs, 1), int), np.zeros((9, envs), int), 0

        def add(self, action, reward):
            self.actions[self.at], self.rewards[self.at] = action.reshape(envs, 1), reward
            self.at += 1

    with finding() as rows:
        buffer = ReplayBuffer()
        for dtype in (np.int64, np.int64, np.int32):
            buffer.add(np.full(envs, 2, dtype), np.ones(envs))
        with pytest.warns(specguard.SpecWarning, match="0.5, stored as 0"):
            buffer.add(np.full(envs, 2), np.full(envs, 0.5))
    assert "action also comes as int32" in summary.buffers(rows)[0].remarks


def test_a_mistake_across_steps_is_found_in_a_step_of_each_env():
    with finding(), pytest.warns(specguard.SpecWarning, match="--ignore continuity"):
        buffer, random = Transitions(), np.random.default_rng(0)
        obs = random.random((4, 3))
        for _ in range(300):
            buffer.add(obs.copy(), np.zeros(4, int), np.ones(4), random.random((4, 3)), np.zeros(4, bool))


@pytest.mark.parametrize("envs", [(), (4,)])
def test_a_spec_holds_for_one_step_or_for_a_step_of_each_env(envs):
    spec = specguard.Spec({"obs": "float32[3]", "reward": {"dtype": "float64", "max": 1}})
    with finding(spec=spec), pytest.warns(specguard.SpecWarning) as said:
        memory = Memory()
        for reward in (1.0, 2.0):
            memory.push(np.zeros((*envs, 3), np.float32), np.full(envs, reward))
        memory.sample(2)
    assert ["[bounds]" in str(warning.message) for warning in said] == [True]


@pytest.mark.parametrize("written", [False, True])
def test_samples_are_traced_if_asked_or_the_summary_says_why_not(written):
    class ReplayBuffer(Memory):
        def sample(self, count):
            return [(OBS + 0.5, 7.0)] * count

    spec = specguard.Spec({"obs": "float32[3]", "reward": "float32"}) if written else None
    with finding(spec=spec, trace_samples=True) as rows, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fill(ReplayBuffer(), 3).sample(3)
    remarks = summary.buffers(rows)[0].remarks
    assert "sample_origin" in remarks
    assert ("sample_origin is idle: its samples are only searched for NaN" in remarks) == written


def test_what_cannot_be_guarded_is_listed():
    class SlottedMemory(Slotted):
        __slots__ = ()

    with finding() as rows:
        assert len(fill(SlottedMemory(), 2).steps) == 2
        for _ in range(103):
            fill(Memory())
    slotted, guarded, rest = summary.buffers(rows)
    assert "__slots__" in slotted.refusal and guarded.buffers == 100
    assert rest.refusal == "those after the first 100; pass --class tests.support.memories.Memory:push,sample"


@pytest.mark.parametrize(
    ("name", "insert", "sample", "option"),
    [
        ("Store", "add", "sample", "Store:add,sample"),
        ("Cellar_Memory", "push", None, "Cellar_Memory:push"),
        ("MyReplay", "ingest", "sample", "MyReplay:ingest,sample"),
    ],
)
def test_a_near_miss_is_listed_with_the_option_that_guards_it(name, insert, sample, option):
    with finding() as rows:
        getattr(define(name, insert, "self, x", sample)(), insert)(np.nan)
    assert missed(rows, name).endswith(f"; pass --class {option}")
    with finding(option), pytest.raises(specguard.ValidationError):
        getattr(define(name, insert, "self, x", sample)(), insert)(np.nan)


def test_a_named_dataclass_in_a_cell_keeps_its_constructor():
    source = "@dataclasses.dataclass\nclass Store:\n    size: int\n    def add(self, x): pass"
    with finding("Store:add") as rows:
        cls = cell(source)["Store"]
        for size in (1, 2):
            with pytest.raises(specguard.ValidationError):
                cls(size).add(np.nan)
    assert sum(row.count("rejected insert") for row in rows) == 2


def test_a_class_is_found_although_an_older_one_has_its_name():
    def older():
        class TwiceNamedBuffer:
            def add(self, obs, reward): ...

            def sample(self): ...

        return TwiceNamedBuffer

    with finding():  # its imports come first, so that the older class is the latest one

        class Memory(list):
            def add(self, obs, reward): ...

        Memory().add(np.ones(3), 1.0)
    kept = older()
    with finding() as rows:

        class TwiceNamedBuffer(list):
            def add(self, obs, reward): ...

            def sample(self): ...

        TwiceNamedBuffer().add(np.ones(3), 1.0)
    assert kept.__name__ in [row.name for row in rows if row.count("insert")]
