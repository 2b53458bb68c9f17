"""Small problems, and ways to look inside a trial through the public interface."""

import keras
import numpy as np

from nasrun import evaluate
from nasrun.search_spaces import ConstantNode, FeedForwardSpace, Operation, SearchSpace, operation

Dense = operation(keras.layers.Dense)


def split(x, y, rows):
    def part(data, rows):
        return [each[rows] for each in data] if isinstance(data, list) else data[rows]

    return tuple((part(x, each), part(y, each)) for each in (slice(rows), slice(rows, None)))


def regression(rows=70, valid=25, features=4):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows + valid, features))
    return split(x, x[:, :1] - 2 * x[:, 1:2] + rng.normal(0, 0.1, (len(x), 1)), rows)


def classification(rows=70, valid=30, classes=3):
    x = np.random.default_rng(0).normal(size=(rows + valid, 4))
    return split(x, x[:, :classes].argmax(axis=1), rows)


def with_targets(data, change):
    return tuple((x, change(y)) for x, y in data)


def stack(*ops):
    """Return a space without decisions that applies `ops` in turn."""

    def space(input_shape, output_shape):
        made = SearchSpace(input_shape, output_shape)
        nodes = [made.input_nodes[0], *(ConstantNode(op) for op in ops)]
        for position in range(len(ops)):
            made.connect(nodes[position], nodes[position + 1])
        return made

    return {"class": space}


def config(data=None, *, space=None, hyperparameters=None, **keys):
    """Return a regression's config. `hyperparameters` adds to the defaults."""
    data = regression() if data is None else data
    return {
        "load_data": {"func": lambda: data},
        "search_space": space or feed_forward(),
        "hyperparameters": {
            "batch_size": 16,
            "learning_rate": 0.01,
            "num_epochs": 2,
            **(hyperparameters or {}),
        },
        "loss": "mse",
        "metrics": ["r2"],
        "objective": "val_r2",
        "seed": 1,
        **keys,
    }


def feed_forward(**kwargs):
    return {"class": FeedForwardSpace, "kwargs": {"num_layers": 1, "num_units": (8, 12), **kwargs}}


def classifier(data=None, **keys):
    defaults = {
        "space": feed_forward(regression=False),
        "loss": "categorical_crossentropy",
        "metrics": ["acc"],
        "objective": "val_acc",
    }
    return config(classification() if data is None else data, **defaults | keys)


def curves(result):
    """Return the history without its timings."""
    return {key: value for key, value in result.history.items() if "time" not in key}


class Watched:
    """Evaluates a config, and keeps the model and its first, last and each epoch's weights."""

    def __init__(self, config, on_epoch=None):
        self.epochs = []
        watched = self

        class Watch(keras.callbacks.Callback):
            def on_train_begin(self, logs=None):
                watched.model, watched.initial = self.model, self.model.get_weights()

            def on_epoch_end(self, epoch, logs=None):
                watched.epochs.append(self.model.get_weights())

            def on_train_end(self, logs=None):
                watched.final = self.model.get_weights()

        settings = dict(config["hyperparameters"])
        settings["callbacks"] = [settings.get("callbacks"), Watch]
        self.result = evaluate({**config, "hyperparameters": settings}, on_epoch)
        assert self.result.error is None, self.result.error

    def predict(self, x):
        return np.asarray(self.model(x, training=False))


def assert_same_weights(actual, expected, tolerance=1e-5, message=""):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0, err_msg=message)


ONE_STEP = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 70, "num_epochs": 1}
LINEAR = stack(Dense(4, use_bias=False, name="inner"), Dense(1, use_bias=False))


class Calls(Operation):
    def __init__(self, function):
        self.function = function

    def __call__(self, inputs, **kwargs):
        return self.function(inputs[0])
