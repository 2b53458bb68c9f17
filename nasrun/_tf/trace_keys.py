"""Says when two steps would give the same trace. Whatever it cannot see through is never equal."""

import inspect
from collections.abc import Hashable
from typing import Any

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.loops import LoopOptions, Operands, input_specs

# What these compute follows from their public attributes. Others may hide a table or a tensor.
_KNOWN_LAYERS = {
    *("InputLayer", "Identity", "Dense", "Embedding", "Activation", "ReLU", "LeakyReLU", "Softmax"),
    *("Add", "Average", "Multiply", "Concatenate", "Flatten", "Reshape", "Pad"),
    *("Dropout", "BatchNormalization", "LayerNormalization", "LSTM", "LSTMCell", "GRU", "GRUCell"),
    *(
        f"{kind}{rank}D"
        for kind in (
            *("Conv", "SeparableConv", "DepthwiseConv", "UpSampling", "MaxPooling"),
            *("AveragePooling", "GlobalAveragePooling", "GlobalMaxPooling"),
        )
        for rank in (1, 2, 3)
    ),
}
_SCALARS, _SEQUENCES = (type(None), str, int, float), (list, tuple, tf.TensorShape)
_SETTINGS = (keras.Optimizer, keras.Regularizer, keras.constraints.Constraint)


class _OpaqueError(Exception):
    """It is, or holds, a user's code or an array, which may change unseen."""


def trace_key(made_of: Any, like: Operands, options: LoopOptions) -> Hashable | None:
    """Return a value that is equal only for equal traces, or None if that cannot be known."""
    arguments = [(tuple(each.shape), each.dtype) for each in (*like.state, *like.variables)]
    try:
        described = _describe([made_of, keras.config.epsilon()])
    except _OpaqueError:
        return None
    return described, options, len(like.state), *input_specs(like), *arguments


def _describe(value: Any) -> Any:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, dict):
        return tuple(value), _describe([*value.values()])
    if isinstance(value, _SEQUENCES):
        return tuple([each if isinstance(each, _SCALARS) else _describe(each) for each in value])
    if isinstance(value, keras.Initializer | keras.random.SeedGenerator):
        return None  # they only give values, which are arguments of the trace
    if not private.is_keras_own(value):
        raise _OpaqueError
    return value if inspect.isfunction(value) else (type(value), _describe(_parts(value)))


def _parts(item: Any) -> list[Any]:
    """Return what decides the ops that an object of Keras's adds to a graph."""
    if isinstance(item, keras.KerasTensor):
        operation, call, output = private.origin(item)
        return [operation.name, call, output, item.shape, item.dtype]
    if isinstance(item, keras.Variable):
        rules = item.trainable, item.regularizer, item.constraint, item.overwrite_with_gradient
        return [item.path, item.shape, item.dtype, *rules]
    if isinstance(item, keras.Model) and hasattr(item, "operations"):
        calls = [(each, private.calls_of(each)) for each in item.operations]
        return [calls, item.inputs, item.outputs, item.dtype_policy.name]
    # Keras wraps each layer's `build` in a function of its own.
    attributes = {key: each for key, each in vars(item).items() if key[0] != "_" and key != "build"}
    if isinstance(item, keras.Loss):
        return [attributes, type(item).call, item.dtype, item.get_config() | {"fn": None}]
    if isinstance(item, _SETTINGS):
        return [attributes, getattr(type(item), "update_step", None)]
    if type(item).__name__ not in _KNOWN_LAYERS:
        raise _OpaqueError
    modes = [item.trainable, item.dtype_policy.name] if isinstance(item, keras.Layer) else []
    return [attributes, type(item).call, modes]
