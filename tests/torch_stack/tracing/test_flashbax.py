"""Guarded flashbax buffers, called as programs call them."""

import functools
import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import cloudpickle
import flashbax as fbx
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from specguard import Field, Spec, SpecError, SpecWarning, ValidationError, guard, stats
from specguard.running.log_file import PASSED
from tests.support.jax_runs import assert_same_bits, finished, stops
from tests.support.sessions import guarding

pytestmark = pytest.mark.filterwarnings("ignore:`sample_sequence_length` greater")
EXAMPLE = {"obs": np.zeros(3, np.float32), "reward": np.float32(0)}
SEQUENCES = {"sample_batch_size": 4, "sample_sequence_length": 2, "period": 1, "min_length_time_axis": 2}
#: name: (how to make it, the leading axes of its add)
BUFFERS = {
    "flat": (lambda: fbx.make_flat_buffer(32, 1, 4), ()),
    "flat batches": (lambda: fbx.make_flat_buffer(32, 1, 4, add_batch_size=2), (2,)),
    "flat sequences": (lambda: fbx.make_flat_buffer(32, 1, 4, add_sequences=True), (5,)),
    "flat of both": (lambda: fbx.make_flat_buffer(32, 1, 4, True, 2), (2, 5)),
    "item": (lambda: fbx.make_item_buffer(32, 1, 4), ()),
    "item sequences": (lambda: fbx.make_item_buffer(32, 1, 4, add_sequences=True), (5,)),
    "item of both": (lambda: fbx.make_item_buffer(32, 1, 4, True, True), (2, 5)),
    "trajectory": (lambda: fbx.make_trajectory_buffer(2, max_length_time_axis=16, **SEQUENCES), (2, 5)),
    "prioritised flat": (lambda: fbx.make_prioritised_flat_buffer(32, 1, 4, add_batch_size=2), (2,)),
    "prioritised item": (lambda: fbx.make_prioritised_item_buffer(32, 1, 4, add_batches=True), (2,)),
    "prioritised trajectory": (
        lambda: fbx.make_prioritised_trajectory_buffer(2, max_length_time_axis=16, **SEQUENCES),
        (2, 5),
    ),
}


def steps(*leading, nan_at=None):
    obs = np.random.default_rng(0).normal(size=(*leading, 3)).astype(np.float32)
    if nan_at is not None:
        obs[nan_at] = np.nan
    return {"obs": obs, "reward": np.ones(leading, np.float32)}


def loop(buffer):
    def step(state, batch):
        return buffer.add(state, {**batch, "obs": jnp.tanh(batch["obs"]) * 3 + 1}), None

    def run(batches):
        state = jax.lax.scan(step, buffer.init(EXAMPLE), batches)[0]
        return state, buffer.sample(state, jax.random.key(0))

    return run


@pytest.mark.parametrize("name", BUFFERS)
@pytest.mark.default_xla
def test_a_jitted_loop_is_unchanged_on_clean_data_and_stops_at_a_nan(name):
    make, leading = BUFFERS[name]
    buffer = guard(make())
    program = jax.jit(loop(buffer))
    assert_same_bits(finished(program(steps(6, *leading))), jax.jit(loop(make()))(steps(6, *leading)))
    counted = stats(buffer)
    assert (counted.inserts, counted.samples, counted.unchecked) == (1, 1, 0)
    assert "counts once" in counted.notes[0]
    with stops(
        r"(?s)an insert into \w+ does not match the example.*obs +expected finite.*write position was"
    ):
        finished(program(steps(6, *leading, nan_at=1)))
    assert stats(buffer).by_code.keys() == {"non_finite"}
    with pytest.raises(ValidationError, match="shape"):  # flashbax would broadcast it
        program({**steps(6, *leading), "obs": np.ones((6, *leading, 1), np.float32)})


