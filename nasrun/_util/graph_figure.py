"""Draws a directed graph from top to bottom."""

import collections
from collections.abc import Collection
from typing import Any

from matplotlib.figure import Figure

Edge = tuple[Any, Any]


def draw(
    labels: dict[Any, str],
    dashed: dict[Edge, bool],
    marked: Collection[Any] = (),
    row_inches: float = 0.75,
) -> Figure:
    """Return a figure with a box for each label, and a solid or dashed arrow for each edge."""
    positions = _positions(list(labels), list(dashed))
    half_width = max(x for x, _ in positions.values()) + 0.6
    bottom = min(y for _, y in positions.values())
    figure = Figure(figsize=(4 * half_width, row_inches * (1 - bottom)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-half_width, half_width), ylim=(bottom - 0.5, 0.5))
    axes.set_axis_off()
    boxes = {}
    for node, text in labels.items():
        colour = "#ffe2a8" if node in marked else "#dce8f5"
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


def _positions(nodes: list[Any], edges: list[Edge]) -> dict[Any, tuple[float, int]]:
    """Put each node in a row below all its inputs, and centre the rows."""
    depth = dict.fromkeys(nodes, 0)
    for _ in nodes:  # bounded, because optional edges may form a cycle
        late = [(source, node) for source, node in edges if depth[node] <= depth[source]]
        if not late:
            break
        for source, node in late:
            depth[node] = max(depth[node], depth[source] + 1)
    for node in reversed(nodes):  # a skip is easier to read beside the merge that it feeds
        below = [depth[target] for source, target in edges if source == node]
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
