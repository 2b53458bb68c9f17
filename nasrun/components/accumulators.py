"""Metrics over a whole set, gathered a chunk at a time in float64."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun.data.arrays import Array

DICE_SMOOTHING = 0.01


class MeanAccumulator:
    """The mean of a function's values, passed through `finish`."""

    def __init__(
        self, values: Callable[[Array, Array], Array], finish: Callable[[float], float] = float
    ) -> None:
        self._values, self._finish = values, finish
        self._total, self._count = 0.0, 0

    def add(self, truth: Array, predicted: Array) -> None:
        values = self._values(truth, predicted)
        self._total += float(values.sum())
        self._count += values.size

    def result(self) -> float:
        return float(self._finish(self._total / self._count))


class R2Accumulator:
    """The mean over columns of R². Chunks' variances merge exactly (Chan et al. 1979)."""

    def __init__(self) -> None:
        self._rows = 0
        self._origin: Any = None
        self._mean: Any = 0.0
        self._spread: Any = 0.0
        self._error: Any = 0.0

    def add(self, truth: Array, predicted: Array) -> None:
        rows = len(truth)
        self._error += np.square(truth - predicted).sum(axis=0)
        if self._origin is None:
            self._origin = truth[0]  # measured from here, a constant column has exactly no spread
        truth = truth - self._origin
        mean = truth.mean(axis=0)
        shift, share = mean - self._mean, rows / (self._rows + rows)
        self._spread += np.square(truth - mean).sum(axis=0) + shift**2 * self._rows * share
        self._mean += shift * share
        self._rows += rows

    def result(self) -> float:
        # As in scikit-learn, a constant column scores 1 if it is matched exactly, and else 0.
        unexplained = (self._error > 0).astype(float)
        np.divide(self._error, self._spread, out=unexplained, where=self._spread > 0)
        return float(1 - unexplained.mean())


class RecallAccumulator:
    """The mean, over the classes present, of the share of each that is found."""

    def __init__(self, binary: bool) -> None:
        self._binary = binary
        self._present: Any = 0
        self._found: Any = 0

    def add(self, truth: Array, predicted: Array) -> None:
        sides = [
            (each > 0.5) * 1 if self._binary else each.argmax(-1) for each in (truth, predicted)
        ]
        labels, classes = sides[0].ravel(), 2 if self._binary else truth.shape[-1]
        self._present += np.bincount(labels, minlength=classes)
        self._found += np.bincount(labels[labels == sides[1].ravel()], minlength=classes)

    def result(self) -> float:
        return float(np.mean(self._found[self._present > 0] / self._present[self._present > 0]))


class KeptRows:
    """Every row so far."""

    def __init__(self) -> None:
        self._truths: list[Array] = []
        self._predictions: list[Array] = []

    def add(self, truth: Array, predicted: Array) -> None:
        self._truths.append(truth)
        self._predictions.append(predicted)

    def rows(self) -> tuple[Array, Array]:
        """Return all the truths and all the predictions."""
        return np.concatenate(self._truths), np.concatenate(self._predictions)


class WholeSetAccumulator(KeptRows):
    """A function that must see every row at once."""

    def __init__(self, function: Callable[[Array, Array], Any]) -> None:
        super().__init__()
        self._function = function

    def result(self) -> float:
        return float(np.mean(self._function(*self.rows()), dtype=np.float64))


class KerasAccumulator:
    """A Keras metric. Its state is held here, so the user's object is never changed."""

    def __init__(self, metric: keras.Metric, arrange: Callable[[Array, Array], Any]) -> None:
        self._metric, self._arrange = metric, arrange
        self._state = metric.stateless_reset_state()

    def add(self, truth: Array, predicted: Array) -> None:
        tensors = as_tensors(*self._arrange(truth, predicted))
        if not self._metric.variables:  # some metrics make their variables on first use
            self._metric.update_state(*tensors)
            self._metric.reset_state()
            self._state = self._metric.stateless_reset_state()
        self._state = self._metric.stateless_update_state(self._state, *tensors)

    def result(self) -> float:
        return float(np.mean(self._metric.stateless_result(self._state), dtype=np.float64))


Accumulator = (
    MeanAccumulator | R2Accumulator | RecallAccumulator | WholeSetAccumulator | KerasAccumulator
)
"""One metric of one pass. `add` takes some rows in the target's own units, and `result` sums up."""


def soft_dice(truth: Any, predicted: Any, ops: Any = np, smoothing: float = DICE_SMOOTHING) -> Any:
    """Return each example's Dice, in NumPy's or Keras's `ops`."""
    axes = tuple(range(1, len(truth.shape)))
    overlap, mass = (
        ops.sum(truth * predicted, axes),
        ops.sum(truth, axes) + ops.sum(predicted, axes),
    )
    return (2 * overlap + smoothing) / (mass + smoothing)


def as_tensors(*arrays: Array) -> list[Any]:
    """Return arrays as the float32 tensors that functions written for Keras expect."""
    return [tf.constant(array, tf.float32) for array in arrays]
