"""Draws a search space: a box for each node, and dashed arrows for edges that options add."""

import collections
import os
from pathlib import Path

from matplotlib.figure import Figure

from nasrun.errors import ConfigError
from nasrun.search_spaces.graph.edges import Graph
from nasrun.search_spaces.graph.nodes import ConstantNode, MimeNode, Node, OptionsNode, VariableNode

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
        _figure(labels, dashed).savefig(path, bbox_inches="tight")
    else:
        raise ConfigError(f"Cannot draw to {path.name!r}. Use .dot, {', '.join(_PICTURES)}.")


def _label(node: Node, decisions: list[VariableNode]) -> str:
    if isinstance(node, OptionsNode):
        decision = node.node if isinstance(node, MimeNode) else node
        number = f"#{decisions.index(decision)}" if decision in decisions else "?"
        kinds = dict.fromkeys(str(op).split("(")[0] for op in node.ops)
        title = f"follows {number}" if decision is not node else f"{number}: {node.num_ops} options"
        text = f"{title}\n{' | '.join(kinds)}"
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


def _positions(nodes: list[Node], edges: list[Edge]) -> dict[Node, tuple[float, int]]:
    """Put each node in a row below all its inputs, and centre the rows."""
    depth = dict.fromkeys(nodes, 0)
    for _ in nodes:  # bounded, because optional edges may form a cycle
        late = [(source, node) for source, node in edges if depth[node] <= depth[source]]
        if not late:
            break
        for source, node in late:
            depth[node] = max(depth[node], depth[source] + 1)
    for node in reversed(nodes):  # a skip is easier to read beside the merge that it feeds
        below = [depth[target] for source, target in edges if source is node]
        if below and depth[node]:
            depth[node] = max(depth[node], min(below) - 1)
    rows = collections.defaultdict(list)
    for node in nodes:
        rows[depth[node]].append(node)
    return {
        node: (column - (len(row) - 1) / 2, -level)
        for level, row in rows.items()
        for column, node in enumerate(row)
    }


def _figure(labels: dict[Node, str], dashed: dict[Edge, bool]) -> Figure:
    positions = _positions(list(labels), list(dashed))
    half_width = max(x for x, _ in positions.values()) + 0.6
    bottom = min(y for _, y in positions.values())
    figure = Figure(figsize=(4 * half_width, 0.75 * (1 - bottom)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-half_width, half_width), ylim=(bottom - 0.5, 0.5))
    axes.set_axis_off()
    boxes = {}
    for node, text in labels.items():
        colour = "#ffe2a8" if isinstance(node, VariableNode) else "#dce8f5"
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "#555"}
        boxes[node] = axes.text(
            *positions[node], text, ha="center", va="center", size=8, bbox=box, parse_math=False
        )
    for (source, node), is_dashed in dashed.items():
        bend = 0.35 if positions[source][1] - positions[node][1] > 1 else 0
        arrow = {
            "arrowstyle": "->",
            "color": "#999" if is_dashed else "#333",
            "linestyle": "--" if is_dashed else "-",
            "connectionstyle": f"arc3,rad={bend if positions[node][0] < 0 else -bend}",
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[node].get_bbox_patch(),
        }
        axes.annotate("", positions[node], positions[source], arrowprops=arrow, zorder=4)
    return figure
