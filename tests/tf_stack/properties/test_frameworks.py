import tensorflow as tf
from hypothesis import given

import specguard
from tests.support.drift import assert_adapting_keeps_values_and_settles
from tests.support.generated import assert_only_fault, conforming, faulty, in_framework, share, verdict


@share(0.25)
@given(conforming(framework="tensorflow"))
def test_conforming_tensorflow_records_pass(case):
    spec, leading, record = case
    assert specguard.check(record, spec, leading) == specguard.Report()


@share(0.25)
@given(faulty(framework="tensorflow"))
def test_a_fault_planted_in_a_tensorflow_record_is_the_one_fault_found(case):
    spec, leading, (record, code, path) = case
    assert_only_fault(specguard.check(record, spec, leading), code, path)


@share(0.25)
@given(faulty())
def test_numpy_and_tensorflow_get_the_same_verdict(case):
    spec, leading, (record, _, _) = case
    tensors = in_framework(
        record, lambda x: tf.constant(x.astype(object), tf.string) if x.dtype.kind == "U" else tf.constant(x)
    )
    assert verdict(specguard.check(tensors, spec, leading)) == verdict(specguard.check(record, spec, leading))


def test_adapting_tensorflow_tensors_keeps_the_values_or_raises():
    names = ["float32", "float64", "float16", "bfloat16", "bool", "uint8", "int32", "int64", "uint64"]
    assert_adapting_keeps_values_and_settles(names, tf.constant, 0.3)
