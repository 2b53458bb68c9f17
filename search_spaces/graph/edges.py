"""A directed graph without cycles that remembers the order of its nodes and edges."""

import graphlib
from collections.abc import Iterable

from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.nodes import Node


class Graph:
    """Nodes in the order they entered, each with its inputs in the order they were connected."""

    def __init__(self) -> None:
        self.inputs: dict[Node, list[Node]] = {}
        self.consumers: dict[Node, list[Node]] = {}

    def add(self, node: Node) -> None:
        if not isinstance(node, Node):
            raise ConfigError(
                f"A search space holds nodes, such as ConstantNode(op). Received: {node!r}."
            )
        self.inputs.setdefault(node, [])
        self.consumers.setdefault(node, [])

    def connect(self, source: Node, target: Node) -> None:
        self.add(source)
        self.add(target)
        if source in _reachable([target], self.consumers):
            raise ConfigError(f"Connecting {source} to {target} would make a cycle.")
        if source not in self.inputs[target]:
            self.inputs[target].append(source)
            self.consumers[source].append(target)

    def copy(self) -> "Graph":
        twin = Graph()
        twin.inputs = {node: list(nodes) for node, nodes in self.inputs.items()}
        twin.consumers = {node: list(nodes) for node, nodes in self.consumers.items()}
        return twin

    def upstream(self, nodes: Iterable[Node]) -> list[Node]:
        """Return `nodes` and all that they depend on, each after its inputs."""
        needed = _reachable(nodes, self.inputs)
        edges = {node: inputs for node, inputs in self.inputs.items() if node in needed}
        return list(graphlib.TopologicalSorter(edges).static_order())


def _reachable(start: Iterable[Node], edges: dict[Node, list[Node]]) -> set[Node]:
    found = set(start)
    frontier = list(found)
    while frontier:
        new = set(edges[frontier.pop()]) - found
        found |= new
        frontier += new
    return found
