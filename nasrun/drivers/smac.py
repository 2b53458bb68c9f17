"""Drive nasrun from SMAC."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from typing import Any

from nasrun.components.spec import resolve
from nasrun.config import Config
from nasrun.drivers.identity import describe_problem
from nasrun.drivers.point_evaluator import PointEvaluator
from nasrun.errors import ConfigError, NasrunError, missing_extra
from nasrun.evaluation import run_trial
from nasrun.problem import Problem
from nasrun.result import series_of

try:
    from smac import Scenario
except ModuleNotFoundError as error:
    raise missing_extra("smac") from error

__all__ = ["scenario", "target_function"]

_HIGHEST_COST = 1e30
_PROBES = 8


def scenario(problem: Problem, **options: Any) -> Scenario:
    """Return a SMAC scenario over the problem's space, with its conditions.

    Args:
        problem: The problem.
        options: Those of `smac.Scenario`. Budgets are numbers of epochs.
    """
    if options.get("trial_walltime_limit") or options.get("trial_memory_limit"):
        raise ConfigError("For a limit, SMAC would fork a running TensorFlow. Use problem.limits.")
    space = problem.configuration_space()
    config = problem.to_config(space.get_default_configuration())
    # SMAC goes on with any earlier run of the same scenario, and sees only the space of a problem.
    identity = [describe_problem(problem), problem.space.get("seed"), _behaviour(problem)]
    space.name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]
    penalty = resolve(Config.parse(config)).penalties
    # SMAC's own cost of a crash is infinite, which its model of the costs cannot be fitted to.
    defaults: Any = {"deterministic": True, "crash_cost": min(-penalty.failed, _HIGHEST_COST)}
    return Scenario(space, **defaults | options)


def target_function(problem: Problem, **settings: Any) -> Callable[..., Any]:
    """Return the function for a SMAC facade.

    Its cost is the negated objective. A budget, if SMAC gives one, is the number of epochs. A
    failed trial is a crash for SMAC. SMAC would count any other error as one more crash,
    so that ends the program with `SystemExit`.

    Args:
        problem: The problem that `scenario` was given. Without a seed of its own, it gets SMAC's.
        settings: Keys to add to every config, such as `log_dir`.
    """
    evaluator = PointEvaluator(problem, settings)

    def cost(point: Any, seed: int = 0, budget: float | None = None) -> tuple[float, Any]:
        try:
            config: Any = {"seed": seed} | evaluator.config(point)
            if budget is not None:
                config["hyperparameters"]["num_epochs"] = max(1, round(budget))
            result = evaluator.evaluate(config)
        except Exception as error:
            raise SystemExit(f"{type(error).__name__}: {error}") from error
        if result.status != "ok":
            raise NasrunError(f"{result.status}: {result.error}")
        return -result.objective, {"arch_seq": result.arch_seq, "epochs": result.epochs}

    return cost


def _behaviour(problem: Problem) -> list[str]:
    """Return what one step of a candidate measures, so that an edit to a user's code shows."""
    points = problem.configuration_space(seed=0).sample_configuration(_PROBES)
    for point in points:
        config: Any = problem.to_config(point) | {"seed": 0, "limits": None}
        config["hyperparameters"]["num_steps"] = 1
        with tempfile.TemporaryDirectory() as log_dir:
            result = run_trial(Config.parse(config | {"log_dir": log_dir}))
        if result.status == "ok":
            break
    return [f"{each[0]:.3g}" for name, each in series_of(result.history).items() if name != "time"]
