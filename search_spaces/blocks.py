"""The pieces that the ready-made spaces share."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import keras

from nasrun._util.history_keys import output_name
from nasrun.errors import ConfigError, suggest
from nasrun.search_spaces.graph.merges import Concatenate
from nasrun.search_spaces.graph.nodes import ConstantNode, MimeNode, Node, VariableNode
from nasrun.search_spaces.graph.operations import Connect, Identity, Operation, operation
from nasrun.search_spaces.graph.space import SearchSpace, Shapes, shape_list
from nasrun.search_spaces.graph.values import ValueNode

Dense = operation(keras.layers.Dense)
Dropout = operation(keras.layers.Dropout)


def decision(options: Iterable[Operation], name: str = "") -> VariableNode:
    """Return a node that chooses among `options`."""
    node = VariableNode(name)
    for option in options:
        node.add_op(option)
    return node


def value(
    space: SearchSpace,
    name: str,
    options: Sequence[Any],
    reference: Any,
    known: Collection[Any] | None = None,
) -> ValueNode:
    """Add a decision among the `options` that a user gave, and return it."""
    if isinstance(options, str) or not isinstance(options, Sequence) or not options:
        raise ConfigError(
            f"The {name} needs a list of options to choose from. Received: {options!r}."
        )
    for option in options:
        if known is not None and option not in known:
            raise ConfigError(f"The {name} cannot be {option!r}. {suggest(option, known)}")
    node = ValueNode(options, name, reference)
    space.add_node(node)
    return node


def either(space: SearchSpace, decision: ValueNode, source_for: Callable[[Any], Node]) -> Node:
    """Return a node that gives the output of the source that the decision's value calls for."""
    node = MimeNode(decision)
    for option in decision.values:
        node.add_op(Connect(space, source_for(option)))
    space.add_node(node)
    return node


def dropout_of(rate: float) -> Operation:
    return Dropout(rate) if rate else Identity()


def one_shape(space: SearchSpace, shapes: Shapes, rank: int, expected: str) -> tuple[int, ...]:
    """Return the only input's or target's shape, which must have so many axes."""
    listed = shape_list(shapes)
    if [len(shape) for shape in listed] != [rank]:
        raise ConfigError(f"{type(space).__name__} needs {expected}. Received: {shapes}.")
    return listed[0]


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
) -> list[Node]:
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
    heads: list[Node] = []
    for index, shape in enumerate(shapes):
        # A softmax over one unit always gives 1.
        activation = None if linear[index] else "softmax" if shape[-1] > 1 else "sigmoid"
        head = Dense(shape[-1], activation=activation, name=output_name(index))
        heads.append(chain(space, source, ConstantNode(head)))
    return heads
