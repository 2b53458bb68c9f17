"""An Optuna trial as a point of a ConfigSpace, and as a pruner."""

from typing import Any

import ConfigSpace as cs
import optuna
from ConfigSpace.hyperparameters import IntegerHyperparameter, NumericalHyperparameter
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import BaseTrial

from nasrun._util.trees import plain
from nasrun.declaration.points import choose_point
from nasrun.declaration.ranges import Range, are_plain, choices_of
from nasrun.result import Pruner

_EDGE = 1e-9


def suggest_point(trial: BaseTrial, space: cs.ConfigurationSpace) -> dict[str, Any] | None:
    """Return the point that a trial's sampler suggests, or None if a clause forbids it."""
    point, clause = choose_point(space, lambda searched: _suggest(trial, searched))
    return point if clause is None else None


def reporting_to(trial: optuna.Trial, sign: int = 1) -> Pruner:
    """Return a hook that asks a trial's pruner."""

    def on_epoch(epoch: int, objective: float) -> bool:
        trial.report(sign * objective, epoch)
        return trial.should_prune()

    return Pruner(on_epoch)


def to_parameter(searched: Any, value: Any) -> Any:
    """Return what Optuna would suggest in order to mean `value`."""
    if _is_weighted(searched):
        index = choices_of(searched).index(value)
        return float(searched.probabilities[:index].sum() + searched.probabilities[index] / 2)
    if has_prior(searched):
        return min(max(float(_prior(searched).cdf(searched.to_vector(value))), 0.0), 1.0)
    if isinstance(searched, NumericalHyperparameter) or are_plain(choices := choices_of(searched)):
        return value
    return choices.index(value)


def to_distribution(searched: Any) -> Any:
    """Return what a driver chooses from: a range's values, their quantile or their index."""
    if has_prior(searched):  # drivers have uniform distributions only
        return FloatDistribution(0, 1)
    if isinstance(searched, NumericalHyperparameter):
        kind = IntDistribution if isinstance(searched, IntegerHyperparameter) else FloatDistribution
        return kind(plain(searched.lower), plain(searched.upper), log=searched.log)
    choices = choices_of(searched)
    return CategoricalDistribution(choices if are_plain(choices) else range(len(choices)))


def from_parameter(searched: Any, parameter: Any) -> Any:
    """Return the value that a driver's choice means."""
    if _is_weighted(searched):
        ends = searched.probabilities.cumsum()
        return choices_of(searched)[int(ends.searchsorted(min(max(parameter, _EDGE), 1 - _EDGE)))]
    if has_prior(searched):
        return searched.to_value(min(max(_prior(searched).ppf(parameter), _EDGE), 1 - _EDGE))
    is_itself = isinstance(searched, NumericalHyperparameter) or are_plain(choices_of(searched))
    return parameter if is_itself else choices_of(searched)[parameter]


def _suggest(trial: BaseTrial, searched: Range) -> Any:
    domain = to_distribution(searched)
    if isinstance(domain, CategoricalDistribution):
        return from_parameter(searched, trial.suggest_categorical(searched.name, domain.choices))
    suggest: Any = trial.suggest_int if isinstance(domain, IntDistribution) else trial.suggest_float
    return from_parameter(searched, suggest(searched.name, domain.low, domain.high, log=domain.log))


def has_prior(searched: Range) -> bool:
    return hasattr(searched, "sigma") or hasattr(searched, "alpha") or _is_weighted(searched)


def _is_weighted(searched: Range) -> bool:
    return len(set(getattr(searched, "weights", None) or ())) > 1


def _prior(searched: Any) -> Any:
    """Return a normal or beta range's distribution, over ConfigSpace's unit interval."""
    from scipy import stats

    if hasattr(searched, "alpha"):
        return stats.beta(searched.alpha, searched.beta)
    mean = float(searched.to_vector(searched.mu))
    spread = float(searched.sigma / (searched.upper - searched.lower))
    if searched.log:
        spread = abs(float(searched.to_vector(searched.lower + searched.sigma)))
    return stats.truncnorm(-mean / spread, (1 - mean) / spread, mean, spread)
