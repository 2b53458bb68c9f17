"""Layers whose state or randomness the loop must carry."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import Dense, Watched, classifier, config, curves, regression, split, stack

from nasrun import ConfigError, evaluate
from nasrun.search_spaces import ConvSpace, operation


@pytest.mark.parametrize(("replicas", "synchronized"), [(1, True), (2, True), (2, False)])
def test_batch_normalisation_finds_the_variance_of_large_inputs(replicas, synchronized):
    x = (1e4 + np.random.default_rng(0).normal(size=(40, 2))).astype("float32")
    layer = operation(keras.layers.BatchNormalization)(momentum=0, synchronized=synchronized)
    settings = {"replicas": replicas, "batch_size": 32}
    data = split(x, x[:, :1] - 1e4, 32)
    watched = Watched(config(data, space=stack(layer, Dense(1)), hyperparameters=settings))
    np.testing.assert_allclose(watched.final[3], x[:32].astype(float).var(axis=0), rtol=1e-3)


@pytest.mark.parametrize(
    "noise",
    [
        operation(keras.layers.Dropout)(0.5),
        keras.layers.Lambda(lambda x: x + keras.random.normal(tf.shape(x)), (32,)),
        keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x)), (32,)),
    ],
)
def test_noise_differs_between_replicas_and_steps_and_repeats_with_the_seed(noise):
    def distinct_rows(y_true, y_pred):
        return len(np.unique(y_pred.numpy(), axis=0))

    settings = config(
        split(np.ones((17, 32)), np.zeros((17, 32)), 16),
        space=stack(noise),
        hyperparameters={"replicas": 4, "batch_size": 4},
        metrics=[distinct_rows],
        objective="-loss",
    )
    result = evaluate(settings)
    assert result.history["distinct_rows"] == [16, 16]
    assert result.history["loss"][0] != result.history["loss"][1]
    assert curves(evaluate(settings)) == curves(result) != curves(evaluate(settings | {"seed": 2}))


def test_pretrained_and_given_weights_reach_the_trial():
    pretrained = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    pretrained.trainable = False
    normalise = operation(keras.layers.Normalization)(mean=1.0, variance=4.0)
    watched = Watched(config(space=stack(pretrained, normalise, Dense(1))))
    x = regression()[1][0]
    expected = (pretrained(x).numpy() - 1) / 2 @ watched.final[-2] + watched.final[-1]
    np.testing.assert_allclose(watched.predict(x), expected, atol=1e-5)


def test_a_layer_that_makes_a_variable_from_a_value_trains():
    class Scale(keras.Layer):
        def build(self, input_shape):
            self.scale = keras.Variable(np.ones(1, "float32"))

        def call(self, x):
            return x * self.scale

    watched = Watched(config(space=stack(operation(Scale)(), Dense(1))))
    assert watched.initial[0] == 1 != watched.final[0]


def test_a_layers_own_metric_is_refused_and_not_ignored():
    class Tracking(keras.layers.Dense):
        def __init__(self):
            super().__init__(1)
            self.mean = keras.metrics.Mean(name="level")

    with pytest.raises(ConfigError, match="'level'"):
        evaluate(config(space=stack(operation(Tracking)())))


def test_conv_space_learns_digits():
    from sklearn.datasets import load_digits

    digits = load_digits()
    settings = classifier(
        split(digits.images / 16, digits.target, 1400),
        space={"class": ConvSpace, "kwargs": {"regression": False, "num_blocks": 2}},
        arch_seq=[1, 0, 1, 1, 1, 1, 2, 1, 2, 1],
        hyperparameters={"batch_size": 32, "num_epochs": 5},
    )
    assert evaluate(settings).objective > 0.85


def test_adapted_layers_keep_what_they_learned():
    x = np.random.default_rng(0).integers(1000, 1004, (40, 1)) * 1.0
    normalise, encode = (
        keras.layers.Normalization(),
        keras.layers.IntegerLookup(output_mode="one_hot"),
    )
    normalise.adapt(x)
    encode.adapt(x.astype(int))
    for layer in (normalise, keras.Sequential([keras.Input((1,)), normalise]), encode):
        watched = Watched(config(split(x, x - 1000, 30), space=stack(layer, Dense(1))))
        expected = np.asarray(layer(x), float) @ watched.final[-2] + watched.final[-1]
        np.testing.assert_allclose(watched.predict(x), expected, atol=1e-4)


def test_an_initializer_made_outside_the_trial_follows_its_seed():
    spaces = [stack(Dense(1, kernel_initializer=keras.initializers.HeNormal())) for _ in range(2)]
    assert curves(evaluate(config(space=spaces[0]))) == curves(evaluate(config(space=spaces[1])))


def test_a_cell_with_dropout_inside_trains():
    class Cell(keras.Layer):
        state_size = 3

        def build(self, input_shape):
            self.dense, self.dropout = keras.layers.Dense(3), keras.layers.Dropout(0.2)
            self.dense.build(input_shape)

        def call(self, inputs, states, training=False):
            state = self.dropout(self.dense(inputs), training=training) + states[0]
            return state, [state]

    x = np.random.default_rng(0).normal(size=(95, 4, 2))
    space = stack(operation(lambda: keras.layers.RNN(Cell()))(), Dense(1))
    data = split(x, x[..., 0].sum(axis=1), 70)
    assert evaluate(config(data, space=space, hyperparameters={"num_epochs": 20})).objective > 0.8


def test_a_lambda_is_copied_for_each_model():
    layer = keras.layers.Lambda(lambda x: x * 2, name="code")
    term = {"func": lambda features: features[0] * 0 + features[0].shape[1], "features": ["code"]}
    results = [
        evaluate(config(space=stack(Dense(width), layer, Dense(1)), loss_terms={"width": term}))
        for width in (2, 3)
    ]
    assert [result.history["width_loss"][0] for result in results] == [2, 3]


def test_keras_floatx_does_not_reach_a_trial():
    usual = curves(evaluate(config()))
    keras.config.set_floatx("float16")
    try:
        assert (curves(evaluate(config())), keras.config.floatx()) == (usual, "float16")
    finally:
        keras.config.set_floatx("float32")
