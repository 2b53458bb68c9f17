"""What tells one search from another."""

import re
from typing import Any

from nasrun._util.description import as_data
from nasrun.artifacts.files import strict
from nasrun.artifacts.resume import changed_facts, refuse
from nasrun.config import decisive_settings, draw_seed
from nasrun.problem import Problem, searched_by


def describe_problem(problem: Problem) -> dict[str, Any]:
    """Return all that decides the scores but code, as data that is the same in every process."""
    searched = searched_by(problem, anew=True)  # in a notebook, the data or the space may change
    constraints = map(str, [*searched.space.conditions, *searched.space.forbidden_clauses])
    return strict(
        {
            "problem": as_data(decisive_settings(problem.space, "seed")),
            "constraints": sorted(re.sub(r" at 0x\w+", "", each) for each in constraints),
            "data": searched.fingerprint,
            "space": searched.outline,
        }
    )


def identify(problem: Problem, seed: int | None, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the record of a search, refusing one whose scores could not join the `stored` ones."""
    given = problem.space.get("seed") if seed is None else seed
    record: dict[str, Any] = {"seed": stored.get("seed", draw_seed()) if given is None else given}
    record |= describe_problem(problem)
    if stored:
        earlier = stored | {"problem": decisive_settings(stored["problem"], "seed")}
        refuse("the search", changed_facts(earlier, record))
    return record