def test_a_nan_is_placed_by_seed_step_env_and_element():
    buffer = guard(BUFFERS["flat batches"][0]())
    with stops(r"(?s)at index \[1, 2\].*Traced at test_flashbax.py.*index \[3\] of vmap.*position was 4"):
        finished(jax.jit(jax.vmap(loop(buffer)))(steps(5, 6, 2, nan_at=(3, 4, 1, 2))))


def jitted(buffer):
    return buffer.replace(
        init=jax.jit(buffer.init), add=jax.jit(buffer.add, donate_argnums=0), sample=jax.jit(buffer.sample)
    )


@pytest.mark.parametrize(
    "build", [lambda b: jitted(guard(b)), lambda b: guard(jitted(b))], ids=["after", "before"]
)
def test_the_functions_may_be_jitted_after_or_before_the_guard(build):
    buffer = build(BUFFERS["flat batches"][0]())
    old = buffer.init(EXAMPLE)
    state = buffer.add(buffer.add(old, steps(2)), steps(2))
    assert finished(buffer.sample(state, jax.random.key(0))).experience.first["obs"].shape == (4, 3)
    assert old.experience["obs"].is_deleted()
    with stops("non_finite"):
        finished(buffer.add(state, steps(2, nan_at=0)))
    assert stats(buffer).rejected == 1


def test_a_second_guard_takes_the_place_of_the_first():
    for again in (lambda buffer: buffer, jitted):
        buffer = guard(again(guard(BUFFERS["item"][0]())), on_violation="warn")
        with pytest.warns(SpecWarning, match="written anyway"):
            assert finished(buffer.add(buffer.init(EXAMPLE), steps(nan_at=0))).current_index == 1


def test_functions_that_specguard_cannot_read_are_not_passed_in_silence(caplog):
    bare = BUFFERS["item"][0]()
    with pytest.raises(TypeError, match="replace its functions afterwards"):
        guard(bare.replace(add=lambda state, batch: bare.add(state, batch)))
    buffer = guard(bare.replace(init=jax.vmap(bare.init), add=jax.vmap(bare.add)))
    buffer.add(buffer.init(steps(2)), steps(2))
    assert stats(buffer).unchecked == 1
    assert "guard it first" in caplog.text


def test_warn_writes_and_counts_every_fault():
    buffer = guard(BUFFERS["item"][0](), on_violation="warn")
    with pytest.warns(SpecWarning, match="written anyway") as caught:
        state = finished(jax.jit(lambda b: loop(buffer)(b)[0])(steps(40, nan_at=slice(1, 4))))
    assert (len(caught), stats(buffer).warned, state.current_index) == (1, 3, 8)


def test_drop_skips_the_bad_steps_of_each_lane():
    buffer = guard(BUFFERS["item"][0](), on_violation="drop")
    with pytest.warns(SpecWarning, match="dropped"):
        state, _ = finished(jax.jit(jax.vmap(loop(buffer)))(steps(2, 6, nan_at=(1, slice(2, 4)))))
    assert (state.current_index.tolist(), stats(buffer).rejected) == ([6, 4], 2)
    assert jnp.isfinite(state.experience["obs"]).all()
    with pytest.warns(SpecWarning, match="dropped"):
        wrong = {**steps(), "obs": np.ones(1, np.float32)}
        assert jax.jit(buffer.add)(buffer.init(EXAMPLE), wrong).current_index == 0


def test_adapters_work_under_jit():
    spec = Spec({"obs": Field("float32[3]", min=-1, max=1), "reward": "float32"})
    buffer = guard(BUFFERS["item"][0](), spec, adapt=["cast", "axes", "clip"])
    add = jax.jit(buffer.add)
    state = finished(add(buffer.init(EXAMPLE), {"obs": jnp.array([[0.5], [2], [-3]]), "reward": jnp.int8(2)}))
    assert (state.experience["obs"][0, 0].tolist(), state.experience["reward"][0, 0]) == ([0.5, 1, -1], 2)
    with stops("non_finite"):
        finished(add(state, {"obs": jnp.array([[0.5], [jnp.inf], [-3]]), "reward": jnp.int8(2)}))


