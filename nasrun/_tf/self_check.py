"""Trains small networks with nasrun and with `Model.fit`, from the same weights, and compares."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from nasrun._tf.paths import PlainPath
from nasrun._tf.random_state import IsolatedRandomState
from nasrun.config import Config
from nasrun.errors import describe
from nasrun.result import Result
from nasrun.search_spaces import ConstantNode, Operation, SearchSpace

Evaluate = Callable[..., Result]
"""Takes a `Config`, and a `path`."""

_CLASSES, _BATCH = 3, 32


def _dense(x: Any) -> Any:
    skip = layers.Dense(32, "relu")(x)
    x = layers.Dense(32, "swish")(layers.Dense(32, "sigmoid")(skip))
    return layers.Activation("tanh")(layers.Add()([x, skip]))


def _convolutional(x: Any) -> Any:
    x = layers.BatchNormalization(momentum=0.5)(layers.Conv2D(4, 3)(x))
    return layers.Dropout(0.25, seed=1)(layers.Flatten()(x))


def _masked(x: Any) -> Any:
    x = layers.BatchNormalization(momentum=0.5)(layers.Embedding(4, 4, mask_zero=True)(x))
    return layers.GlobalAveragePooling1D()(x)


@dataclass(frozen=True)
class Case(Operation):
    """A classifier of random rows, as one operation."""

    name: str
    body: Callable[[Any], Any]
    shape: tuple[int, ...]
    optimizer: str = "sgd"
    replicas: int = 1
    rows: int = 3 * _BATCH
    epochs: int = 2

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        return layers.Dense(_CLASSES, "softmax")(self.body(inputs[0]))


CASES = [
    Case("dense", _dense, (8,), "adam", rows=3 * _BATCH + 5),
    Case("convolutional", _convolutional, (5, 5, 2)),
    Case("recurrent", lambda x: layers.LSTM(4)(x), (4, 2)),
    Case("masked, on replicas", _masked, (4,), replicas=2),
]
TIMED = Case("dense", _dense, (8,), "adam", rows=8192, epochs=10)


def find_fault(evaluate: Evaluate, path: PlainPath) -> str:
    """Return what is wrong with a path, or else an empty text."""
    return next((fault for _, fault in check_cases(evaluate, path) if fault), "")


def check_cases(evaluate: Evaluate, path: PlainPath) -> Iterator[tuple[str, str]]:
    """Yield each case's name and its fault, if it has one."""
    for case in CASES:
        try:
            compare(evaluate, path, case)
        except Exception as error:
            yield case.name, f"The {case.name} network fails. {describe(error)}"
        else:
            yield case.name, ""


def compare(evaluate: Evaluate, path: PlainPath, case: Case) -> tuple[float, float]:
    """Raise unless both reach the same weights and losses. Return the seconds that each took."""
    rng = np.random.default_rng(0)
    x = rng.integers(4, size=(case.rows, *case.shape)).astype("float32")
    y = np.eye(_CLASSES, dtype="float32")[rng.integers(_CLASSES, size=case.rows)]
    data, weights = (x, y), []

    class KeepWeights(keras.callbacks.Callback):
        def on_train_begin(self, logs: Any = None) -> None:
            weights.append(self.model.get_weights())

        on_train_end = on_train_begin

    result = evaluate(_config(case, data, KeepWeights), path=path)
    if result.status != "ok":
        raise RuntimeError(result.error)
    (initial, final), started = weights, time.perf_counter()
    with IsolatedRandomState(0):
        model = _space(case.shape, (_CLASSES,), case).sample([])
        model.set_weights(initial)
        model.compile(case.optimizer, "categorical_crossentropy", jit_compile=False)
        model.optimizer.learning_rate = result.learning_rate
        options = {"shuffle": False, "validation_data": data, "verbose": 0}
        history = model.fit(*data, _BATCH, case.epochs, **options).history
    seconds_of_fit, expected = time.perf_counter() - started, model.get_weights()
    np.testing.assert_allclose(result.history["val_loss"], history["val_loss"], rtol=1e-2)
    difference = _largest_gap(final, expected) / _largest_gap(initial, expected)
    # A GPU multiplies in TensorFloat-32, which has three digits.
    if not difference <= (5e-2 if tf.config.get_visible_devices("GPU") else 1e-3):
        raise ArithmeticError(f"The weights differ by {difference:.1%} of how far they moved.")
    return result.seconds, seconds_of_fit


def _config(case: Case, data: Any, callback: type) -> Config:
    gpus = len(tf.config.get_visible_devices("GPU"))
    hyperparameters = {
        "optimizer": case.optimizer,
        "learning_rate": 1e-3 if case.optimizer == "adam" else 0.1,
        "batch_size": _BATCH,
        "num_epochs": case.epochs,
        "shuffle_data": False,
        "replicas": min(case.replicas, gpus or case.replicas),
        "callbacks": [callback],
    }
    config = {
        "load_data": {"func": lambda: (data, data)},
        "search_space": {"class": _space, "kwargs": {"case": case}},
        "hyperparameters": hyperparameters,
        "loss": "categorical_crossentropy",
        "objective": "-val_loss",
        "seed": 0,
    }
    return Config.parse(config)


def _space(input_shape: Any, output_shape: Any, case: Case) -> SearchSpace:
    space = SearchSpace(input_shape, output_shape)
    space.connect(space.input_nodes[0], ConstantNode(case))
    return space


def _largest_gap(these: list[Any], those: list[Any]) -> float:
    return float(np.max([np.abs(a - b).max() for a, b in zip(these, those, strict=True)]))
