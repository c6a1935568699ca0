import tensorflow as tf

from specguard import Field, check
from tests.support.frameworks import FrameworkChecks


class TestTensorFlow(FrameworkChecks):
    tensor = staticmethod(tf.constant)

    def bfloat16(self, values):
        return tf.cast(tf.constant(values), tf.bfloat16)


def test_variables_strings_and_ragged_tensors():
    assert check(tf.Variable([1.0]), Field(tf.float32, tf.TensorShape([None]))).ok
    assert check(tf.constant(["up"]), Field(tf.string, (1,), values=["up"])).ok
    assert not check(tf.ragged.constant([[1.0], [1.0, 2.0]]), Field("float32[2, 2]")).ok


def test_values_in_a_graph_are_reported_as_not_checked():
    reports = []
    tf.function(lambda x: reports.append(check(x, Field("float32[2]"))))(tf.zeros(2))
    assert reports[0].ok and "Not checked (values in a TensorFlow graph)" in str(reports[0])