def test_samples_are_checked_unless_the_buffer_is_empty():
    spec = Spec({"obs": Field("float32[3]", min=1), "reward": "float32"})
    buffer, key = guard(BUFFERS["flat"][0](), spec), jax.random.key(0)
    empty, sample = buffer.init(EXAMPLE), jax.jit(buffer.sample)
    finished((buffer.sample(empty, key), sample(empty, key)))
    assert any("never written" in note for note in stats(buffer).notes)
    with stops(r"(?s)a sample from .*\[bounds\]"):
        finished(sample(empty.replace(current_index=jnp.array(5)), key))


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_bad_priority_is_refused(wrap):
    buffer = guard(BUFFERS["prioritised item"][0]())
    state, update = buffer.add(buffer.init(EXAMPLE), steps(2)), wrap(buffer.set_priorities)
    finished(update(state, jnp.arange(2), jnp.array([0.0, 2.0])))
    for bad, problem in ((-1.0, "a negative priority"), (np.nan, "a priority that is NaN")):
        with stops(rf"(?s)set_priorities\(\).*{problem}"):
            finished(update(state, jnp.arange(2), jnp.array([1.0, bad])))


def test_priorities_that_vmap_computes_for_an_empty_buffer_and_discards_are_no_fault():
    buffer = guard(BUFFERS["prioritised item"][0]())

    def learn(state, error):
        sample = buffer.sample(state, jax.random.key(0))
        return buffer.set_priorities(state, sample.indices, error / sample.probabilities)

    program = jax.jit(jax.vmap(lambda s, x: jax.lax.cond(buffer.can_sample(s), learn, lambda s, _: s, s, x)))
    empty = buffer.init(EXAMPLE)
    states = jax.tree.map(lambda *both: np.stack(both), empty, jax.jit(buffer.add)(empty, steps(2)))
    finished(program(states, np.ones(2)))
    with stops(r"(?s)a priority that is NaN.*index \[1\] of vmap"):
        finished(program(states, np.full(2, np.nan)))


@pytest.mark.default_xla
def test_a_queue_is_guarded_under_jit():
    queue = guard(fbx.make_trajectory_queue(16, 2, 5, 5))
    through = jax.jit(lambda batch: queue.sample(queue.add(queue.init(EXAMPLE), batch))[1].experience)
    assert_same_bits(finished(through(steps(2, 5))), steps(2, 5))
    with stops("non_finite"):
        finished(through(steps(2, 5, nan_at=1)))


@flax.struct.dataclass
class Step:
    obs: jax.Array
    logits: jax.Array
    key: jax.Array
    info: dict
    absent: None = None
    label: str = flax.struct.field(pytree_node=False, default="static")


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_with_no_spec_what_is_harmless_is_quiet(wrap):
    buffer = guard(BUFFERS["item"][0]())
    step = Step(jnp.ones(3), jnp.array([0, -jnp.inf]), jax.random.key(0), {"return": jnp.float32(jnp.nan)})
    add, state = wrap(buffer.add), buffer.init(step)
    finished(wrap(buffer.sample)(add(state, step), step.key))
    # The same buffer with another state: NumPy's 64 bits, a Python number, and a number for a [1].
    other = buffer.init({"obs": jnp.zeros(3), "action": jnp.int32(0), "reward": jnp.zeros(1)})
    finished(add(other, {"obs": np.ones(3), "action": np.int64(1), "reward": 1.0}))
    assert (stats(buffer).inserts, stats(buffer).unchecked) == (2, 0)
    for wrong in (step.replace(obs=step.obs / 0), step.replace(logits=step.logits * 0)):
        with stops("non_finite"):
            finished(add(state, wrong))


def test_a_spec_that_the_state_contradicts_is_refused():
    with pytest.raises(SpecError, match="contradicts the example given to init"):
        guard(BUFFERS["flat"][0](), Spec({"obs": "float32[4]", "reward": "float32"})).init(EXAMPLE)


