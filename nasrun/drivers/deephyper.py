"""Drive nasrun from a current DeepHyper search."""

import functools
import math
from collections.abc import Callable
from typing import Any

from nasrun.drivers.point_evaluator import PointEvaluator
from nasrun.errors import missing_extra
from nasrun.problem import Problem
from nasrun.result import SCORED, Pruner

try:
    from deephyper.evaluator import JobStatus
    from deephyper.hpo import HpProblem
except ModuleNotFoundError as error:
    raise missing_extra("deephyper") from error

__all__ = ["hp_problem", "run_function"]


def hp_problem(problem: Problem) -> HpProblem:
    """Return the problem's space, with its conditions, for a DeepHyper search."""
    return HpProblem(problem.configuration_space())


def run_function(problem: Problem, **settings: Any) -> Callable[[Any], dict[str, Any]]:
    """Return the function for `Evaluator.create`.

    It passes each epoch to the search's stopper. A failure is reported as `F_<status>`.

    Args:
        problem: The problem that `hp_problem` was given.
        settings: Keys to add to every config, such as `log_dir`.
    """
    return functools.update_wrapper(
        functools.partial(_run, PointEvaluator(problem, settings)), _run, updated=()
    )


def _run(evaluator: PointEvaluator, job: Any) -> dict[str, Any]:
    def on_epoch(epoch: int, objective: float) -> bool:
        job.record(epoch, objective)
        return bool(job.stopped()) or job.status is JobStatus.CANCELLING  # its time is up

    result = evaluator.evaluate(evaluator.config(job.parameters), Pruner(on_epoch))
    scored = result.status in SCORED and math.isfinite(result.objective)
    metadata = {
        "status": result.status,
        "budget": result.epochs,
        "n_parameters": result.n_parameters,
    }
    return {"objective": result.objective if scored else f"F_{result.status}", "metadata": metadata}
