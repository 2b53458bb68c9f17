"""Writes `report.html`: one file that needs no network."""

import os
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from nasrun._util.graph_figure import draw
from nasrun._util.history_keys import find_recorded
from nasrun._util.text import read_text
from nasrun.artifacts.files import read_json, storage_errors, write_text
from nasrun.artifacts.result_files import MODEL, NOTES, SEARCH, TABLE, read_result, trial_folder
from nasrun.errors import StorageError
from nasrun.objective import objective_key
from nasrun.report import analysis, charts
from nasrun.result import Result, series_of

_CURVES = 10


def write_report(directory: str | os.PathLike[str]) -> Path:
    """Write the report of a search, which may still be running, and return its path."""
    directory = Path(directory).expanduser()
    if not (directory / SEARCH).exists():
        raise StorageError(f"{directory} is not the folder of a search: it has no {SEARCH}.")
    record = read_json(directory / SEARCH)
    with storage_errors("read", directory / TABLE):
        trials = pd.read_csv(directory / TABLE, keep_default_na=False, na_values=[""])
    context: dict[str, Any] = {
        "name": directory.absolute().name,
        "objective": record["problem"].get("objective"),
        "counts": trials["m:status"].value_counts().to_dict(),
        "failures": analysis.failures_by_cause(trials),
        "columns": [name.split(":", 1)[-1] for name in trials],
        "rows": trials.sort_values("objective", ascending=False).to_numpy(object, na_value=""),
    }
    if (directory / NOTES).exists():
        context["notes"] = read_text(directory / NOTES).splitlines()
    if record["best"] is not None:
        context |= _about_the_best(directory, trials, str(context["objective"]))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    write_text(directory / "report.html", templates.get_template("report.html").render(context))
    return directory / "report.html"


def _curve_of(objective: str, best: Result) -> str:
    """Return the series that the objective reads, under whatever spelling, or else a loss."""
    names = list(series_of(best.history))
    loss = "val_loss" if "val_loss" in names else "loss"
    return find_recorded(objective_key(objective), names) or loss


def _about_the_best(directory: Path, trials: pd.DataFrame, objective: str) -> dict[str, Any]:
    leaders = trials[trials["m:status"] == "ok"].nlargest(_CURVES, "objective").job_id
    results = {job_id: read_result(trial_folder(directory, job_id)) for job_id in leaders}
    best = results[leaders.iloc[0]]
    name = _curve_of(objective, best)
    curves = {job_id: result.history[name] for job_id, result in results.items()}
    figures = {
        "Best so far": charts.best_so_far(trials),
        "Learning curves of the best trials": charts.learning_curves(curves, name),
        "Score against size": charts.score_against_size(trials),
        "Which decisions mattered": charts.what_mattered(analysis.importances(trials)),
    }
    model, network = trial_folder(directory, leaders.iloc[0]) / MODEL, None
    if model.exists():
        labels, edges = analysis.network_of(model)
        network = charts.as_image(draw(labels, dict.fromkeys(edges, False), row_inches=0.45))
    images = {title: charts.as_image(figure) for title, figure in figures.items()}
    return {"best": best, "best_id": leaders.iloc[0], "charts": images, "network": network}
