"""Checks a point of a ConfigSpace, whichever driver it comes from."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import ConfigSpace as cs
import numpy as np
from ConfigSpace.hyperparameters import IntegerHyperparameter, NumericalHyperparameter

from nasrun._util.trees import plain
from nasrun.declaration.ranges import Range, choices_of
from nasrun.errors import ConfigError, suggest

_FLOAT32 = 2e-7  # a driver may round a value, or take exp(log(high)) past high


def active_values(space: cs.ConfigurationSpace, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values whose conditions hold. Some drivers also fill in the others."""
    for name in values:
        if name not in space:
            raise ConfigError(f"Nothing searched is called {name!r}. {suggest(name, space)}")

    def given(searched: Range) -> Any:
        if searched.name not in values:
            raise ConfigError(f"There is no value for the searched {searched.name!r}.")
        return values[searched.name]

    active, clause = choose_point(space, given)
    if clause is not None:
        raise ConfigError(f"These values are ruled out by the clause {clause}.")
    return active


def choose_point(
    space: cs.ConfigurationSpace, choose: Callable[[Range], Any]
) -> tuple[dict[str, Any], Any]:
    """Ask for a value of each range whose conditions hold. Also return a forbidding clause."""
    active = {}
    vector = np.full(len(space), np.nan)
    for name, searched in space.items():  # parents come before their children
        if all(each.satisfied_by_vector(vector) for each in space.parent_conditions_of[name]):
            active[name] = checked_value(searched, plain(choose(searched)))
            vector[space.index_of[name]] = searched.to_vector(active[name])
    forbidding = [each for each in space.forbidden_clauses if each.is_forbidden_vector(vector)]
    return active, forbidding[0] if forbidding else None


def checked_value(searched: Range, value: Any) -> Any:
    """Return the value with the type that was declared."""
    if not isinstance(searched, NumericalHyperparameter):
        choices = choices_of(searched)
        equal = [choice for choice in choices if choice is value or choice == value]
        numbers = [choice for choice in choices if type(choice) is type(value) is float]
        if found := equal or [
            each for each in numbers if math.isclose(each, value, rel_tol=_FLOAT32)
        ]:
            return found[0]
    elif type(value) in (int, float):
        whole = isinstance(searched, IntegerHyperparameter)
        low, high = float(searched.lower), float(searched.upper)
        inside = low - _FLOAT32 * abs(low) <= value <= high + _FLOAT32 * abs(high)
        if (low <= value <= high and not value % 1) if whole else inside:
            return int(value) if whole else min(max(float(value), low), high)
    raise ConfigError(f"{value!r} is not a value of the searched {searched}.")
