import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from problems import (
    Dense,
    Watched,
    classification,
    classifier,
    config,
    feed_forward,
    regression,
    stack,
    with_targets,
)

from nasrun import ConfigError, evaluate
from nasrun.search_spaces import SearchSpace, VariableNode

KERAS_LOSSES = [
    name
    for name, value in vars(keras.losses).items()
    if inspect.isfunction(value) and name not in ("get", "serialize", "deserialize", "ctc")
]


@pytest.mark.parametrize("name", KERAS_LOSSES)
def test_every_keras_loss_gives_keras_value(name):
    sparse = any(word in name for word in ("sparse", "generalized", "circle"))
    data = with_targets(classification(valid=16), lambda y: y if sparse else np.eye(3)[y])
    squashed = "sigmoid" if name.startswith("binary") else "softmax"
    head = Dense(3, None if name in ("hinge", "squared_hinge", "circle") else squashed)
    settings = config(data, space=stack(head), loss=name, metrics=[], objective="-val_loss")
    watched = Watched(settings)
    options = {"q": 0.5} if "generalized" in name else {}
    x, y = data[1]
    truth = tf.constant(y, tf.float32)
    expected = np.mean(getattr(keras.losses, name)(truth, watched.predict(x), **options))
    assert -watched.result.objective == pytest.approx(expected, rel=1e-4)


def test_a_loss_takes_options():
    def quantile(y_true, y_pred, level):
        return tf.maximum(level * (y_true - y_pred), (level - 1) * (y_true - y_pred))

    x, y = regression()[1]
    for loss, function in [
        ({"name": quantile, "level": 0.9}, lambda gap: np.maximum(0.9 * gap, -0.1 * gap)),
        ({"name": "huber_loss", "delta": 1e-3}, lambda gap: 1e-3 * (np.abs(gap) - 5e-4)),
    ]:
        watched = Watched(config(loss=loss))
        expected = function(y - watched.predict(x)).mean()
        assert watched.result.history["val_loss"][-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("loss", ["sparse_categorical_crossentropy", "binary_crossentropy"])
def test_label_smoothing_applies_to_every_cross_entropy(loss):
    data = with_targets(classification(), lambda y: (y == 1).astype(int))
    watched = Watched(classifier(data, loss=loss, hyperparameters={"label_smoothing": 0.2}))
    x, y = data[1]
    positive, smooth = watched.predict(x)[:, -1], y * 0.8 + 0.1
    expected = -(smooth * np.log(positive) + (1 - smooth) * np.log(1 - positive)).mean()
    assert watched.result.history["val_loss"][-1] == pytest.approx(expected, rel=1e-5)


BINARY = with_targets(classification(), lambda y: y == 1)
MULTI_LABEL = with_targets(regression(), lambda y: np.hstack([y > 0, y > 1]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (classifier(space=feed_forward()), "needs probabilities. Pass regression=False"),
        (classifier(BINARY, loss="bce", space=stack(Dense(1))), "needs probabilities"),
        (classifier(BINARY, loss="bce", space=stack(Dense(1, "softmax"))), "always 1"),
        (classifier(space=stack(Dense(3, "sigmoid"))), "needs a softmax"),
        (classifier(space=stack(Dense(4, "softmax"))), r"shape \(4,\).*needs \(3,\)"),
        (classifier(MULTI_LABEL, loss="bce"), "add up to 1"),
        (classifier(loss={"name": "crossentropy", "from_logits": True}), "needs raw scores"),
        (classifier(space=stack(Dense(3), keras.layers.Lambda(abs))), "needs"),
        (config(space=feed_forward(regression=False)), r"stays in \[0, 1\]"),
        (config(space=stack(Dense(3))), r"shape \(3,\)"),
        (
            config(
                with_targets(regression(), lambda y: [y, y]),
                space=stack(Dense(1)),
                objective="-loss",
            ),
            "1 outputs",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_head_that_cannot_fit_is_an_error(settings, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(settings)


def test_a_users_own_layer_may_give_the_probabilities():
    space = stack(Dense(3), keras.layers.Lambda(lambda x: tf.exp(tf.nn.log_softmax(x))))
    assert evaluate(classifier(space=space)).status == "ok"


def test_a_head_that_only_some_candidates_get_wrong_is_their_fault():
    def space(input_shape, output_shape):
        made, head = SearchSpace(input_shape, output_shape), VariableNode()
        head.add_op(Dense(3))
        head.add_op(Dense(3, "softmax"))
        made.connect(made.input_nodes[0], head)
        return made

    results = [evaluate(classifier(space={"class": space}, arch_seq=[index])) for index in (0, 1)]
    assert [result.status for result in results] == ["unbuildable", "ok"]


def test_rows_cannot_be_weighted_in_a_loss_of_the_whole_batch():
    def whole(y_true, y_pred):
        return tf.reduce_mean(keras.losses.sparse_categorical_crossentropy(y_true, y_pred))

    with pytest.raises(ConfigError, match="rows cannot be weighted"):
        evaluate(classifier(loss=whole, class_weights={0: 2}))
