import reverb
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.specs import tensor_spec

import specguard
from specguard import strategies
from tests.support.exports import INEXPRESSIBLE, assert_exported_or_refused, assert_survives, essence
from tests.support.generated import share

EXPRESSIBLE = strategies.specs(without=[*INEXPRESSIBLE, "unions"])
ARRAY_SPEC_DTYPES = ["float16", "float32", "float64", "int", "string"]


@share(0.3)
@given(EXPRESSIBLE, st.sampled_from(["reverb", "tf_agents"]), st.sampled_from([(), ("time",), (2, None)]))
def test_a_spec_survives_tensorflow(spec, to, leading):
    assert_survives(spec, to, leading)


@share(0.2)
@given(strategies.specs(dtypes=ARRAY_SPEC_DTYPES, without=[*INEXPRESSIBLE, "unions", "open_axes"]))
def test_a_spec_survives_tf_agents_array_specs(spec):
    arrays = tensor_spec.to_array_spec(specguard.export(spec, "tf_agents"))
    assert essence(specguard.as_spec(arrays)) == essence(spec)


@share(0.2)
@given(EXPRESSIBLE)
def test_a_spec_survives_as_the_signature_of_a_table(spec):
    signature = specguard.export(spec, "reverb", leading=("time",))
    if tf.nest.flatten(signature):
        kept = reverb.Table.queue("steps", 1, signature=signature).info.signature
        assert essence(specguard.as_spec(kept, leading=("time",))) == essence(spec)


@share(0.2)
@given(strategies.specs())
def test_any_spec_is_exported_or_refused_with_a_reason(spec):
    assert_exported_or_refused(spec, "reverb")
