"""The pieces that the ready-made spaces share."""

import itertools
from collections.abc import Iterable, Sequence

import keras

from nasrun.errors import ConfigError
from nasrun.records import output_name
from nasrun.search_spaces.graph.merges import Concatenate
from nasrun.search_spaces.graph.nodes import ConstantNode, Node, VariableNode
from nasrun.search_spaces.graph.operations import Operation, operation
from nasrun.search_spaces.graph.space import SearchSpace, shape_list

Dense = operation(keras.layers.Dense)
Dropout = operation(keras.layers.Dropout)


def decision(options: Iterable[Operation], name: str = "") -> VariableNode:
    """Return a node that chooses among `options`."""
    node = VariableNode(name)
    for option in options:
        node.add_op(option)
    return node


def chain(space: SearchSpace, *nodes: Node) -> Node:
    """Connect each node to the next, and return the last."""
    for source, target in itertools.pairwise(nodes):
        space.connect(source, target)
    return nodes[-1]


def joined(space: SearchSpace, nodes: Sequence[Node]) -> Node:
    """Return a node that gives the outputs of `nodes`, side by side."""
    return nodes[0] if len(nodes) == 1 else ConstantNode(Concatenate(space, nodes))


def add_heads(
    space: SearchSpace, source: Node, regression: bool | Sequence[bool], dropout: float = 0.0
) -> None:
    """End a space with a Dense layer for each target: linear, or else giving probabilities."""
    shapes = shape_list(space.output_shape)
    linear = list(regression) if isinstance(regression, Sequence) else [regression] * len(shapes)
    if len(linear) != len(shapes) or any(flag not in (True, False) for flag in linear):
        raise ConfigError(
            f"regression is True, False, or a list with one of them for each of the "
            f"{len(shapes)} outputs. Received: {regression!r}."
        )
    if not 0 <= dropout < 1:
        raise ConfigError(f"dropout is a rate in [0, 1). Received: {dropout!r}.")
    if dropout:
        source = chain(space, source, ConstantNode(Dropout(dropout)))
    for index, shape in enumerate(shapes):
        # A softmax over one unit always gives 1.
        activation = None if linear[index] else "softmax" if shape[-1] > 1 else "sigmoid"
        head = Dense(shape[-1], activation=activation, name=output_name(index))
        space.connect(source, ConstantNode(head))