def test_values_false_adds_nothing_to_the_program():
    make = BUFFERS["flat batches"][0]
    programs = (jax.make_jaxpr(loop(buffer))(steps(6, 2)) for buffer in (make(), guard(make(), values=False)))
    assert len(set(map(str, programs))) == 1


def walk(buffer, forgets=False, length=140):
    """Eight random walks in episodes of 20 steps."""

    def step(carry, key):
        state, obs, time = carry
        following = obs + 0.1 * jax.random.normal(key, obs.shape)
        done = jnp.full(8, time % 20 == 19)
        batch = {"obs": obs, "reward": following[:, 0], "next_obs": following, "done": done}
        fresh = jnp.where(done[:, None], jax.random.normal(jax.random.fold_in(key, 1), obs.shape), following)
        stale = jnp.where(done[:, None], fresh, obs)
        return (buffer.add(state, batch), stale if forgets else fresh, time + 1), None

    def run(key):
        state = buffer.init({"obs": jnp.zeros(3), "reward": 0.0, "next_obs": jnp.zeros(3), "done": False})
        return jax.lax.scan(step, (state, jax.random.normal(key, (8, 3)), 0), jax.random.split(key, length))[
            0
        ]

    return run


@pytest.mark.parametrize(
    "make",
    [
        lambda: fbx.make_flat_buffer(8 * 500, 1, 4, add_batch_size=8),
        lambda: fbx.make_flat_buffer(8 * 100, 1, 4, add_batch_size=8),
        lambda: fbx.make_item_buffer(8 * 500 + 3, 1, 4, add_batches=True),
    ],
    ids=["flat", "small", "item"],
)
def test_the_rules_across_steps_read_the_state_of_a_compiled_loop(make):
    buffer, keys = guard(make()), jax.random.split(jax.random.key(0), 2)
    finished(jax.jit(walk(buffer, length=5))(keys[0]))
    assert stats(buffer).coverage.idle["continuity"] == "too few steps so far"
    finished(jax.jit(walk(buffer))(keys[0]))
    assert "continuity" in stats(buffer).coverage.rules
    with pytest.warns(
        SpecWarning, match="(?s)steps in TrajectoryBuffer show the signs of a mistake.*next_obs"
    ) as caught:
        finished(jax.jit(jax.vmap(walk(buffer, forgets=True)))(keys))
    assert re.findall(r"(\w+ at \w+)\.py", str(caught[0].message)) == ["Traced at test_flashbax"]


@pytest.mark.parametrize("time_first", [True, False])
def test_rollouts_that_are_added_as_items_are_reviewed_if_time_comes_first(time_first):
    def refill(buffer, forgets):
        rows = jax.jit(walk(fbx.make_flat_buffer(8 * 160, 1, 4, add_batch_size=8), forgets, 160))
        by_env = rows(jax.random.key(0))[0].experience
        add, state = jax.jit(buffer.add), buffer.init(jax.tree.map(lambda x: x[0, 0], by_env))
        for start in range(0, 160, 10):
            part = jax.tree.map(lambda x, start=start: np.asarray(x)[:, start : start + 10], by_env)
            state = add(state, jax.tree.map(lambda x: x.swapaxes(0, int(time_first)), part))
        finished(state)

    buffer = guard(fbx.make_item_buffer(4000, 1, 4, add_sequences=True, add_batches=True))
    refill(buffer, forgets=False)
    assert ("continuity" in stats(buffer).coverage.rules) == time_first
    if time_first:
        with pytest.warns(SpecWarning, match="signs of a mistake"):
            refill(guard(buffer), forgets=True)


