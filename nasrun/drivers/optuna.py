"""Drive nasrun from an Optuna study."""

import math
from collections.abc import Callable
from typing import Any

import optuna

from nasrun.drivers.optuna_trials import reporting_to, suggest_point
from nasrun.drivers.point_evaluator import PointEvaluator
from nasrun.problem import Problem
from nasrun.workers.pool import Workers

__all__ = ["objective"]


def objective(
    problem: Problem, workers: Workers | None = None, **settings: Any
) -> Callable[[optuna.Trial], float]:
    """Return the function for `study.optimize`.

    It gives the objective, negated if the study minimises, and asks the study's pruner after each
    epoch. A failed trial gives NaN, which Optuna records as a failure, and a forbidden point is
    pruned. A trial's `user_attrs` has its `status`, `error`, `arch_seq` and `hyperparameters`.

    Args:
        problem: The problem, whose space and conditions Optuna searches.
        workers: Where to train, if not in this process. Give `optimize` as many `n_jobs`.
        settings: Keys to add to every config, such as `log_dir`.
    """
    evaluator, space = PointEvaluator(problem, settings), problem.configuration_space()

    def evaluate(trial: optuna.Trial) -> float:
        point = suggest_point(trial, space)
        if point is None:
            raise optuna.TrialPruned("A forbidden clause rules this point out.")
        sign = 1 if trial.study.direction == optuna.study.StudyDirection.MAXIMIZE else -1
        job = evaluator.config(point), reporting_to(trial, sign)
        result = workers.submit(*job).result() if workers else evaluator.evaluate(*job)
        for name in ("status", "error", "arch_seq", "hyperparameters", "seed"):
            trial.set_user_attr(name, getattr(result, name))
        if result.directory:
            trial.set_user_attr("directory", str(result.directory))
        if result.status == "pruned":
            raise optuna.TrialPruned
        return sign * result.objective if result.status == "ok" else math.nan

    return evaluate
