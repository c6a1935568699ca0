import numpy as np
import pytest
import tensorflow as tf

from specguard import ValidationError, checked


@checked(x="float32[n, 2]", returns="float32[n]")
def total(x, keepdims=False, skip=0):
    if tf.reduce_sum(x) < 0:  # needs autograph
        x = -x
    return tf.reduce_sum(x, 1, keepdims=keepdims)[skip:]


@pytest.mark.parametrize("xla", [False, True])
def test_a_wrong_shape_is_raised_while_tracing(xla):
    function = tf.function(total, jit_compile=xla)
    assert function(-tf.ones((3, 2))).numpy().tolist() == [2, 2, 2]
    with pytest.raises(ValidationError, match="broadcast"):
        function(tf.ones((3, 2)), keepdims=True)


def test_values_and_unknown_sizes_are_checked_each_time_that_the_graph_runs():
    signature = [tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int32)]
    function = tf.function(lambda x, skip: total(x, skip=skip), input_signature=signature)
    assert function(tf.ones((3, 2)), 0).shape == (3,)
    with pytest.raises(tf.errors.OpError, match="n = 3"):
        function(tf.ones((3, 2)), 1)
    with pytest.raises(tf.errors.OpError, match="arguments of total"):
        function(tf.fill((3, 2), np.nan), 0)


def test_a_bad_argument_keeps_the_body_from_running_and_a_variable_stays_one():
    @tf.function
    @checked(into=tf.TensorSpec([]), x="float32")
    def add(into, x):
        into.assign_add(x)

    variable = tf.Variable(0.0)
    add(variable, tf.constant(1.0))
    with pytest.raises(tf.errors.OpError, match="non_finite"):
        add(variable, tf.constant(np.nan))
    assert variable.numpy() == 1


def test_gradients_flow_through_the_graph():
    x = tf.ones((3, 2))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.function(total)(x)
    assert (tape.gradient(y, x).numpy() == 1).all()
