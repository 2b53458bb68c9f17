"""Drive nasrun from SMAC."""

from collections.abc import Callable
from typing import Any

from nasrun.config import Config
from nasrun.drivers.session import Session
from nasrun.errors import NasrunError, missing_extra
from nasrun.problem import Problem
from nasrun.training.recipe import Recipe

try:
    from smac import Scenario
except ModuleNotFoundError as error:
    raise missing_extra("smac") from error

__all__ = ["scenario", "target_function"]

_HIGHEST_COST = 1e30


def scenario(problem: Problem, **options: Any) -> Scenario:
    """Return a SMAC scenario over the problem's space, with its conditions.

    Args:
        problem: The problem.
        options: Those of `smac.Scenario`. Budgets are numbers of epochs.
    """
    space = problem.configuration_space()
    penalty = Recipe(Config.parse(problem.to_config(space.get_default_configuration()))).penalties
    # SMAC's own cost of a crash is infinite, which its model of the costs cannot be fitted to.
    defaults: Any = {"deterministic": True, "crash_cost": min(-penalty.failed, _HIGHEST_COST)}
    return Scenario(space, **defaults | options)


def target_function(problem: Problem, **settings: Any) -> Callable[..., Any]:
    """Return the function for a SMAC facade.

    Its cost is the negated objective. A budget, if SMAC gives one, is the number of epochs. A
    failed trial is a crash for SMAC. SMAC would count a mistake in the problem as one more crash,
    so that ends the program with `SystemExit`.

    Args:
        problem: The problem that `scenario` was given. Without a seed of its own, it gets SMAC's.
        settings: Keys to add to every config, such as `log_dir`.
    """
    session = Session(problem, settings)

    def cost(point: Any, seed: int = 0, budget: float | None = None) -> tuple[float, Any]:
        try:
            config: Any = {"seed": seed} | session.config(point)
            if budget is not None:
                config["hyperparameters"]["num_epochs"] = max(1, round(budget))
            result = session.evaluate(config)
        except NasrunError as error:
            raise SystemExit(f"{type(error).__name__}: {error}") from error
        if result.status != "ok":
            raise NasrunError(f"{result.status}: {result.error}")
        return -result.objective, {
            "arch_seq": result.arch_seq,
            "epochs": len(result.history["loss"]),
        }

    return cost
