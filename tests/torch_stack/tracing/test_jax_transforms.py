"""`validate`, `checked` and `adapt` under JAX's transforms."""

import dataclasses
import logging
import os
import subprocess
import sys

import chex
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import specguard
from specguard import Field, Spec, ValidationError, adapt, check, checked, validate
from specguard.arrays import containers, jax_tracing
from tests.support.jax_runs import finished, stops
from tests.support.sessions import finding

SPEC = Spec({"obs": Field("float32[3]", min=-5, max=5)})
GOOD = np.ones((2, 3), np.float32)
BAD = np.array([[1, 1, 1], [1, np.nan, 1]], np.float32)


def loss(x):
    validate({"obs": x}, SPEC, leading=("batch",) * (x.ndim - 1))
    return jnp.sin(x).sum()


def scanned(f):
    return lambda x: jax.lax.scan(lambda total, _: (total + f(x * jnp.tanh(total)), None), 1.0, length=3)[0]


TRANSFORMS = {
    "jit": jax.jit,
    "vmap": jax.vmap,
    "grad": jax.grad,
    "scan": scanned,
    "jit of vmap": lambda f: jax.jit(jax.vmap(f)),
    "vmap of jit of vmap": lambda f: lambda x: jax.vmap(jax.jit(jax.vmap(f)))(jnp.stack([x, x])),
    "vmap of grad of scan": lambda f: jax.jit(jax.vmap(jax.grad(scanned(f)))),
    "grad of vmap of scan": lambda f: jax.jit(jax.grad(lambda x: jax.vmap(scanned(f))(x).sum())),
    "grad of checkpoint": lambda f: jax.jit(jax.grad(jax.checkpoint(scanned(f)))),
    "hessian": lambda f: jax.jit(jax.hessian(f)),
    "while": lambda f: (
        lambda x: jax.lax.while_loop(lambda n: n < 9, lambda n: n + 1 + abs(f(x + n / 9)), 0.0)
    ),
    "vmap of cond": lambda f: jax.jit(jax.vmap(lambda x: jax.lax.cond(x[0] > 0, f, jnp.sum, x))),
    "pmap": lambda f: lambda x: jax.pmap(f, devices=jax.devices()[:1])(x[None]),
}


@pytest.fixture
def host_calls(monkeypatch):
    """Each record that a program has shown the host."""
    calls, gate = [], jax_tracing.JaxTracing.gate

    def counting(self, record, judge, *rest):
        return gate(self, record, lambda *both: calls.append(both[0]) or judge(*both), *rest)

    monkeypatch.setattr(jax_tracing.JaxTracing, "gate", counting)
    return calls


@pytest.mark.parametrize("name", TRANSFORMS)
def test_clean_data_stays_on_the_device_and_a_nan_stops_the_program(name, host_calls, caplog):
    program = TRANSFORMS[name](lambda x: loss(x))
    # XLA may add in another order once a loop has a check in it.
    bare = TRANSFORMS[name](lambda x: jnp.sin(x).sum())
    np.testing.assert_allclose(finished(program(GOOD)), bare(GOOD), rtol=1e-5, atol=1e-6, strict=True)
    assert (host_calls, caplog.text) == ([], "")
    with stops(r"(?s)\[non_finite\].*obs +expected finite values +got nan.*Traced at test_jax_transforms.py"):
        finished(program(BAD))


def test_a_shape_is_refused_while_tracing_and_a_lane_is_named():
    with pytest.raises(ValidationError, match=r"expected float32\[3\]"):
        jax.eval_shape(loss, jnp.zeros(4))
    with stops(r"(?s)got nan at index \[1\].*At index \[0, 1\] of vmap"):
        finished(jax.jit(jax.vmap(jax.vmap(loss)))(BAD[None]))


def test_a_check_whose_data_is_not_used_or_not_mapped_still_runs():
    program = jax.jit(jax.vmap(lambda x, y: (loss(x), y)[1], (None, 0)))
    with stops("non_finite"):
        finished(program(BAD[1], jnp.zeros(4)))


