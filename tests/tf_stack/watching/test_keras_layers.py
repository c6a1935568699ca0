import numpy as np
import pytest
import tensorflow as tf
from tensorflow import keras
from tf_agents.networks import q_network
from tf_agents.specs import BoundedTensorSpec

from specguard import ValidationError, watch

GOOD, BAD = np.ones((2, 3), np.float32), np.array([[1, 1, 1], [1, -1, 1]], np.float32)


@pytest.fixture
def model():
    inner = keras.Sequential([keras.layers.Lambda(lambda x: x**0.5, name="root")], name="body")
    model = keras.Sequential([keras.Input((3,)), inner, keras.layers.Dense(1, name="head")])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("way", ["call", "function", "predict", "fit"])
def test_the_first_layer_is_named_even_if_the_model_was_traced_before(model, way):
    run = {
        "call": model,
        "function": tf.function(lambda x: model(x)),
        "predict": lambda x: model.predict(x, verbose=0),
        "fit": lambda x: model.fit(x, x[:, :1], shuffle=False, verbose=0),
    }[way]
    run(GOOD)
    traced = (model.predict_function, model.train_function)
    with pytest.raises(ValidationError, match=r"layer 'body\.root' \(Lambda\)") as error, watch(model):
        run(GOOD)
        run(BAD)
    fault = error.value.report.violations[0]
    assert (fault.code, fault.path, fault.index) == ("non_finite", ("body", "root"), (1, 1))
    assert (model.predict_function, model.train_function) == traced
    assert not model.run_eagerly and not tf.config.functions_run_eagerly()
    run(BAD)


def test_a_broken_weight_is_named(model):
    model.get_layer("head").bias.assign([np.nan])
    with (
        pytest.raises(ValidationError, match=r"(?s)'head'.*inputs were finite.*bias:0 held NaN"),
        watch(model),
    ):
        model(GOOD)


def test_attention_and_dropout_give_the_same_values_and_leave_no_hook():
    x = keras.Input((4, 8))
    y = keras.layers.MultiHeadAttention(2, 4, dropout=0.5)(x, x, use_causal_mask=True)
    network, before = keras.Model(x, [y, tf.argmax(y, -1)]), keras.layers.Layer.__call__
    data = np.random.default_rng(0).random((2, 4, 8), np.float32)

    def outcome():
        tf.random.set_seed(0)
        return [*network(data, training=True), tf.random.uniform(())]

    plain = outcome()
    with watch(network):
        assert all(map(np.array_equal, plain, outcome()))
    assert keras.layers.Layer.__call__ is before


def test_a_tf_agents_network_is_watched():
    network = q_network.QNetwork(tf.TensorSpec((3,)), BoundedTensorSpec((), tf.int32, 0, 1))
    with pytest.raises(ValidationError, match=r"EncodingNetwork\.flatten.*of QNetwork"), watch(network):
        network(tf.constant(GOOD))
        network(tf.constant(GOOD * np.nan))
