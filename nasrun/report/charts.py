"""The report's charts, each as an SVG image."""

import base64
import io
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from nasrun.report.analysis import pareto_front
from nasrun.result import SCORED

_BEST, _TRAINED, _PRUNED = "#c8501e", "#2b6cb0", "#b0b7c0"
_MOST_BARS = 10


def as_image(figure: Figure) -> str:
    """Return a figure as the address of an image, in which nothing can run."""
    content = io.BytesIO()
    figure.savefig(content, format="svg", bbox_inches="tight")
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def best_so_far(trials: pd.DataFrame) -> Figure:
    axes, trained = _axes("seconds", "objective"), _trained(trials)
    _scatter(axes, trials, "m:timestamp_gather")
    times = [*trained["m:timestamp_gather"], trials["m:timestamp_gather"].max()]
    bests = [*trained.objective.cummax(), trained.objective.max()]
    axes.step(times, bests, where="post", color=_BEST, label="best so far")
    axes.legend(frameon=False)
    return axes.figure


def score_against_size(trials: pd.DataFrame) -> Figure:
    axes, front = _axes("weights", "objective"), pareto_front(_trained(trials))
    _scatter(axes, trials, "m:n_parameters")
    axes.step(
        front["m:n_parameters"],
        front.objective,
        "o-",
        where="post",
        color=_BEST,
        label="Pareto front",
    )
    axes.set_xscale("log")
    axes.legend(frameon=False)
    return axes.figure


def learning_curves(curves: dict[int, list[float]], name: str) -> Figure:
    """Draw one recorded value for some trials, the best first."""
    axes = _axes("epoch", name)
    for place, (job_id, values) in reversed([*enumerate(curves.items())]):
        style = (
            {"color": _BEST, "label": f"trial {job_id}"}
            if not place
            else {"color": _TRAINED, "alpha": 0.35}
        )
        axes.plot(range(1, len(values) + 1), values, **style)
    _leave_out_extremes(axes, pd.Series([value for values in curves.values() for value in values]))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend(frameon=False)
    return axes.figure


def what_mattered(shares: pd.Series) -> Figure:
    axes, top = _axes("share of the variance in rank", ""), shares[:_MOST_BARS][::-1]
    axes.barh(range(len(top)), top, color=_TRAINED)
    axes.set_yticks(range(len(top)), top.index, parse_math=False)
    axes.set_xlim(left=0)
    return axes.figure


def _axes(x_label: str, y_label: str) -> Any:
    axes = Figure(figsize=(5.6, 3.3)).subplots()
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _trained(trials: pd.DataFrame) -> pd.DataFrame:
    return trials[trials["m:status"] == "ok"]


def _scatter(axes: Any, trials: pd.DataFrame, x: str) -> None:
    for status, label, colour in (("pruned", "pruned", _PRUNED), ("ok", "trained", _TRAINED)):
        if len(rows := trials[trials["m:status"] == status]):
            axes.scatter(rows[x], rows.objective, s=14, color=colour, label=label)
    _leave_out_extremes(axes, trials.objective[trials["m:status"].isin(SCORED)])


def _leave_out_extremes(axes: Any, values: pd.Series) -> None:
    """A few hopeless values would flatten all the others."""
    values = values[values.abs() < float("inf")]
    first, third = values.quantile([0.25, 0.75])
    kept = values[values >= first - 4 * (third - first)]
    if len(kept) < len(values) and kept.min() < kept.max():
        margin = (kept.max() - kept.min()) / 15
        axes.set_ylim(kept.min() - margin, kept.max() + margin)
