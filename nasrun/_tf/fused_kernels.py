"""TensorFlow's fused kernels, for layers that Keras 3 builds from many small ops."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun.distribution.placement import Replicas

_SMALLEST_EPSILON = 1.001e-5  # the kernel would raise a smaller one


def fuse(layers: Iterable[Any], replicas: Replicas) -> None:
    """Let plain float32 layers compute the same in one op. A GPU's LSTM already does."""
    for layer in layers:
        if getattr(layer, "compute_dtype", None) != "float32":
            continue
        if type(layer) is keras.layers.LSTM and replicas.on_cpu and _is_plain_lstm(layer):
            private.wrap_recurrence(layer, functools.partial(_lstm, layer))
        elif type(layer) is keras.layers.BatchNormalization and replicas.count == 1:
            if (
                layer.center
                and layer.scale
                and not layer.renorm
                and layer.epsilon >= _SMALLEST_EPSILON
            ):
                layer.call = functools.partial(_normalised, layer, layer.call)


def _is_plain_lstm(layer: keras.layers.LSTM) -> bool:
    activations = layer.activation, layer.recurrent_activation
    return (
        activations == (keras.activations.tanh, keras.activations.sigmoid)
        and layer.use_bias
        and not (layer.dropout or layer.recurrent_dropout or layer.go_backwards)
    )


def _lstm(layer: keras.layers.LSTM, run: Any, sequences: Any, state: Any, mask: Any) -> Any:
    if mask is not None:
        return run(state)
    cell, unused = layer.cell, tf.zeros(layer.units)

    def reordered(weights: Any) -> Any:
        # BlockLSTMV2 has Keras's order of gates, but its gradient assumes this one.
        entry, forget, candidate, output = tf.split(weights, 4, axis=-1)
        return tf.concat([entry, candidate, forget, output], axis=-1)

    made = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.shape(sequences, tf.int64)[1],
        x=tf.transpose(sequences, [1, 0, 2]),
        h_prev=state[0],
        cs_prev=state[1],
        w=reordered(tf.concat([cell.kernel.value, cell.recurrent_kernel.value], axis=0)),
        b=reordered(cell.bias.value),
        wci=unused,
        wcf=unused,
        wco=unused,
        forget_bias=0,
        cell_clip=-1,
    )
    last = made.h[-1]
    return last, tf.transpose(made.h, [1, 0, 2]), [last, made.cs[-1]]


def _normalised(layer: Any, call: Any, inputs: Any, training: Any = None, mask: Any = None) -> Any:
    shape = inputs.shape
    is_map = len(shape) >= 2 and shape.is_fully_defined() and layer.axis in (-1, len(shape) - 1)
    count = math.prod(shape[:-1]) if is_map else 0
    if not (training and layer.trainable and mask is None and count > 1):
        return call(inputs, training=training, mask=mask)
    outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        tf.reshape(inputs, (shape[0], -1, *[1, *shape[1:]][-2:])),
        layer.gamma.value,
        layer.beta.value,
        epsilon=layer.epsilon,
    )
    # The kernel reports the unbiased variance, and Keras averages the biased one.
    for moving, new in (
        (layer.moving_mean, mean),
        (layer.moving_variance, variance * (1 - 1 / count)),
    ):
        moving.assign(moving * layer.momentum + new * (1 - layer.momentum))
    return tf.reshape(outputs, shape)