def test_a_branch_that_is_not_taken_is_not_checked():
    assert finished(jax.jit(lambda take, x: jax.lax.cond(take, loss, lambda _: 0.0, x))(False, BAD)) == 0


LIMITS = [
    (Field("float32[2]", min=[0, -1], max=[1, 0]), [1, -1], [1, 0.5]),
    (Field("float32[2]", finite="allow_inf"), [-np.inf, 0], [np.nan, 0]),
    (Field("float32[2]", finite="allow_inf", max=0), [-np.inf, 0], [np.inf, 0]),
    (Field("float32[2]", finite=False, min=0), [np.nan, np.inf], [np.nan, -1]),
    (Field("float32[2]", max=0.1), [0.1, 0], [0.11, 0]),
    (Field("bfloat16[2]", max=0.1), [0.1, 0], [0.11, 0]),
    (Field("float16[2]"), [65504, 0], [np.inf, 0]),
    (Field("complex64[2]"), [1j, 0], [complex(0, np.nan), 0]),
    (Field("int32[2]", min=0, max=3), [0, 3], [0, 4]),
    (Field("uint8[2]", values=[1, 200]), [1, 200], [1, 2]),
    (Field("bool[2]", max=0), [False, False], [False, True]),
]


@pytest.mark.parametrize(("field", "good", "bad"), LIMITS, ids=[str(case[0]) for case in LIMITS])
def test_the_test_on_the_device_agrees_with_the_host(field, good, bad, host_calls):
    program = jax.jit(lambda x: (validate(x, field), x)[1])
    good, bad = (jnp.array(values, field.dtype[0]) for values in (good, bad))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        finished(program(good))
    assert not host_calls
    (fault,) = check(bad, field).violations
    with stops(fault.code):
        finished(program(bad))


def test_what_is_ignored_or_turned_off_does_not_call_the_host(host_calls):
    finished(jax.jit(lambda x: validate({"obs": x}, SPEC, ignore="non_finite:obs"))(BAD[1]))
    assert not jax.make_jaxpr(lambda x: validate({"obs": x}, SPEC, values=False))(BAD[1]).eqns
    assert not host_calls


def test_rules_with_written_roles_run(host_calls):
    flags = Spec({"done": "bool", "term": "bool"}, roles={"done": "done", "terminated": "term"})
    program = jax.jit(lambda done, term: (validate({"done": done, "term": term}, flags), done)[1])
    finished((program(True, True), program(True, False), program(False, False)))
    assert not host_calls
    with stops("flags that contradict"):
        finished(program(False, True))
    roles = {"observation": "obs", "next_observation": "next", "done": "done"}
    chain = Spec({"obs": "float32", "next": "float32", "done": "bool"}, roles=roles)

    @jax.jit
    def steps(obs, following):
        validate({"obs": obs, "next": following, "done": jnp.zeros(4, bool)}, chain, ("time",))
        return obs

    finished(steps(jnp.arange(4.0), jnp.arange(4.0) + 1))
    with stops("trajectory"):
        finished(steps(jnp.arange(4.0), jnp.arange(4.0) + 2))


def test_a_device_in_the_spec_is_not_held_against_the_copy_on_the_host():
    with stops("non_finite") as caught:
        finished(jax.jit(lambda x: (validate(x, Field("float32[3]", device="cuda")), x)[1])(BAD[1]))
    assert "wrong device" not in str(caught.value)


def test_checked_reads_arguments_and_result(caplog):
    log = checked(x="float32[n]", returns="float32[n]")(lambda x: jnp.log(x))
    program = jax.jit(jax.vmap(jax.grad(lambda x: log(x).sum())))
    with caplog.at_level(logging.WARNING, "specguard"):
        assert finished(program(GOOD)).tolist() == GOOD.tolist()
    assert not caplog.text
    with stops("the arguments of"):
        finished(program(BAD))
    with stops("the result of"):
        finished(program(-GOOD))


