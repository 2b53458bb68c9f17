"""Drive nasrun from Ray Tune."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from optuna.distributions import CategoricalDistribution, IntDistribution

from nasrun.declaration.points import choose_point
from nasrun.distribution.devices import use_threads
from nasrun.drivers.optuna_trials import from_parameter, to_distribution
from nasrun.drivers.point_evaluator import PointEvaluator
from nasrun.errors import NasrunError, missing_extra
from nasrun.problem import Problem
from nasrun.result import Pruner

try:
    from ray import tune
except ModuleNotFoundError as error:
    raise missing_extra("ray") from error

__all__ = ["param_space", "trainable"]


def param_space(problem: Problem) -> dict[str, Any]:
    """Return the problem's space for a `Tuner`.

    A range with a prior appears as its quantile, and a choice among objects as its index.
    """
    space = problem.configuration_space()
    return {name: _domain(to_distribution(searched)) for name, searched in space.items()}


def trainable(problem: Problem, **settings: Any) -> Callable[[dict[str, Any]], None]:
    """Return the function for a `Tuner`. Give that `metric="objective"` and `mode="max"`.

    Each epoch after the warmup reports `objective` and `epoch`, for a scheduler with
    `time_attr="epoch"`. The last report adds `status` and `arch_seq`. A value whose condition does
    not hold is ignored. A failed trial, or a forbidden point, is an error in Tune.

    Args:
        problem: The problem that `param_space` was given.
        settings: Keys to add to every config, such as `log_dir`.
    """
    return tune.with_parameters(
        _trial, evaluator=PointEvaluator(problem, settings), home=Path.cwd()
    )


def _trial(values: dict[str, Any], evaluator: PointEvaluator, home: Path) -> None:
    cpus = tune.get_context().get_trial_resources().required_resources.get("CPU", 1)
    use_threads(max(1, int(cpus)))
    # Tune enters a folder of the trial's own, where relative paths would mean something else.
    with contextlib.chdir(home if home.is_dir() else "."):
        _run(evaluator, values)


def _run(evaluator: PointEvaluator, values: dict[str, Any]) -> None:
    space = evaluator.problem.configuration_space()
    point, _ = choose_point(space, lambda each: from_parameter(each, values[each.name]))
    stops: list[SystemExit] = []

    def on_epoch(epoch: int, objective: float) -> bool:
        try:
            tune.report({"objective": objective, "epoch": epoch})
        except SystemExit as stop:
            stops.append(stop)
        return bool(stops)

    result = evaluator.evaluate(evaluator.config(point), Pruner(on_epoch, is_final=True))
    if stops:
        raise stops[0]
    if result.status != "ok":
        raise NasrunError(f"{result.status}: {result.error}")
    facts: dict[str, Any] = {"status": result.status, "arch_seq": result.arch_seq}
    facts |= {"directory": str(result.directory)} if result.directory else {}
    tune.report({"objective": result.objective, "epoch": result.epochs, **facts})


def _domain(distribution: Any) -> Any:
    if isinstance(distribution, CategoricalDistribution):
        return tune.choice(list(distribution.choices))
    low, high, log = distribution.low, distribution.high, distribution.log
    if isinstance(distribution, IntDistribution):
        return (tune.lograndint if log else tune.randint)(low, high + 1)
    return (tune.loguniform if log else tune.uniform)(low, high)
