import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from specguard import strategies
from specguard.spec.field import walk
from tests.support.exports import INEXPRESSIBLE, assert_exported_or_refused, assert_survives
from tests.support.generated import share

LEADING = st.sampled_from([(), (2,), (1, 3)])
TORCHRL_DTYPES = ["float", "bool", "uint8", "int8", "int16", "int32", "int64"]
GYMNASIUM_DTYPES = ["float32", "float64", "float16", "bool", "int"]


@share(0.3)
@given(strategies.specs(dtypes=TORCHRL_DTYPES, without=[*INEXPRESSIBLE, "unions", "tuples"]), LEADING)
def test_a_spec_survives_torchrl(spec, leading):
    assume(not any("dtype" in path for path, _ in walk(spec.root)))  # a name that TorchRL keeps for itself
    assert_survives(spec, "torchrl", leading)


@share(0.3)
@given(strategies.specs(dtypes=GYMNASIUM_DTYPES, without=[*INEXPRESSIBLE, "unions", "open_axes"]), LEADING)
def test_a_spec_survives_gymnasium(spec, leading):
    assert_survives(spec, "gymnasium", leading)


@pytest.mark.parametrize("to", ["torchrl", "gymnasium"])
@share(0.2)
@given(strategies.specs())
def test_any_spec_is_exported_or_refused_with_a_reason(to, spec):
    assert_exported_or_refused(spec, to)