@pytest.mark.parametrize(
    ("field", "allow", "good", "result", "bad"),
    [
        (Field("uint8[2]"), None, [1.0, 255.0], [1, 255], [0.5, 2.0]),
        (Field("uint32[2]"), None, [1, 2], [1, 2], [-1, 2]),
        (Field("int32[2]"), None, [1.0, -2.0], [1, -2], [2.0**31, 0.0]),
        (Field("float16[2]"), None, [0.5, 2.0], [0.5, 2], [1e9, 0.0]),
        (Field("float32[2]", min=0, max=1), ["clip"], [-3.0, 3.0], [0, 1], [np.inf, 3.0]),
    ],
)
def test_adapt_converts_on_trust_and_refuses_what_a_run_would_lose(
    field, allow, good, result, bad, host_calls
):
    program = jax.jit(lambda x: adapt(x, field, allow=allow))
    adapted = finished(program(jnp.array(good)))
    assert (adapted.tolist(), adapted.dtype, host_calls) == (result, field.dtype[0], [])
    with stops("cannot be adapted"):
        finished(program(jnp.array(bad)))


@chex.dataclass(frozen=True)
class OfChex:
    obs: jax.Array


@flax.struct.dataclass
class OfFlax:
    obs: jax.Array


@jax.tree_util.register_pytree_node_class
class WithoutKeys:
    def __init__(self, obs, label="kept"):
        self.label, self.obs = label, obs

    def tree_flatten(self):
        return (self.obs,), self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


@jax.tree_util.register_pytree_with_keys_class
class WithKeys(WithoutKeys):
    def tree_flatten_with_keys(self):
        return ((jax.tree_util.GetAttrKey("obs"), self.obs),), self.label


@pytest.mark.parametrize("cls", [OfChex, OfFlax, WithoutKeys, WithKeys])
def test_any_registered_pytree_is_a_container(cls):
    assert specguard.infer(cls(obs=GOOD[0])).fields.keys() == {"obs"}
    assert [check(cls(obs=row), SPEC).ok for row in (*GOOD, *GOOD, BAD[1])] == [True] * 4 + [False]
    adapted = adapt(cls(obs=GOOD[0].astype(np.float16)), SPEC)
    assert (type(adapted), adapted.obs.dtype) == (cls, np.float32)
    with stops(r"obs +expected finite"):
        finished(jax.jit(lambda step: (validate(step, SPEC), step)[1])(cls(obs=BAD[1])))


def test_children_that_have_no_name_are_numbered():
    class Packed:
        def __init__(self, *parts):
            self.parts = parts

    jax.tree_util.register_pytree_node(Packed, lambda x: (x.parts, None), lambda _, parts: Packed(*parts))
    assert containers.keyed(Packed(1.0, 2.0)) == {"0": 1.0, "1": 2.0}


def test_a_guard_on_a_hand_written_class_checks_traced_calls():
    class Ring:
        def add(self, step):
            return step["obs"] * 2

    ring = specguard.guard(Ring, SPEC, insert="add")()
    program = jax.jit(lambda x: ring.add({"obs": x}))
    assert finished(program(GOOD[0])).tolist() == [2, 2, 2]
    with stops("an insert into Ring does not match"):
        finished(program(BAD[1]))


class Latest:
    __slots__ = ()

    def add(self, step):
        return dataclasses.replace(self, obs=step["obs"])


@flax.struct.dataclass
class LatestOfFlax(Latest):
    obs: jax.Array
    label: str = flax.struct.field(pytree_node=False, default="")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(slots=True)
class LatestInSlots(Latest):
    obs: jax.Array
    label: str = dataclasses.field(default="", metadata={"static": True})


