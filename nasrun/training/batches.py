"""Cuts a chunk of examples into batches of one static shape, which halves the cost of a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from nasrun.data.arrays import Array
from nasrun.data.parts import Part
from nasrun.data.sources import Examples
from nasrun.training.outputs import Output

_layers = keras.layers
_PLAIN_OPS = ("Pad",)


@dataclass(frozen=True)
class Batches:
    """Arrays whose first axis is the step. `rows` counts the real rows of each step."""

    inputs: list[Array]
    targets: list[Array]
    weights: list[Array | None]
    rows: Array

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, steps: slice) -> "Batches":
        return Batches(
            [array[steps] for array in self.inputs],
            [array[steps] for array in self.targets],
            [None if array is None else array[steps] for array in self.weights],
            self.rows[steps],
        )


@dataclass(frozen=True)
class Batcher:
    """Makes batches of `size` rows.

    With `pads`, a short last batch is filled with rows of weight 0. Without, it keeps its own
    shape, which costs one more trace. The inputs hold only this rank's `part` of the rows.
    """

    outputs: Sequence[Output]
    size: int
    pads: bool
    training: bool
    part: Part

    def __call__(self, chunk: Examples) -> Iterator[Batches]:
        full, rest = divmod(len(chunk), self.size)
        if self.pads or not rest:
            yield self._stack(chunk, self.size)
            return
        if full:
            yield self._stack(self._rows(chunk, 0, full * self.size), self.size)
        yield self._stack(self._rows(chunk, full * self.size, len(chunk)), rest)

    def _rows(self, chunk: Examples, start: int, stop: int) -> Examples:
        first, last = self.part.count(start), self.part.count(stop)
        own = slice(first, last) if first < last else slice(1)
        return replace(chunk.take(slice(start, stop)), inputs=[each[own] for each in chunk.inputs])

    def _stack(self, chunk: Examples, size: int) -> Batches:
        steps = -(-len(chunk) // size)
        rows = np.minimum(size, len(chunk) - size * np.arange(steps))

        def stacked(array: Array, size: int = size) -> Array:
            # With a real row, because zeros could make an infinite loss, and 0 * inf is NaN.
            if padding := steps * size - len(array):
                parts = [array, np.repeat(array[-1:], padding, axis=0)]
                array = np.concatenate(parts, dtype=np.float32, casting="unsafe")
            return array.astype(np.float32, copy=False).reshape(steps, size, *array.shape[1:])

        row_weights = chunk.weights
        if self.pads:  # Keras divides by the padded size
            share = np.repeat(size / rows, rows)
            row_weights = share if row_weights is None else share * row_weights
        targets, weights = [], []
        for output, truth in zip(self.outputs, chunk.truths, strict=True):
            targets.append(stacked(output.target.for_network(truth)))
            weight = self._weights(output, truth, row_weights)
            if weight is not None:
                weight = stacked(weight)
                if rows[-1] < size:
                    weight[-1, rows[-1] :] = 0
            weights.append(weight)
        inputs = [stacked(array, max(1, self.part.count(size))) for array in chunk.inputs]
        return Batches(inputs, targets, weights, rows)

    def _weights(self, output: Output, truth: Array, row_weights: Array | None) -> Array | None:
        if not self.training or output.class_weights is None:
            return row_weights
        weights: Array = output.class_weights[output.target.class_indices(truth)]
        return weights if row_weights is None else np.asarray((weights.T * row_weights).T)


def rows_are_independent(layers: Sequence[Any], outputs: Sequence[Output], training: bool) -> bool:
    """Return whether it is known that no row changes the loss of another."""
    return all(output.loss.is_mean_of_rows for output in outputs) and all(
        _is_row_wise(layer, training) for layer in layers
    )


def _is_row_wise(layer: Any, training: bool) -> bool:
    if not type(layer).__module__.startswith("keras."):
        return False
    if not isinstance(layer, keras.Layer):
        return type(layer).__name__ in _PLAIN_OPS
    if isinstance(layer, _layers.BatchNormalization) and training and layer.trainable:
        return False
    activation = getattr(layer, "activation", None)
    return not (
        isinstance(layer, _layers.Lambda | _layers.Masking)
        or (training and ".preprocessing." in type(layer).__module__)  # MixUp and its kin
        or layer.activity_regularizer is not None
        or getattr(layer, "mask_zero", False)
        or getattr(layer, "stateful", False)
        or (
            activation is not None
            and not getattr(activation, "__module__", "").startswith("keras.")
        )
    )
