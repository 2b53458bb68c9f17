"""Reads the best candidates of an earlier search's `results.csv`, DeepHyper's or nasrun's."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

from nasrun._util.description import as_data
from nasrun.data.tables.reading import key, read_table
from nasrun.declaration.points import checked_value
from nasrun.declaration.ranges import Range, choices_of
from nasrun.drivers.optuna_trials import to_parameter
from nasrun.drivers.search.algorithms import Parameters
from nasrun.errors import ConfigError, DataError
from nasrun.problem import Problem, searched_by

CANDIDATES = 10


def best_candidates(path: str | os.PathLike[str], problem: Problem) -> list[Parameters]:
    """Return the best rows' parameters. A value now out of range is left to the sampler."""
    space, scored = problem.configuration_space(), []
    for line, row in _rows(Path(path).expanduser()):
        objective = _number(row["objective"])
        if (
            objective is not None
            and math.isfinite(objective)
            and key(row.get("m:status", "ok")) == "ok"
        ):
            scored.append((objective, line, row))
    if not scored:
        raise DataError(f"{path} has no row with a number under 'objective'.")
    candidates: list[Parameters] = []
    for _, line, row in sorted(scored, key=lambda each: -each[0]):
        values = {}
        for name in problem.hyperparameter_names:
            with contextlib.suppress(ConfigError):
                values[name] = _value(space[name], row.get(key(name), ""))
        try:
            values |= searched_by(problem).decisions.values(row["arch_seq"], values)
        except ConfigError as error:
            raise ConfigError(f"{path}, line {line}, is not of this space. {error}") from error
        parameters = {name: to_parameter(space[name], value) for name, value in values.items()}
        candidates += [] if parameters in candidates else [parameters]
        if len(candidates) == CANDIDATES:
            break
    return candidates


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Return each row with its line, as text by the name of its column."""
    table = read_table(path, ["p:arch_seq", "objective"])
    table = table.rename(columns=lambda name: key(name).removeprefix("p:"))
    return [*table.map(lambda cell: str(cell).strip()).to_dict("index").items()]


def _number(cell: str) -> float | None:
    try:
        return float(key(cell).replace(",", "."))  # no such column groups its thousands
    except ValueError:
        return None


def _value(searched: Range, cell: str) -> Any:
    if not hasattr(searched, "lower"):
        for choice in choices_of(searched):
            if str(as_data(choice)).lower() == cell.removeprefix("'").lower():
                return choice
    return checked_value(searched, math.nan if (number := _number(cell)) is None else number)