def test_gradients_flow_through_a_guard_and_no_tracer_leaks():
    def total(buffer, batches):
        return loop(buffer)(batches)[1].experience["obs"].sum()

    make, batches = BUFFERS["item"][0], steps(6)
    for action in ("raise", "drop"):
        buffer = guard(make(), on_violation=action)
        with jax.checking_leaks():
            jax.make_jaxpr(functools.partial(total, buffer))(batches)
        slopes = jax.jit(jax.grad(functools.partial(total, buffer)))(batches)
        np.testing.assert_allclose(slopes["obs"], jax.grad(total, 1)(make(), batches)["obs"], rtol=1e-5)


def test_the_record_of_a_compiled_insert_is_quarantined(tmp_path):
    buffer = guard(BUFFERS["item"][0](), quarantine=tmp_path)
    with stops("The record is saved in"):
        finished(jax.jit(loop(buffer))(steps(6, nan_at=2)))
    assert len(list(tmp_path.iterdir())) == 1


def test_eager_inserts_have_roles_too():
    roles = {"observation": "obs", "next_observation": "next", "done": "done"}
    spec = Spec({"obs": "float32", "next": "float32", "done": "bool"}, roles=roles)
    buffer = guard(jitted(fbx.make_flat_buffer(64, 1, 4)), spec)

    def add(state, obs):
        return buffer.add(state, {"obs": np.float32(obs), "next": np.float32(obs + 1), "done": np.False_})

    states = [buffer.init({"obs": 0.0, "next": 0.0, "done": False}) for _ in range(2)]
    for time in range(8):  # the steps of one state need not follow those of another
        states = [add(state, time + 100 * at) for at, state in enumerate(states)]
    with pytest.raises(ValidationError, match="trajectory"):
        for time in range(8):
            states[0] = add(states[0], 3 * time)


def test_a_guard_survives_cloudpickle_and_mixes_with_bare_buffers():
    make = BUFFERS["flat"][0]
    twin = pickle.loads(cloudpickle.dumps(guard(make(), Spec({"obs": "float32[3]", "reward": "float32"}))))
    state = twin.add(twin.add(twin.init(EXAMPLE), steps()), steps())
    with pytest.raises(ValidationError, match="insert 3 into"):
        twin.add(state, steps(nan_at=0))
    fbx.make_mixer([twin, make()], 4, [1, 1]).sample([state, state], jax.random.key(0))
    assert stats(twin).samples == 1


def test_a_session_guards_each_buffer_once_and_leaves_it_bare():
    with guarding() as rows:
        buffers = [jitted(make()) for make, _ in BUFFERS.values()]
        item, trajectory = BUFFERS["item"][0](), BUFFERS["trajectory"][0]()
        assert b"specguard" not in pickle.dumps(trajectory)
        finished(buffers[0].sample(buffers[0].init(EXAMPLE), jax.random.key(0)))
        with stops("non_finite"):
            finished(buffers[1].add(buffers[1].init(EXAMPLE), steps(2, nan_at=0)))
        with warnings.catch_warnings(record=True):
            warnings.simplefilter("always")
            own = guard(BUFFERS["item"][0](), on_violation="warn")
            own.add(own.init(EXAMPLE), steps(nan_at=0))
    assert sum(row.buffers for row in rows if not row.count("aside")) == len(BUFFERS) + 3
    assert sum(row.count("rejected insert") for row in rows) == 1
    assert [row.count("sample state") for row in rows if row.count("sample")] == [PASSED]
    assert item.add(item.init(EXAMPLE), steps(nan_at=0)).current_index == 1


def test_the_example_runs_bare_and_is_caught_by_a_guard_and_by_run():
    def run(*arguments):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=200)

    example = str(Path(__file__).parents[3] / "examples" / "jitted_flashbax.py")
    both = run(example)
    bare, guarded = both.stdout.split("== Guarded ==")
    assert (both.returncode, "no error" in bare) == (0, True), both.stderr
    assert "[non_finite]" in guarded and "write position was" in guarded
    watched = run("-m", "specguard", "run", example)
    assert watched.returncode != 0
    assert "TrajectoryBuffer (jitted_flashbax.py" in watched.stderr and "non_finite" in watched.stderr
