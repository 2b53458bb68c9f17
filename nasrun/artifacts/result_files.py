"""A trial's `result.json` and `history.csv`."""

import csv
import dataclasses
import datetime
import functools
import io
import platform
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from nasrun._util.trees import map_leaves
from nasrun.artifacts.files import read_json, write_json, write_text
from nasrun.result import History, Result, series_of

RESULT, HISTORY, SEARCH = "result.json", "history.csv", "search.json"
TABLE, MODEL, NOTES = "results.csv", "model.keras", "notes.txt"
TRIALS = "trials"
_LIBRARIES = "nasrun tensorflow tensorflow-cpu keras numpy scipy scikit-learn pandas".split()


def trial_folder(log_dir: Path, job_id: object) -> Path:
    return log_dir / TRIALS / str(job_id)


def write_result(directory: Path, result: Result) -> None:
    """Record a result. One from before the trial was resumed is kept, under `earlier`."""
    record = {name: value for name, value in vars(result).items() if name != "directory"}
    record["finished"] = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    record["versions"] = library_versions()
    if (directory / RESULT).exists():
        previous = read_json(directory / RESULT)
        record["earlier"] = [*previous.pop("earlier", []), previous]
    if "loss" in result.history:  # a resumed trial may fail before it has read its checkpoint
        write_history(directory, result.history)
    write_json(directory / RESULT, record)


def read_result(directory: Path) -> Result:
    """Return the result that a trial's folder records."""
    record = read_json(directory / RESULT)
    record["objective"] = float(record["objective"])
    for name in record.keys() & {"history", "test"}:
        record[name] = map_leaves(
            lambda leaf: float(leaf) if type(leaf) is str else leaf, record[name]
        )
    names = [field.name for field in dataclasses.fields(Result) if field.name in record]
    return Result(**{name: record[name] for name in names}, directory=directory)


def write_history(directory: Path, history: History) -> None:
    """Write a row for each epoch."""
    columns = series_of(history)
    rows = ([epoch, *row] for epoch, row in enumerate(zip(*columns.values(), strict=True), start=1))
    write_text(directory / HISTORY, csv_text([["epoch", *columns], *rows]))


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    cells = ([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue()


def as_text(cell: str) -> str:
    """Return a user's text such that a spreadsheet does not take it for a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


@functools.cache
def library_versions() -> dict[str, str]:
    found = {
        name: each.version
        for name in _LIBRARIES
        for each in [*metadata.distributions(name=name)][:1]
    }
    return {"python": platform.python_version()} | found
