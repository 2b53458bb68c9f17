"""Turns a graph whose decisions are made into a Keras model."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import keras

from nasrun._tf import private
from nasrun._util.trees import unwrap
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.failures import CHOSEN, SHARED, is_a_slip
from nasrun.search_spaces.graph.edges import Graph
from nasrun.search_spaces.graph.nodes import ConstantNode, Node
from nasrun.search_spaces.graph.operations import DeferredLayer, Operation


class Input(Operation):
    """One input of the model."""

    def __init__(self, shape: tuple[int, ...], batch_size: int | None, name: str) -> None:
        self.shape, self.batch_size, self.name = shape, batch_size, name

    def __call__(self, inputs: list[Any], **kwargs: Any) -> Any:
        return keras.Input(self.shape, self.batch_size, name=self.name)

    def __str__(self) -> str:
        return str(self.shape)


def assemble(
    graph: Graph,
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    operation_of: Callable[[Node], Operation],
) -> keras.Model:
    """Apply the operation of each node that the outputs depend on."""
    if any(node not in graph.inputs for node in outputs):
        raise ConfigError("The space's output_node is not connected to it.")
    tensors: dict[Node, list[Any]] = {}
    for node in graph.upstream([*inputs, *outputs]):
        op = operation_of(node)
        made = _apply(
            op, [tensor for source in graph.inputs[node] for tensor in tensors[source]], node
        )
        tensors[node] = [tensor for tensor in keras.tree.flatten(made) if tensor is not None]
        for tensor in tensors[node]:
            if any(size is not None and size < 1 for size in tensor.shape):
                raise ArchitectureError(f"{op} shrinks its input to {tuple(tensor.shape[1:])}.")
    sources = [tensors[node][0] for node in inputs]
    ends = _in_target_order([tensor for node in outputs for tensor in tensors[node]])
    if not ends:
        raise ArchitectureError("No tensor reaches the output.")
    with CHOSEN("", ArchitectureError):
        return keras.Model(unwrap(sources), unwrap(ends))


def _apply(op: Operation, inputs: list[Any], node: Node) -> Any:
    """An error is the candidate's, unless it would arise in every one, whatever its shapes."""
    is_fixed = isinstance(node, ConstantNode)
    if is_fixed and isinstance(op, DeferredLayer):
        with SHARED(f"Cannot make {op}."):
            op.make()
    try:
        with CHOSEN("", ArchitectureError):
            return op(inputs)
    except ArchitectureError as error:
        cause: Any = error.__cause__
        if is_fixed and private.is_tf_op_on_keras_tensor(error):
            advice = "An operation applies a `tf` op to a symbolic tensor. Use keras.ops instead."
            raise ConfigError(advice) from cause
        if is_fixed and (is_a_slip(cause) or isinstance(cause, ConfigError)):
            raise ConfigError(f"An operation has a mistake. {error}") from cause
        raise


def _in_target_order(tensors: list[Any]) -> list[Any]:
    """Put a layer named `output_i` in place `i`. The others keep their order."""
    named: dict[int, Any] = {}
    others = []
    for tensor in tensors:
        match = re.fullmatch(r"output_(\d+)", private.producer(tensor)[0].name)
        if match and int(match[1]) < len(tensors) and int(match[1]) not in named:
            named[int(match[1])] = tensor
        else:
            others.append(tensor)
    return [named[place] if place in named else others.pop(0) for place in range(len(tensors))]
