"""TensorFlow's fused kernels, for what Keras 3 builds from many small ops."""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun.failures import own_code

_SMALLEST_EPSILON = 1.001e-5  # the kernel would raise a smaller one
_OF_PLAIN_ADAM = {"name", "built", "beta_1", "beta_2", "epsilon", "ema_momentum"}


@contextlib.contextmanager
def fusing(layers: Iterable[Any], on_cpu: bool, replicas: int) -> Iterator[None]:
    """Let plain float32 layers compute the same in one op. A GPU's LSTM already does."""
    with contextlib.ExitStack() as stack:
        for layer in layers:
            if type(layer) is keras.layers.LSTM and on_cpu and _is_plain_lstm(layer):
                lstm = functools.partial(_lstm, layer)
                stack.enter_context(private.wrapping_recurrence(layer, lstm))
            elif type(layer) is keras.layers.BatchNormalization and replicas == 1:
                normalised = functools.partial(_normalised, layer)
                stack.enter_context(private.wrapping(layer, "call", normalised))
        yield


def is_plain_adam(optimizer: keras.Optimizer, variables: list[keras.Variable]) -> bool:
    """Return whether it updates one variable, and has no option on that the kernel lacks."""
    if type(optimizer) is not keras.optimizers.Adam or variables[0].constraint:
        return False
    switched_on = {name for name, value in vars(optimizer).items() if name[0] != "_" and value}
    return switched_on <= _OF_PLAIN_ADAM and len(private.adam_slots(optimizer)[0]) == 1


@own_code()
def apply_adam(optimizer: keras.optimizers.Adam, gradient: Any, variable: keras.Variable) -> None:
    """Trace one update as a single kernel, with the same arithmetic."""
    (first_moment,), (second_moment,) = private.adam_slots(optimizer)
    step = tf.cast(optimizer.iterations.value.assign_add(1), gradient.dtype)
    tf.raw_ops.ResourceApplyAdam(
        var=variable.value.handle,
        m=first_moment.value.handle,
        v=second_moment.value.handle,
        beta1_power=optimizer.beta_1**step,
        beta2_power=optimizer.beta_2**step,
        lr=tf.cast(optimizer.learning_rate.value, gradient.dtype),
        beta1=optimizer.beta_1,
        beta2=optimizer.beta_2,
        epsilon=optimizer.epsilon,
        grad=gradient,
    )


def _is_plain_lstm(layer: keras.layers.LSTM) -> bool:
    activations = layer.activation, layer.recurrent_activation
    return (
        layer.compute_dtype == "float32"
        and activations == (keras.activations.tanh, keras.activations.sigmoid)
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
    is_plain = layer.center and layer.scale and not layer.renorm and mask is None
    is_exact = layer.compute_dtype == "float32" and layer.epsilon >= _SMALLEST_EPSILON
    if not (training and layer.trainable and is_plain and is_exact and count > 1):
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
