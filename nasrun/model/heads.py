"""Checks that a network's last layers can produce what its loss and its targets ask for."""

from typing import Any

import keras
import numpy as np

from nasrun._tf import private
from nasrun._util.history_keys import output_name
from nasrun._util.trees import unwrap
from nasrun.components.outputs import Output
from nasrun.components.prepared_problem import PreparedProblem
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.failures import CHOSEN
from nasrun.search_spaces.graph.space import has_fixed_outputs

_layers = keras.layers
_RESHAPING = ("Reshape", "Flatten", "Permute", "Identity", "Dropout", "Cropping", "UpSampling")
_SQUASHING = {"softmax": (0, 1), "sigmoid": (0, 1), "tanh": (-1, 1)}
_UNKNOWN = "unknown"


def head_activation(tensor: keras.KerasTensor) -> str:
    """Return the name of the activation that shapes an output, or `unknown`."""
    layer, inputs = private.producer(tensor)
    while isinstance(layer, _layers.TimeDistributed):
        layer = layer.layer
    if not private.is_keras_own(layer):
        return _UNKNOWN
    if isinstance(layer, _layers.Softmax | _layers.ReLU):
        return type(layer).__name__.lower()
    if isinstance(layer, _layers.Add | _layers.BatchNormalization):
        return "linear"
    activation = getattr(layer, "activation", None)
    name = getattr(activation, "__name__", "")
    passes_on = type(layer).__name__.startswith((*_RESHAPING, "Concatenate", "Average", "Global"))
    if passes_on or (isinstance(layer, _layers.Activation) and name == "linear"):
        before = {head_activation(each) for each in inputs}
        # Rearranged, a softmax may no longer add up to 1 along the last axis.
        return before.pop() if len(before) == 1 and before != {"softmax"} else _UNKNOWN
    known = activation is not None and getattr(keras.activations, name, None) is activation
    return name if known and not isinstance(layer, _layers.RNN) else _UNKNOWN


def check_heads(model: keras.Model, problem: PreparedProblem) -> None:
    """Refuse a model whose outputs do not fit.

    It is a `ConfigError` where every candidate must share the fault: the space has only this one,
    or the fault lies in last layers that all have. An activation that a searched loss cannot use
    is always the candidate's fault.
    """
    outputs, space = problem.outputs, problem.space
    in_time = bool(problem.data.chunk)  # an axis that the targets' shapes lack

    def fault(message: str, in_last_layer: bool) -> Exception:
        shared = space.size == 1 or (in_last_layer and has_fixed_outputs(space))
        return ConfigError(message) if shared else ArchitectureError(message)

    if len(model.outputs) != len(outputs):
        raise fault(
            f"The network has {len(model.outputs)} outputs, but the data has {len(outputs)} "
            "targets. Every node without a successor is an output, unless output_node is set.",
            True,
        )
    for index, (tensor, output) in enumerate(zip(model.outputs, outputs, strict=True)):
        layer, _ = private.producer(tensor)
        shape, wanted = tuple(tensor.shape[1 + in_time :]), output.target.shape
        if in_time and tensor.shape[1] is not None:
            raise fault(f"Sequences need {output_name(index)} at every time step.", False)
        may_differ = output.loss.allows_any_shape and all(m.is_users_own for m in output.metrics)
        if shape != wanted and not may_differ:
            sets_width = hasattr(layer, "units") or hasattr(layer, "filters")
            raise fault(
                f"{output_name(index)} has the shape {shape}, but its target needs {wanted}.",
                sets_width and shape[-1:] != wanted[-1:],
            )
        activation = head_activation(tensor)
        if activation == _UNKNOWN and output.loss.needs_probabilities:
            activation = _observed_activation(model, index)
        if reason := _misfit(activation, shape, output):
            sets_activation = hasattr(layer, "activation") or isinstance(layer, _layers.Softmax)
            message = f"{output_name(index)} {reason}"
            is_chosen = output.loss.blame == CHOSEN
            raise ArchitectureError(message) if is_chosen else fault(message, sets_activation)


def _misfit(activation: str, shape: tuple[int, ...], output: Output) -> str:
    loss, target = output.loss, output.target
    if activation == "softmax" and shape[-1:] == (1,):
        return "is a softmax over one unit, which is always 1. Use a sigmoid."
    if loss.needs_probabilities and activation not in ("softmax", "sigmoid"):
        return (
            f"is {activation}, but the loss {loss.kind!r} needs probabilities. Pass "
            "regression=False to the space, end it with a softmax or a sigmoid, or give the loss "
            "from_logits=True."
        )
    if (
        loss.needs_probabilities
        and loss.labels != "binary"
        and loss.labels
        and activation != "softmax"
    ):
        return f"is a sigmoid, but the loss {loss.kind!r} needs a softmax over the classes."
    if activation in ("softmax", "sigmoid") and (loss.from_logits or loss.kind.endswith("hinge")):
        if loss.kind == "categorical_hinge":
            return ""
        return (
            f"is a {activation}, but the loss {loss.kind!r} needs raw scores. Pass regression=True "
            "to the space, or end it with a linear layer."
        )
    low, high = _SQUASHING.get(activation, (-np.inf, np.inf))
    reaches = low - 1e-6 <= target.bounds[0] and target.bounds[1] <= high + 1e-6
    if shape == target.shape and not reaches:
        return (
            f"is a {activation}, which stays in [{low}, {high}], but the target runs from "
            f"{target.bounds[0]:g} to {target.bounds[1]:g}. For a regression, pass regression=True "
            "to the space. For classes, use a cross-entropy, or with your own loss the metric "
            "'acc'."
        )
    if loss.kind and activation == "softmax" and not target.sums_to_one:
        return "is a softmax, whose values add up to 1, but those of the target do not."
    return ""


def _observed_activation(model: keras.Model, index: int) -> str:
    """Tell from its values what a user's own last layer gives."""
    probes = [
        np.random.default_rng(0)
        .uniform(0, 1, (16, *(size or 2 for size in tensor.shape[1:])))
        .astype("float32")
        for tensor in model.inputs
    ]
    with keras.StatelessScope(), CHOSEN("The network fails."):
        predicted: Any = model(unwrap(probes), training=False)
    values = np.asarray(keras.tree.flatten(predicted)[index])
    if values.min() < 0 or values.max() > 1:
        return "not bounded to [0, 1]"
    return "softmax" if np.allclose(values.sum(axis=-1), 1, atol=1e-4) else "sigmoid"
