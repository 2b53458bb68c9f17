"""Drive nasrun from Ray Tune."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ConfigSpace.hyperparameters import IntegerHyperparameter, NumericalHyperparameter

from nasrun.declaration.points import choose_point
from nasrun.declaration.ranges import are_plain, choices_of
from nasrun.distribution.devices import use_threads
from nasrun.drivers.optuna_trials import from_quantile, has_prior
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
    return {name: _domain(searched) for name, searched in problem.configuration_space().items()}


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
    def value_of(searched: Any) -> Any:
        value = values[searched.name]
        if has_prior(searched):
            return from_quantile(searched, value)
        return choices_of(searched)[value] if _goes_by_index(searched) else value

    config = evaluator.config(choose_point(evaluator.problem.configuration_space(), value_of)[0])
    stops: list[SystemExit] = []

    def on_epoch(epoch: int, objective: float) -> bool:
        try:
            tune.report({"objective": objective, "epoch": epoch})
        except SystemExit as stop:
            stops.append(stop)
        return bool(stops)

    result = evaluator.evaluate(config, Pruner(on_epoch, is_final=True))
    if stops:
        raise stops[0]
    if result.status != "ok":
        raise NasrunError(f"{result.status}: {result.error}")
    facts: dict[str, Any] = {"status": result.status, "arch_seq": result.arch_seq}
    facts |= {"directory": str(result.directory)} if result.directory else {}
    tune.report({"objective": result.objective, "epoch": result.epochs, **facts})


def _goes_by_index(searched: Any) -> bool:
    return not (isinstance(searched, NumericalHyperparameter) or are_plain(choices_of(searched)))


def _domain(searched: Any) -> Any:
    if has_prior(searched):
        return tune.uniform(0, 1)
    if not isinstance(searched, NumericalHyperparameter):
        choices = choices_of(searched)
        return tune.choice([*range(len(choices))] if _goes_by_index(searched) else choices)
    if isinstance(searched, IntegerHyperparameter):
        whole: Any = tune.lograndint if searched.log else tune.randint
        return whole(int(searched.lower), int(searched.upper) + 1)
    real: Any = tune.loguniform if searched.log else tune.uniform
    return real(float(searched.lower), float(searched.upper))
