"""Decisions that are plain values, such as a width, and the nodes that depend on them."""

from collections.abc import Callable, Iterable
from typing import Any

from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.nodes import Chosen, Node, VariableNode
from nasrun.search_spaces.graph.operations import Operation, Zero, as_operation


class _Value(Zero):
    def __init__(self, value: Any) -> None:
        self.value = value

    def __str__(self) -> str:
        return str(getattr(self.value, "__name__", self.value))


class ValueNode(VariableNode):
    """A decision among plain values. Add it with `add_node`: it has no edges.

    Args:
        values: The options.
        name: What drawings and messages call it.
        reference: The value that `reference_arch_seq` chooses.
    """

    def __init__(self, values: Iterable[Any], name: str = "", reference: Any = ...) -> None:
        super().__init__(name)
        self.values, self.reference = list(values), reference
        self.ops = [_Value(value) for value in self.values]


class DependentNode(Node):
    """A node whose operation is `make(*values)`, for the values chosen at some value nodes.

    Example:
        >>> from nasrun.search_spaces import SearchSpace, operation
        >>> import keras
        >>> space = SearchSpace((4,), (1,))
        >>> width = ValueNode([8, 16])
        >>> space.add_node(width)
        >>> Dense = operation(keras.layers.Dense)
        >>> space.connect(space.input_nodes[0], DependentNode(lambda w: Dense(2 * w), width))
        >>> space.sample([1]).output.shape
        (None, 32)
    """

    def __init__(self, make: Callable[..., Any], *decisions: ValueNode, name: str = "") -> None:
        super().__init__(name)
        self._make, self.decisions = make, decisions
        # Kept, so that a mirror finds the very same operation.
        self._made: dict[tuple[int, ...], Operation] = {}

    def resolve(self, chosen: Chosen) -> Operation:
        for decision in self.decisions:
            if decision not in chosen:
                raise ConfigError(f"{decision} is used, but is not in the space. Use add_node.")
        indices = tuple(chosen[decision] for decision in self.decisions)
        if indices not in self._made:
            values = (decision.values[chosen[decision]] for decision in self.decisions)
            self._made[indices] = as_operation(self._make(*values))
        return self._made[indices]
