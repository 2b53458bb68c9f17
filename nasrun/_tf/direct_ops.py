"""Traces the commonest layers and loss, and their gradients, straight to ops.

Keras and TensorFlow check and convert each argument anew, which is most of a short trial's time.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from nasrun._tf import private
from nasrun.failures import CHOSEN, own_code

_activations, _layers = keras.activations, keras.layers
_KERAS_ACTIVATIONS = [each for each in vars(_activations).values() if callable(each)]
_ELEMENTWISE = {
    _activations.relu: "Relu",
    _activations.tanh: "Tanh",
    _activations.sigmoid: "Sigmoid",
}
_Value = tf.compat.v1.AttrValue
_FLOAT = {"T": _Value(type=tf.float32.as_datatype_enum)}
_PLAIN, _TRANSPOSE_A, _TRANSPOSE_B = (
    _FLOAT | {"transpose_a": _Value(b=first), "transpose_b": _Value(b=second)}
    for first, second in ((False, False), (True, False), (False, True))
)
_WITH_BIAS = _PLAIN | {
    "num_args": _Value(i=1),
    "fused_ops": _Value(list=_Value.ListValue(s=[b"BiasAdd"])),
}


def tracing_directly(model: keras.Model, inline: bool) -> contextlib.AbstractContextManager[None]:
    """Let a float32 model's plain layers take the short way. No `GradientTape` sees it."""
    if model.compute_dtype != "float32":
        return contextlib.nullcontext()
    return private.intercepting_calls(model, functools.partial(_shortcut, inline))


def reshape(vectors: Sequence[Any], shapes: Sequence[Sequence[int]]) -> list[Any]:
    """Give each of some vectors its shape."""
    constant = functools.cache(lambda *shape: tf.constant(shape, tf.int32))

    def reshaped(tensor: Any, shape: Sequence[int], gradient: Any = None) -> Any:
        options = {"T": _Value(type=tensor.dtype.as_datatype_enum)}
        return private.make_op("Reshape", [tensor, constant(*shape)], options, gradient)

    @own_code()
    def flat(_: Any, upstream: Any) -> list[Any]:
        return [reshaped(tf.convert_to_tensor(upstream), [-1]), None]

    pairs = zip(vectors, shapes, strict=True)
    return [each if len(shape) == 1 else reshaped(each, shape, flat) for each, shape in pairs]


@own_code()
def cross_entropy(target: Any, probabilities: Any, weights: Any) -> Any | None:
    """Return the mean over the rows of a softmax, or None if it is not so plain a one."""
    logits = getattr(probabilities, private.mask_and_logits_names()[1], None)
    if logits is None or logits.shape.rank != 2 or not _are_plain([target, logits, probabilities]):
        return None

    def gradient(op: Any, upstream: Any, _: Any) -> list[Any]:
        return [_op("Mul", tf.reshape(upstream, (-1, 1)), op.outputs[1]), None]

    rows = _op("SoftmaxCrossEntropyWithLogits", logits, target, gradient=gradient)
    return tf.reduce_sum(rows if weights is None else rows * weights, 0) * (1 / rows.shape[0])


def _shortcut(inline: bool, layer: Any, arguments: Any) -> Any | None:
    kind, inputs = type(layer), keras.tree.flatten(arguments)
    if kind in (_layers.Dense, _layers.Add, _layers.Activation) and _is_plain(layer, inputs):
        if kind is _layers.Activation:
            return _activated(layer.activation, inputs[0])
        if kind is _layers.Add and all(each.shape == inputs[0].shape for each in inputs):
            return functools.reduce(_add, inputs)
        if kind is _layers.Dense and inputs[0].shape.rank == 2 and len(layer.weights) == 2:
            if layer.use_bias:
                kernel, bias = layer.kernel.value, layer.bias.value
                return _activated(layer.activation, _affine(inputs[0], kernel, bias, inline))
    return None


def _is_plain(layer: keras.Layer, inputs: list[Any]) -> bool:
    return (
        layer.dtype_policy.name == "float32"
        and layer.activity_regularizer is None
        and getattr(layer, "activation", _activations.linear) in _KERAS_ACTIVATIONS
        and _are_plain(inputs)
    )


def _are_plain(tensors: list[Any]) -> bool:
    mask, _ = private.mask_and_logits_names()
    return all(
        tf.is_symbolic_tensor(each)
        and each.dtype == tf.float32
        and each.shape.is_fully_defined()
        and getattr(each, mask, None) is None
        for each in tensors
    )


@own_code()
def _op(kind: str, *inputs: Any, options: Any = _FLOAT, gradient: Any = None) -> Any:
    tensors = [one if isinstance(one, tf.Tensor) else tf.convert_to_tensor(one) for one in inputs]
    return private.make_op(kind, tensors, options, gradient)


def _affine(rows: Any, kernel: Any, bias: Any, inline: bool) -> Any:
    def of_product(_: Any, upstream: Any) -> list[Any]:
        of_rows = _op("MatMul", upstream, kernel, options=_TRANSPOSE_B)
        return [of_rows, _op("MatMul", rows, upstream, options=_TRANSPOSE_A)]

    def of_bias(op: Any, upstream: Any) -> list[Any]:
        return [*(of_product(op, upstream) if inline else [upstream]), _op("BiasAddGrad", upstream)]

    if inline:  # on other threads or devices, the two ops are as fast
        return private.matmul_with_bias([rows, kernel, bias], _WITH_BIAS, of_bias)
    product = _op("MatMul", rows, kernel, options=_PLAIN, gradient=of_product)
    return _op("BiasAdd", product, bias, gradient=of_bias)


def _add(first: Any, second: Any) -> Any:
    return _op("AddV2", first, second, gradient=lambda _, upstream: [upstream, upstream])


def _elementwise(kind: str, x: Any) -> Any:
    def gradient(op: Any, upstream: Any) -> list[Any]:
        order = (upstream, op.outputs[0]) if kind == "Relu" else (op.outputs[0], upstream)
        return [_op(f"{kind}Grad", *order)]

    y = _op(kind, x, gradient=gradient)
    if kind == "Sigmoid":
        setattr(y, private.mask_and_logits_names()[1], x)
    return y


def _activated(activation: Any, x: Any) -> Any:
    if activation in _ELEMENTWISE:
        return _elementwise(_ELEMENTWISE[activation], x)
    if activation is _activations.silu:
        gate = _elementwise("Sigmoid", x)
        return _op("Mul", x, gate, gradient=lambda _, up: [_op("Mul", up, gate), _op("Mul", up, x)])
    with CHOSEN(""):  # it may refuse a shape, as glu does an odd width
        return activation(x)
