"""Carries the state of a model's recurrent layers from one chunk of a sequence to the next."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun._util.trees import unwrap
from nasrun.errors import ArchitectureError
from nasrun.failures import CHOSEN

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
    """The model itself stays a plain one, which gives the same outputs on whole sequences."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._rnns = [layer for layer in layers if isinstance(layer, _layers.RNN)]
        self._tracing = threading.local()  # replicas are traced in threads that take turns

    @contextlib.contextmanager
    def intercepting(self, in_chunks: bool) -> Iterator[None]:
        """Return the block in which the model is traced."""
        with contextlib.ExitStack() as stack:
            for layer in self._rnns:
                if in_chunks:
                    stack.enter_context(private.wrapping_recurrence(layer, self._continuing))
                # The state of a layer in a cell, such as a dropout's seed, cannot leave a loop.
                if any(isinstance(each, _WITH_STATE) for each in private.nested_layers(layer.cell)):
                    stack.enter_context(private.overriding(layer, "unroll", True))
            yield

    @contextlib.contextmanager
    def carrying(self, starts: Any, state: Sequence[Any]) -> Iterator[list[Any]]:
        """Let the rows that do not start a sequence go on from `state`. Yield the new state."""
        made: list[Any] = []
        self._tracing.call = starts, iter(state), made
        yield made
        del self._tracing.call

    def _continuing(self, run: Any, sequences: Any, initial: list[Any], mask: Any) -> Any:
        starts, state, made = self._tracing.call
        *outputs, final = run(
            keras.tree.map_structure(lambda new: _by_row(starts, new, next(state, new)), initial)
        )
        made += keras.tree.flatten(final)
        return (*outputs, final)


def blank_rnn_state(model: keras.Model, layers: Sequence[Any], chunks: list[Any]) -> list[Any]:
    """Return one row's state before its first chunk, given two real chunks of each input.

    It refuses a model that chunks would change, as one that looks ahead.
    """
    for layer in layers:
        is_regularised = getattr(layer, "activity_regularizer", None)
        if is_regularised or isinstance(layer, _layers.BatchNormalization):
            raise ArchitectureError(
                f"{layer.name} takes statistics of a batch, in which padding would count. "
                "For sequences, use LayerNormalization, and regularise weights."
            )
    # A long probe is slow, and these layers would show a fault within a few steps.
    steps = 2 if all(type(each) in _STEP_BY_STEP for each in layers) else chunks[0].shape[1]
    inputs = [
        np.concatenate([each[:1, :steps], each[-1:, :steps]], 1, dtype="f4") for each in chunks
    ]
    half, recurrence = inputs[0].shape[1] // 2, Recurrence(layers)

    def call(times: slice, state: list[Any]) -> tuple[Any, list[Any]]:
        given = [each[:, times] for each in inputs]
        with keras.StatelessScope(), recurrence.carrying(tf.zeros((1, 1)), state) as made:
            with recurrence.intercepting(in_chunks=True), CHOSEN("The network fails."):
                outputs = keras.tree.flatten(model(unwrap(given), training=False))
        if any(each.shape[1] != given[0].shape[1] for each in outputs):
            raise ArchitectureError("Sequences need an output at every time step.")
        flat = [np.reshape(each, (each.shape[1], -1)) for each in outputs]
        return np.concatenate(flat, axis=1, dtype=float, casting="unsafe"), made

    first, state = call(slice(half), [])
    second, whole = call(slice(half, None), state)[0], call(slice(None), [])[0]
    exact = all(layer.compute_dtype == "float32" for layer in model.layers)
    tolerance = (1e-4 if exact else 3e-2) * np.abs(whole).max()
    if np.abs(np.concatenate([first, second]) - whole).max() > tolerance:
        raise ArchitectureError(
            "In chunks, this network gives other outputs than on a whole sequence. Only "
            "Keras's recurrent layers, running forwards, may carry anything across time steps."
        )
    return [tf.zeros_like(each) for each in state]


def _by_row(starts: Any, new: Any, old: Any) -> Any:
    """A choice, not a product, so that not even a NaN reaches the next sequence."""
    return tf.where(tf.reshape(starts > 0, [-1] + [1] * (new.shape.rank - 1)), new, old)
