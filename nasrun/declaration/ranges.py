"""From the short forms of a range to ConfigSpace hyperparameters."""

import copy
from collections.abc import Mapping
from typing import Any

import ConfigSpace as cs
from ConfigSpace.hyperparameters import Hyperparameter

from nasrun._util.trees import plain
from nasrun.errors import ConfigError, describe

Range = Hyperparameter[Any, Any]

_SIGMAS = 5  # ConfigSpace needs bounds on a normal distribution
_FORMS = (
    "A range is (low, high), (low, high, 'log-uniform'), a list of choices, "
    "{'mu': ..., 'sigma': ...} or a ConfigSpace hyperparameter."
)


def make_range(value: Any, name: str | None, default: Any) -> Range:
    """Return the ConfigSpace hyperparameter that `value` describes."""
    if isinstance(value, Hyperparameter):
        if name not in (None, value.name):
            raise ConfigError(f"The hyperparameter {value.name!r} cannot be renamed to {name!r}.")
        if default is not None:
            if not value.legal_value(default):
                raise ConfigError(f"The default {default!r} is outside {value}.")
            value = copy.copy(value)
            value.default_value = default
        return value
    if not isinstance(name, str):
        raise ConfigError(f"The range {value!r} needs a name. Received: {name!r}.")
    options = {} if default is None else {"default_value": plain(default)}
    try:
        return _from_short_form(plain(value), name, options)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Cannot search {name!r} over {value!r}. {describe(error)}") from error


def _from_short_form(value: Any, name: str, options: dict[str, Any]) -> Range:
    if isinstance(value, list) and value:
        if all(type(choice) in (int, float) for choice in value):
            return cs.OrdinalHyperparameter(name, value, **options)
        return cs.CategoricalHyperparameter(name, value, **options)
    if isinstance(value, tuple) and value[2:] in ((), ("uniform",), ("log-uniform",)):
        low, high = value[:2]
        options["log"] = value[2:] == ("log-uniform",)
        if type(low) is type(high) is int:
            return cs.UniformIntegerHyperparameter(name, low, high, **options)
        if {type(low), type(high)} <= {int, float}:
            return cs.UniformFloatHyperparameter(name, low, high, **options)
    if isinstance(value, Mapping) and {"mu", "sigma"} <= value.keys():
        mu, reach = value["mu"], _SIGMAS * value["sigma"]
        options = {"lower": mu - reach, "upper": mu + reach, **value, **options}
        if type(mu) is type(reach) is int:
            return cs.NormalIntegerHyperparameter(name, **options)
        return cs.NormalFloatHyperparameter(name, **options)
    raise ValueError(_FORMS)


def listed_values(searched: Range, most: int) -> list[Any] | None:
    """Return every value of a range, or None if it has more than `most`."""
    if searched.size > most:
        return None
    if isinstance(searched, cs.CategoricalHyperparameter):
        return list(plain(list(searched.choices)))
    if isinstance(searched, cs.OrdinalHyperparameter):
        return list(plain(list(searched.sequence)))
    if isinstance(searched, cs.Constant):
        return [searched.value]
    bounded: Any = searched
    return list(range(int(bounded.lower), int(bounded.upper) + 1))


def choices_of(searched: Range) -> list[Any]:
    return listed_values(searched, int(searched.size)) or []


def are_plain(choices: list[Any]) -> bool:
    """Return whether a driver can store and compare these. Others are chosen by their index."""
    return all(choice is None or isinstance(choice, str | int | float) for choice in choices)


def named_by(rule: Any) -> set[str]:
    """Return the names of the ranges in a condition or a forbidden clause."""
    own = {each.name for each in vars(rule).values() if isinstance(each, Hyperparameter)}
    return own.union(*map(named_by, getattr(rule, "components", ())))
