import collections

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict

import specguard
from specguard import strategies
from specguard.arrays import containers
from tests.support.drift import assert_adapting_keeps_values_and_settles
from tests.support.generated import (
    assert_only_fault,
    conforming,
    faulty,
    in_framework,
    share,
    verdict,
)
from tests.support.mutants import compare, mutants, trials, warm

#: JAX has no 64-bit dtypes by default.
JAX_DTYPES = ["float32", "float16", "bool", "uint8", "int8", "int32", "uint32"]


def to_torch(x):
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.astype(np.float32)).bfloat16()
    return torch.from_numpy(x.copy()) if x.dtype.kind in "biufc" and x.dtype.isnative else x


def to_jax(x):
    return jnp.asarray(x) if x.dtype.name in JAX_DTYPES else x


@share(0.25)
@given(conforming(framework="torch"))
def test_conforming_torch_records_pass(case):
    spec, leading, record = case
    assert specguard.check(record, spec, leading) == specguard.Report()


@share(0.25)
@given(faulty(framework="torch"))
def test_a_fault_planted_in_a_torch_record_is_the_one_fault_found(case):
    spec, leading, (record, code, path) = case
    assert_only_fault(specguard.check(record, spec, leading), code, path)


@share(0.25)
@given(faulty())
def test_numpy_torch_and_jax_get_the_same_verdict(case):
    spec, leading, (record, _, _) = case
    expected = verdict(specguard.check(record, spec, leading))
    for convert in (to_torch, to_jax):
        assert verdict(specguard.check(in_framework(record, convert), spec, leading)) == expected


@pytest.mark.parametrize("code", ["autograd", "device"])
@share(0.01)
@given(st.data())
def test_faults_that_only_tensors_can_have_are_planted(code, data):
    spec = specguard.Spec({"a": "float32[2]", "b": "int64", "c": "bool"})
    record, _, path = data.draw(strategies.faulty_records(spec, framework="torch", codes=code))
    assert_only_fault(specguard.check(record, spec), code, path)


def test_adapting_torch_tensors_keeps_the_values_or_raises():
    names = ["float32", "float64", "float16", "bfloat16", "bool", "uint8", "int32", "int64", "uint16"]
    assert_adapting_keeps_values_and_settles(names, to_torch, 0.3)


def test_adapting_jax_arrays_keeps_the_values_or_raises():
    assert_adapting_keeps_values_and_settles(JAX_DTYPES, jnp.asarray, 0.15)


def tensor_mutants(record):
    for path, x in containers.leaves(record):
        if isinstance(x, torch.Tensor):
            others = [x.to("meta"), x.numpy(), torch.nn.Parameter(x, requires_grad=False)]
            if x.is_floating_point():
                others += [x.clone().requires_grad_(), x.bfloat16(), x.to_sparse()]
            yield from (containers.replace(record, {path: other}) for other in others)


def as_tensordict(record):
    try:
        return TensorDict(record, [])
    except Exception:  # it refuses many mutants, in many ways
        return record


@pytest.mark.filterwarnings("ignore:A tuple of numbers")
def test_the_fast_path_never_accepts_tensors_that_the_engine_rejects():
    tally = collections.Counter()

    @share(0.1)
    @given(trials(), st.integers(0, 3))
    def run(trial, roll):
        engine, record, planted, _ = trial
        wrap = as_tensordict if roll == 3 and type(record) is dict else lambda tensors: tensors
        tensors = in_framework(record, to_torch)
        tally["trials"] += 1
        if warm(engine, wrap(tensors)):
            tally["warmed"] += 1
            changed = [
                in_framework(mutant, to_torch) for mutant in (planted, *mutants(engine.spec.root, record))
            ]
            compare(engine, map(wrap, [*changed, *tensor_mutants(tensors)]), tally)

    run()
    assert tally["warmed"] > tally["trials"] / 3, tally
    assert min(tally["accepted"], tally["handed over"]) > 5 * tally["warmed"], tally