@pytest.mark.parametrize("cls", [LatestOfFlax, LatestInSlots])
def test_a_guarded_buffer_that_is_a_pytree_stays_one(cls):
    buffer = specguard.guard(cls(obs=jnp.zeros(3), label="kept"), SPEC, insert="add")
    program = jax.jit(
        lambda first, rows: jax.lax.scan(lambda b, x: (b.add({"obs": x}), None), first, rows)[0]
    )
    last = finished(program(buffer, GOOD))
    assert (type(last), last.obs.tolist(), last.label) == (type(buffer), [1, 1, 1], "kept")
    with stops("an insert into Latest"):
        finished(program(last, BAD))


@pytest.mark.parametrize("wraps", [(lambda f: f, jax.jit), (jax.jit, lambda f: f)], ids=["eager", "traced"])
def test_a_run_says_that_a_found_buffer_was_not_checked_under_jit_whichever_insert_is_first(wraps):
    with finding() as rows:

        @flax.struct.dataclass
        class ReplayBuffer:
            obs: jax.Array

            def add(self, obs, reward):
                return self.replace(obs=self.obs.at[0].set(obs))

            def sample(self):
                return self.obs

        buffer = ReplayBuffer(jnp.zeros((64, 3)))
        for wrap in wraps:
            buffer = wrap(lambda old, obs: old.add(obs, 1.0))(buffer, GOOD[0])
    listed = [row for row in rows if not row.count("near miss")]
    assert sum(row.count("insert") for row in listed) == 1
    assert sum("under a JAX transform); pass --class" in row.refusal for row in listed) == 1


SEVERAL_DEVICES = """
import warnings, flashbax, jax, jax.numpy as jnp, specguard
warnings.simplefilter("always")
buffer = specguard.guard(flashbax.make_prioritised_item_buffer(8, 1, 1))
dropping = specguard.guard(flashbax.make_item_buffer(8, 1, 1), on_violation="drop")

def step(x):
    specguard.validate(x, specguard.Field("float32[n]"))
    state = buffer.set_priorities(buffer.add(buffer.init(x), x), jnp.zeros(1, int), x[:1])
    return jax.lax.psum(state.experience.sum() + dropping.add(dropping.init(x), x).current_index, "i")

good = jnp.ones((2, 3))
mesh = jax.sharding.Mesh(jax.devices(), "i")
split = jax.sharding.NamedSharding(mesh, jax.P("i"))
programs = (
    jax.pmap(step, "i"),
    jax.jit(jax.shard_map(lambda x: step(x[0]), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P(), check_vma=False)),
    lambda x: jax.jit(jax.vmap(step, axis_name="i"))(jax.device_put(x, split)),
)
typed = jax.shard_map(
    lambda x: dropping.add(dropping.init(jnp.zeros(3)), x[0]).experience,
    mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"),
)
assert jax.jit(typed)(good).sum() == 6
for program in programs:
    assert (program(good) == 8).all() and not jnp.isfinite(program(good.at[1, 0].set(jnp.nan))).any()
    jax.effects_barrier()
print(specguard.stats(buffer).warned, specguard.stats(dropping).rejected)
"""


def test_a_program_on_several_devices_warns_since_an_error_would_leave_the_others_waiting():
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    done = subprocess.run(
        [sys.executable, "-c", SEVERAL_DEVICES], capture_output=True, text=True, env=env, timeout=120
    )
    assert done.stdout == "6 3\n", done.stderr
    assert done.stderr.count("the data does not match the spec") == 3
    assert "runs on several devices" in done.stderr


def test_flags_for_each_agent_are_compared_too():
    flags = Spec({"done": "bool[2]", "term": "bool[2]"}, roles={"done": "done", "terminated": "term"})
    program = jax.jit(lambda done, term: (validate({"done": done, "term": term}, flags), done)[1])
    finished(program(jnp.array([True, False]), jnp.array([True, False])))
    with stops("flags that contradict"):
        finished(program(jnp.array([True, False]), jnp.array([True, True])))


def test_the_coverage_of_a_traced_check_says_which_values_were_not_read():
    reports = []
    jax.jit(lambda x: reports.append(check({"obs": x}, SPEC)))(GOOD[0])
    assert reports[0].coverage.unchecked == {"obs": "values under a JAX transform"}
