"""What a search must still be when it is resumed."""

import re
from typing import Any

from nasrun._util.description import as_data, differences
from nasrun.artifacts.files import strict
from nasrun.artifacts.result_files import SEARCH
from nasrun.config import draw_seed
from nasrun.edits import describe_edits, to_record
from nasrun.errors import ConfigError
from nasrun.problem import Problem, searched_by

_MAY_CHANGE = ("limits", "searched", "seed", "strategy")


def describe_problem(problem: Problem) -> dict[str, Any]:
    """Return all that decides the scores, as data that is the same in every process."""
    declared = {key: value for key, value in problem.space.items() if key not in _MAY_CHANGE}
    declared["hyperparameters"].pop("verbose", None)
    space, searched = problem.configuration_space(), searched_by(problem)
    constraints = map(str, [*space.conditions, *space.forbidden_clauses])
    return strict(
        {
            "problem": as_data(declared),
            "constraints": sorted(re.sub(r" at 0x\w+", "", each) for each in constraints),
            "data": searched.fingerprint,
            "space": searched.outline,
            "code": searched.code,
        }
    )


def identify(problem: Problem, seed: int | None, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a search, refusing one whose scores could not join the `stored` ones."""
    given = problem.space.get("seed") if seed is None else seed
    record: dict[str, Any] = {"seed": stored.get("seed", draw_seed()) if given is None else given}
    record |= describe_problem(problem)
    code = to_record(stored, record.pop("code"))
    earlier = {key: stored[key] for key in record if key in stored}
    changes = list(differences(earlier, record)) or describe_edits(stored, code, SEARCH)
    if stored and changes:
        raise ConfigError(f"Cannot resume the search, because {' '.join(changes)}")
    return record | {"code": code}
