"""The base class of search spaces."""

import contextvars
import math
import os
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np

from nasrun._util.arch_seq import to_indices
from nasrun._util.history_keys import input_name
from nasrun._util.trees import plain
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.failures import CHOSEN
from nasrun.search_spaces.graph.assembly import Input, assemble
from nasrun.search_spaces.graph.edges import Graph
from nasrun.search_spaces.graph.nodes import ConstantNode, Node, OptionsNode, VariableNode
from nasrun.search_spaces.graph.operations import (
    DeferredLayer,
    Linked,
    Operation,
    is_keras_layer,
    working_copy,
)
from nasrun.search_spaces.graph.values import ValueNode

Shape = tuple[int, ...]
Shapes = Shape | list[Shape]

# While a model is sampled, the edges that chosen operations add go to a copy of the graph.
_sampled: contextvars.ContextVar[Graph] = contextvars.ContextVar("sampled")


def shape_list(shapes: Shapes) -> list[Shape]:
    """Return one shape or several as a list."""
    return shapes if isinstance(shapes, list) else [shapes]


@dataclass(eq=False, repr=False)
class SearchSpace:
    """A graph of nodes that describes many networks. A subclass writes `build`.

    Args:
        input_shape: The shape of one example, or a list of them for several inputs.
        output_shape: The shape of one target, or a list of them for several outputs.
        batch_size: A fixed batch size for the model's inputs.
        seed: The seed of the architectures that `sample()` draws.

    Example:
        >>> from nasrun.search_spaces import ConstantNode, VariableNode, operation
        >>> Dense = operation(keras.layers.Dense)
        >>> class Small(SearchSpace):
        ...     def build(self):
        ...         hidden = VariableNode()
        ...         for units in (8, 16, 32):
        ...             hidden.add_op(Dense(units, activation="relu"))
        ...         self.connect(self.input_nodes[0], hidden)
        ...         self.connect(hidden, ConstantNode(Dense(self.output_shape[0])))
        ...         return self
        >>> Small((4,), (1,)).build().sample([2]).count_params()
        193
    """

    input_shape: Shapes
    output_shape: Shapes
    batch_size: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        self.input_shape, self.output_shape = map(_normalise, (self.input_shape, self.output_shape))
        self.input_nodes = [
            ConstantNode(Input(shape, self.batch_size, input_name(index)), input_name(index))
            for index, shape in enumerate(shape_list(self.input_shape))
        ]
        self.output_node: Node | Sequence[Node] | None = None
        self._rng = np.random.default_rng(self.seed)
        self._graph = Graph()
        for node in self.input_nodes:
            self._graph.add(node)

    def build(self) -> Self | None:
        """Add the nodes and edges. It may return `self`."""
        raise ConfigError(f"{type(self).__name__} needs a build() method that adds its nodes.")

    def add_node(self, node: Node) -> None:
        """Add a node without an edge. Decisions come in the order their nodes were added."""
        _sampled.get(self._graph).add(node)

    def connect(self, node1: Node, node2: Node) -> None:
        """Send the output of `node1` to `node2`, adding them in that order if they are new."""
        _sampled.get(self._graph).connect(node1, node2)

    @property
    def nodes(self) -> list[Node]:
        """All nodes, in the order they entered the graph."""
        return list(self._graph.inputs)

    @property
    def variable_nodes(self) -> list[VariableNode]:
        """The decisions, in the order of an `arch_seq`."""
        return [node for node in self.nodes if isinstance(node, VariableNode)]

    @property
    def num_nodes(self) -> int:
        """The number of decisions."""
        return len(self.variable_nodes)

    @property
    def size(self) -> int:
        """The number of different values that an `arch_seq` can take."""
        return math.prod(last + 1 for _, last in self.choices())

    @property
    def reference_arch_seq(self) -> list[int]:
        """The `arch_seq` of the published network, if each decision has a `reference` value."""
        indices = []
        for node in self.variable_nodes:
            if not isinstance(node, ValueNode) or node.reference is ...:
                raise ConfigError(f"{type(self).__name__} has no reference network.")
            if node.reference not in node.values:
                raise ConfigError(
                    f"The reference network's {node.name} is {node.reference!r}, which is not "
                    f"among the options {node.values}."
                )
            indices.append(node.values.index(node.reference))
        return indices

    def choices(self) -> list[tuple[int, int]]:
        """Return the lowest and the highest index of each decision."""
        for position, node in enumerate(self.variable_nodes):
            if not node.ops:
                raise ConfigError(f"Decision {position}, {node}, has no options. Call add_op.")
        return [(0, node.num_ops - 1) for node in self.variable_nodes]

    def sample(self, arch_seq: Any = None) -> keras.Model:
        """Return a fresh model for `arch_seq`, or for a random one. The space is not changed.

        Raises:
            ArchitectureError: If this candidate cannot be built.
            ConfigError: For a mistake in an operation that every candidate has.
        """
        indices = to_indices(arch_seq, self.choices(), self._rng)
        chosen: dict[Node, int] = dict(zip(self.variable_nodes, indices, strict=True))
        graph = self._graph.copy()
        copies: dict[int, Any] = {}

        def operation_of(node: Node) -> Operation:
            return working_copy(node.resolve(chosen), copies)

        token = _sampled.set(graph)
        try:
            for node in self.nodes:
                if isinstance(node, OptionsNode):
                    _choose(operation_of(node), node)
        finally:
            _sampled.reset(token)
        return assemble(graph, self.input_nodes, self._outputs(graph), operation_of)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw the space to a `.png`, `.svg` or `.pdf` file, or write Graphviz text to a `.dot`."""
        from nasrun.search_spaces.graph.drawing import draw_graph

        draw_graph(self._graph, self._optional_edges(), path)

    def _optional_edges(self) -> list[tuple[Node, Node]]:
        return [
            (source, node)
            for node in self.nodes
            if isinstance(node, OptionsNode)
            for op in node.ops
            if isinstance(op, Linked)
            for source in op.sources
        ]

    def _outputs(self, graph: Graph) -> list[Node]:
        if self.output_node is not None:
            given = self.output_node
            return list(given) if isinstance(given, Sequence) else [given]
        ends = [node for node, consumers in graph.consumers.items() if not consumers]
        ends = [node for node in ends if not isinstance(node, ValueNode)]
        if len(ends) > len(shape_list(self.output_shape)):
            # A node that only an option which was not chosen would read is no output.
            unread = {source for source, _ in self._optional_edges()}
            return [node for node in ends if node not in unread]
        return ends


def has_fixed_outputs(space: SearchSpace) -> bool:
    """Return whether every candidate ends in the same Keras layers."""
    return all(
        isinstance(node, ConstantNode) and is_keras_layer(node.op)
        for node in space._outputs(space._graph)
    )


def outline(space: SearchSpace) -> str:
    """Return words that change when a layer or an option does. Stored searches depend on them."""

    def words(op: Operation | None) -> list[Any]:
        if isinstance(op, DeferredLayer):
            given = [op.cls.__name__, *op.args, *op.kwargs.values()]
        else:
            given = [getattr(op, "value", None)]
        return [each for each in plain(given) if isinstance(each, str | int | float)]

    nodes = [getattr(node, "ops", [getattr(node, "op", None)]) for node in space.nodes]
    checksum = zlib.crc32(repr([[*map(words, ops)] for ops in nodes]).encode())
    return f"{space.num_nodes} decisions with checksum {checksum:08x}"


def _choose(op: Operation, node: Node) -> None:
    with CHOSEN("", ArchitectureError):  # as a cycle that only this combination of options makes
        op.init(node)


def _normalise(shapes: Any) -> Shapes:
    if len(shapes) and isinstance(shapes[0], list | tuple):
        return [tuple(shape) for shape in shapes]
    return tuple(shapes)
