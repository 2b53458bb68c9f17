"""The architecture's decisions as ConfigSpace hyperparameters."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ConfigSpace as cs
import numpy as np

from nasrun._util.arch_seq import to_indices
from nasrun.declaration.ranges import Range, listed_values
from nasrun.errors import ConfigError

_PREFIX = "arch_"
_MOST_VARIANTS = 512


def decision_name(position: int) -> str:
    """Return the name of a decision. Names sort in the order of an `arch_seq`."""
    return f"{_PREFIX}{position:04d}"


def is_decision(name: str) -> bool:
    return name.startswith(_PREFIX) and name.removeprefix(_PREFIX).isdigit()


class Decisions:
    """The decisions of a space, whose own keywords may be searched.

    Where a keyword such as `num_layers` changes the decisions, there are as many as the largest
    variant has, each with the most options that any variant gives it.

    Args:
        count_options: Gives the number of options at each decision, for values of `ranges`.
        ranges: The searched keywords that may reach the space.
    """

    def __init__(
        self, count_options: Callable[[dict[str, Any]], list[int]], ranges: Sequence[Range]
    ) -> None:
        usual = count_options({})
        self._shaping = [
            searched
            for searched in ranges
            if any(count_options({searched.name: value}) != usual for value in _probes(searched))
        ]
        names = [searched.name for searched in self._shaping]
        if math.prod(searched.size for searched in self._shaping) > _MOST_VARIANTS:
            raise ConfigError(
                f"The searched {names} change the space's decisions, so together they may have at "
                f"most {_MOST_VARIANTS} values."
            )
        points = itertools.product(*(_probes(each, _MOST_VARIANTS) for each in self._shaping))
        self._variants = [
            (list(point), count_options(dict(zip(names, point, strict=True)))) for point in points
        ]
        columns = itertools.zip_longest(*(options for _, options in self._variants), fillvalue=0)
        self._widths = [max(column) for column in columns]

    def add_to(self, space: cs.ConfigurationSpace) -> None:
        """Add the decisions. One that only some variants have is conditional, if it can be."""
        decisions = [
            cs.CategoricalHyperparameter(decision_name(position), range(width))
            for position, width in enumerate(self._widths)
        ]
        conditions = []
        for position, decision in enumerate(decisions if len(self._shaping) == 1 else []):
            having = [point[0] for point, options in self._variants if position < len(options)]
            if len(having) < len(self._variants):
                conditions.append(cs.InCondition(decision, self._shaping[0], having))
        space.add(decisions, conditions)

    def options(self, values: Mapping[str, Any]) -> list[int]:
        """Return the number of options at each decision of the variant that `values` choose."""
        point = [values.get(each.name, each.default_value) for each in self._shaping]
        return next(options for known, options in self._variants if known == point)

    def arch_seq(self, values: Mapping[str, Any]) -> list[int]:
        """Return the `arch_seq` of a point. An inactive decision takes its first option."""
        return [
            values.get(decision_name(position), 0) * count // self._widths[position]
            for position, count in enumerate(self.options(values))
        ]

    def values(self, arch_seq: Any, values: Mapping[str, Any]) -> dict[str, int]:
        """Return a value for every decision, such that `arch_seq` gives the same indices back."""
        result = {decision_name(position): 0 for position in range(len(self._widths))}
        options = self.options(values)
        indices = to_indices(
            arch_seq, [(0, count - 1) for count in options], np.random.default_rng()
        )
        for position, (index, count) in enumerate(zip(indices, options, strict=True)):
            result[decision_name(position)] = -(-index * self._widths[position] // count)
        return result


def _probes(searched: Any, most: int = 16) -> list[Any]:
    listed = listed_values(searched, most if hasattr(searched, "lower") else int(searched.size))
    return listed or [searched.lower, searched.upper]
