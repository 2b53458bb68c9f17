"""Batch normalisation over the global batch."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun.distribution.placement import Placement


@contextlib.contextmanager
def synchronising(layers: Iterable[Any], placement: Placement) -> Iterator[None]:
    """Make every batch normalisation use the statistics of all replicas.

    Keras's own `synchronized=True` ignores the other replicas when there is a mask, and its
    E[x²] - E[x]² gives a variance of 0 for inputs of 1e4 ± 1.
    """
    with contextlib.ExitStack() as stack:
        for layer in layers:
            if isinstance(layer, keras.layers.BatchNormalization):
                stack.enter_context(private.overriding(layer, "synchronized", False))
                if placement.replicas > 1:
                    moments = functools.partial(_moments, placement, layer.axis)
                    stack.enter_context(private.replacing_moments(layer, moments))
        yield


def _moments(placement: Placement, axis: int, inputs: Any, mask: Any) -> tuple[Any, Any]:
    rank = len(inputs.shape)
    axes = [other for other in range(rank) if other != axis % rank]
    if mask is None:
        counted = tf.ones_like(inputs[..., :1] if axis % rank == rank - 1 else inputs)
    else:
        counted = tf.broadcast_to(tf.cast(mask[..., None], inputs.dtype), tf.shape(inputs))
    count = placement.sum(tf.reduce_sum(counted, axes, keepdims=True))

    def average(values: Any) -> Any:
        values = values if mask is None else values * counted
        total = placement.sum(tf.reduce_sum(values, axes, keepdims=True))
        return tf.math.divide_no_nan(total, count)

    mean = average(inputs)
    variance = average(tf.math.squared_difference(inputs, tf.stop_gradient(mean)))
    return tf.reshape(mean, [-1]), tf.reshape(variance, [-1])
