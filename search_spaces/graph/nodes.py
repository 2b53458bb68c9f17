"""The four kinds of node. A node says which operation stands at its place in the graph."""

from collections.abc import Mapping
from typing import Any

from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.operations import Operation, as_operation

Chosen = Mapping["Node", int]


class Node:
    """The base of all nodes."""

    def __init__(self, name: str = "") -> None:
        self.name = name

    def resolve(self, chosen: Chosen) -> Operation:
        """Return this node's operation, given the index chosen at each decision."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})" if self.name else f"{type(self).__name__}()"


class ConstantNode(Node):
    """A node with one fixed operation."""

    def __init__(self, op: Any = None, name: str = "") -> None:
        super().__init__(name)
        self.op: Operation | None = None
        if op is not None:
            self.set_op(op)

    def set_op(self, op: Any) -> None:
        """Set the operation. A merge or a `Connect` draws its edges now."""
        self.op = as_operation(op)
        self.op.init(self)

    def resolve(self, chosen: Chosen) -> Operation:
        if self.op is None:
            raise ConfigError(f"{self} has no operation. Give it one with set_op.")
        return self.op


class OptionsNode(Node):
    """A node whose operation is one of several."""

    def __init__(self, name: str = "") -> None:
        super().__init__(name)
        self.ops: list[Operation] = []

    def add_op(self, op: Any) -> None:
        """Add an option."""
        self.ops.append(as_operation(op))

    @property
    def num_ops(self) -> int:
        """The number of options."""
        return len(self.ops)


class VariableNode(OptionsNode):
    """A decision: the `arch_seq` chooses one of its options."""

    def resolve(self, chosen: Chosen) -> Operation:
        if self not in chosen:
            raise ConfigError(f"{self} is used, but is not in the space. Add it with add_node.")
        return self.ops[chosen[self]]


class MimeNode(OptionsNode):
    """A node with options and weights of its own, which follows the index chosen for `node`."""

    def __init__(self, node: OptionsNode, name: str = "") -> None:
        super().__init__(name)
        self.node: Node = node.node if isinstance(node, MimeNode) else node

    def resolve(self, chosen: Chosen) -> Operation:
        if not isinstance(self.node, VariableNode) or self.node not in chosen:
            raise ConfigError(f"{self} follows {self.node}, which is no decision of this space.")
        if self.num_ops < self.node.num_ops:
            raise ConfigError(
                f"{self} has {self.num_ops} options, but the node that it follows has "
                f"{self.node.num_ops}."
            )
        return self.ops[chosen[self.node]]


class MirrorNode(Node):
    """A node that applies the very layer of `node`, with the same weights, to its own inputs."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = node

    def resolve(self, chosen: Chosen) -> Operation:
        return self.node.resolve(chosen)
