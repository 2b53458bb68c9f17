"""Draws a search space: a box for each node, and dashed arrows for edges that options add."""

import os
from pathlib import Path

from nasrun._util.graph_figure import draw
from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.edges import Graph
from nasrun.search_spaces.graph.nodes import ConstantNode, MimeNode, Node, OptionsNode, VariableNode
from nasrun.search_spaces.graph.values import DependentNode

Edge = tuple[Node, Node]
_PICTURES = (".png", ".svg", ".pdf")


def draw_graph(graph: Graph, optional: list[Edge], path: str | os.PathLike[str]) -> None:
    """Write the drawing in the format that the path's suffix names."""
    path = Path(path)
    fixed = [(source, node) for node, sources in graph.inputs.items() for source in sources]
    dashed = dict.fromkeys(optional, True) | dict.fromkeys(fixed, False)
    nodes = list(dict.fromkeys([*graph.inputs, *(source for source, _ in optional)]))
    decisions = [node for node in nodes if isinstance(node, VariableNode)]
    labels = {node: _label(node, decisions) for node in nodes}
    if path.suffix.lower() in (".dot", ".gv"):
        path.write_text(_dot(labels, dashed), encoding="utf-8")
    elif path.suffix.lower() in _PICTURES:
        draw(labels, dashed, decisions).savefig(path, bbox_inches="tight")
    else:
        raise ConfigError(f"Cannot draw to {path.name!r}. Use .dot, {', '.join(_PICTURES)}.")


def _label(node: Node, decisions: list[VariableNode]) -> str:
    if isinstance(node, OptionsNode):
        decision = node.node if isinstance(node, MimeNode) else node
        number = f"#{decisions.index(decision)}" if decision in decisions else "?"
        kinds = dict.fromkeys(str(op).split("(")[0] for op in node.ops)
        title = f"follows {number}" if decision is not node else f"{number}: {node.num_ops} options"
        text = f"{title}\n{' | '.join(kinds)}"
    elif isinstance(node, DependentNode):
        kind = str(node.resolve(dict.fromkeys(node.decisions, 0))).split("(")[0]
        text = f"{kind}\nby {', '.join(each.name or '?' for each in node.decisions)}"
    else:
        text = str(node.op) if isinstance(node, ConstantNode) else "Mirror"
    return f"{node.name}\n{text}".strip()


def _dot(labels: dict[Node, str], dashed: dict[Edge, bool]) -> str:
    numbers = {node: number for number, node in enumerate(labels)}
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    lines = [
        f'{numbers[node]} [label="{text.translate(escapes)}"];' for node, text in labels.items()
    ]
    lines += [
        f"{numbers[source]} -> {numbers[node]}{' [style=dashed]' if is_dashed else ''};"
        for (source, node), is_dashed in dashed.items()
    ]
    return "digraph {\n  node [shape=box];\n  " + "\n  ".join(lines) + "\n}\n"
