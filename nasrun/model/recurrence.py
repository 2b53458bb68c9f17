"""Carries the state of a model's recurrent layers from one chunk of a sequence to the next."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun._util.trees import unwrap
from nasrun.errors import ArchitectureError

_layers = keras.layers
_WITH_STATE = (
    *(_layers.BatchNormalization, _layers.Dropout),
    *(_layers.GaussianNoise, _layers.GaussianDropout),
)
_STEP_BY_STEP = (
    *(_layers.InputLayer, _layers.Dense, _layers.Dropout, _layers.Activation, _layers.Add),
    *(_layers.LSTM, _layers.LSTMCell, _layers.GRU, _layers.GRUCell),
)


class Recurrence:
    """The model itself stays a plain one, which gives the same outputs on whole sequences.

    `chunks` holds some real chunks of each input. Without any, the data has no sequences.

    Attributes:
        blank: The memory of one row, before its first chunk.
    """

    def __init__(self, model: keras.Model, layers: Sequence[Any], chunks: list[Any]) -> None:
        self._tracing = threading.local()  # replicas are traced in threads that take turns
        self.blank: list[Any] = []
        if not chunks:
            return
        for layer in layers:
            if isinstance(layer, keras.layers.BatchNormalization) or getattr(
                layer, "activity_regularizer", None
            ):
                raise ArchitectureError(
                    f"{layer.name} takes statistics of a batch, in which padding would count. "
                    "For sequences, use LayerNormalization, and regularise weights."
                )
            if isinstance(layer, keras.layers.RNN):
                private.wrap_recurrence(layer, self._continuing)
        # A long probe is slow, and these layers would show a fault within a few steps.
        steps = 2 if all(type(each) in _STEP_BY_STEP for each in layers) else None
        inputs = [
            np.concatenate([each[:1, :steps], each[-1:, :steps]], 1, dtype="f4") for each in chunks
        ]
        self.blank = [tf.zeros_like(each) for each in self._probe(model, inputs)]

    @contextlib.contextmanager
    def carrying(self, starts: Any, memory: Sequence[Any]) -> Iterator[list[Any]]:
        """Let the rows that do not start a sequence go on from `memory`. Yield the new memory."""
        made: list[Any] = []
        self._tracing.call = None if starts is None else (starts, iter(memory), made)
        try:
            yield made
        finally:
            self._tracing.call = None

    def _continuing(self, run: Any, sequences: Any, initial: list[Any], mask: Any) -> Any:
        if getattr(self._tracing, "call", None) is None:
            return run(initial)
        starts, memory, made = self._tracing.call
        choose = functools.partial(_by_row, starts)
        *outputs, final = run(
            keras.tree.map_structure(lambda new: choose(new, next(memory, new)), initial)
        )
        made += keras.tree.flatten(final)
        return (*outputs, final)

    def _probe(self, model: keras.Model, inputs: list[Any]) -> list[Any]:
        """Refuse a model that chunks would change, as one that looks ahead. Return a memory."""
        steps = inputs[0].shape[1] // 2

        def call(part: slice, memory: list[Any]) -> tuple[Any, list[Any]]:
            given = [each[:, part] for each in inputs]
            with keras.StatelessScope(), self.carrying(tf.zeros((1, 1)), memory) as made:
                outputs = model(unwrap(given), training=False)
            if any(each.shape[1] != given[0].shape[1] for each in keras.tree.flatten(outputs)):
                raise ArchitectureError("Sequences need an output at every time step.")
            flat = [np.reshape(each, (each.shape[1], -1)) for each in keras.tree.flatten(outputs)]
            return np.concatenate(flat, axis=1, dtype=float, casting="unsafe"), made

        first, memory = call(slice(steps), [])
        second, whole = call(slice(steps, None), memory)[0], call(slice(None), [])[0]
        exact = all(layer.compute_dtype == "float32" for layer in model.layers)
        tolerance = (1e-4 if exact else 3e-2) * np.abs(whole).max()
        if np.abs(np.concatenate([first, second]) - whole).max() > tolerance:
            raise ArchitectureError(
                "In chunks, this network gives other outputs than on a whole sequence. Only "
                "Keras's recurrent layers, running forwards, may carry anything across time steps."
            )
        return memory


@contextlib.contextmanager
def unrolling_stateful_cells(layers: Sequence[Any]) -> Iterator[None]:
    """The state of a layer inside a cell, such as a dropout's seed, cannot leave an inner loop."""
    rolled = [
        layer
        for layer in layers
        if isinstance(layer, _layers.RNN) and not layer.unroll
        if any(isinstance(each, _WITH_STATE) for each in private.nested_layers(layer.cell))
    ]
    for layer in rolled:
        layer.unroll = True
    try:
        yield
    finally:
        for layer in rolled:
            layer.unroll = False


def _by_row(starts: Any, new: Any, old: Any) -> Any:
    """A choice, not a product, so that not even a NaN reaches the next sequence."""
    return tf.where(tf.reshape(starts > 0, [-1] + [1] * (new.shape.rank - 1)), new, old)
