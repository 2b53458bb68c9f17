"""Which candidate to try next. Each algorithm is an Optuna sampler, with some values fixed."""

import collections
import itertools
import random
from collections.abc import Callable
from typing import Any

import ConfigSpace as cs
import numpy as np
import optuna

from nasrun.declaration.decisions import is_decision
from nasrun.declaration.points import choose_point
from nasrun.declaration.ranges import listed_values
from nasrun.drivers.optuna_trials import to_parameter
from nasrun.drivers.search.surrogate import Surrogate
from nasrun.errors import ConfigError, suggest

Parameters = dict[str, Any]

_POPULATION, _TOURNAMENT = 20, 5
_RANDOM_STARTS, _RECENT_TRIALS, _CHILDREN = 6, 60, 96
_LONGEST_GRID_AXIS = 10_000


class Algorithm:
    """Leaves every value to its sampler."""

    def __init__(self, sampler: optuna.samplers.BaseSampler) -> None:
        self.sampler = sampler

    def fixed_parameters(self) -> Parameters | None:
        """Return the values that the sampler may not choose, or None if nothing is left to try."""
        return {}

    def learn(self, parameters: Parameters, objective: float) -> None:
        """Take note of a trial that has ended."""


class Grid(Algorithm):
    """Every combination in turn."""

    def __init__(self, sampler: optuna.samplers.BaseSampler, space: cs.ConfigurationSpace) -> None:
        super().__init__(sampler)
        self._space, self._axes = space, {}
        for name, searched in space.items():
            if (values := listed_values(searched, _LONGEST_GRID_AXIS)) is None:
                raise ConfigError(f"A grid needs a list of values for {name!r}, not a range.")
            self._axes[name] = values
        self._places: dict[str, int] | None = {}

    def fixed_parameters(self) -> Parameters | None:
        """Count up, like an odometer whose wheels are the ranges that are active."""
        if (places := self._places) is None:
            return None
        point, _ = choose_point(
            self._space, lambda each: self._axes[each.name][places.get(each.name, 0)]
        )
        wheels = [(name, places.get(name, 0)) for name in point]
        while wheels and wheels[-1][1] + 1 == len(self._axes[wheels[-1][0]]):
            wheels.pop()
        self._places = dict(wheels) | {wheels[-1][0]: wheels[-1][1] + 1} if wheels else None
        return {name: to_parameter(self._space[name], value) for name, value in point.items()}


class Evolution(Algorithm):
    """Regularised evolution (Real et al. 2019): mutate the best of a few, and retire the oldest.

    With `only_decisions`, a child inherits just the architecture, and the sampler chooses its
    hyperparameters. With a Bayesian sampler that is AgEBO (Egele et al. 2021).
    """

    def __init__(
        self,
        sampler: optuna.samplers.BaseSampler,
        space: cs.ConfigurationSpace,
        seed: int,
        only_decisions: bool,
    ) -> None:
        super().__init__(sampler)
        self._space, self._only_decisions, self._rng = space, only_decisions, random.Random(seed)
        self._population: collections.deque[tuple[float, Parameters]] = collections.deque(
            maxlen=_POPULATION
        )

    def learn(self, parameters: Parameters, objective: float) -> None:
        self._population.append((objective, parameters))

    def fixed_parameters(self) -> Parameters:
        if len(self._population) < _POPULATION:
            names = filter(is_decision, self._space)
            return {name: self._rng.randrange(int(self._space[name].size)) for name in names}
        _, parent = max(self._rng.sample(self._population, _TOURNAMENT), key=lambda each: each[0])
        child = {
            name: parent[name] for name in parent if is_decision(name) or not self._only_decisions
        }
        if mutable := [name for name in child if self._space[name].size > 1]:
            name = self._rng.choice(mutable)
            value = child.pop(name)  # a hyperparameter that is left out is drawn anew
            if is_decision(name):
                options = int(self._space[name].size)
                child[name] = (value + self._rng.randrange(1, options)) % options
        return child


class Guided(Algorithm):
    """Evolution that trains only the most promising of many children, as a surrogate judges them.

    The children differ from their parents in few decisions or in many. Each hyperparameter is
    that of the best recent trial, or now and then drawn anew.
    """

    def __init__(
        self, sampler: optuna.samplers.BaseSampler, space: cs.ConfigurationSpace, seed: int
    ) -> None:
        super().__init__(sampler)
        self._names, self._rng = [*filter(is_decision, space)], np.random.default_rng(seed)
        self._options = [int(space[name].size) for name in self._names]
        self._surrogate = Surrogate(self._options)
        self._recent: collections.deque[tuple[float, Parameters]] = collections.deque(
            maxlen=_RECENT_TRIALS
        )

    def learn(self, parameters: Parameters, objective: float) -> None:
        self._recent.append((objective, parameters))

    def fixed_parameters(self) -> Parameters:
        if len(self._recent) < _RANDOM_STARTS:
            return {}
        rng, scores = self._rng, np.array([score for score, _ in self._recent])
        contests = rng.integers(len(scores), size=(_CHILDREN, max(3, len(scores) // 4)))
        parents = contests[np.arange(_CHILDREN), scores[contests].argmax(axis=1)]
        child = {}
        if self._names:
            tried = np.array(
                [[each.get(name, 0) for name in self._names] for _, each in self._recent]
            )
            changes = rng.random((_CHILDREN, len(self._names))) < rng.uniform(
                0.1, 0.7, (_CHILDREN, 1)
            )
            children = np.where(
                changes, rng.integers(self._options, size=changes.shape), tried[parents]
            )
            is_new = (children[:, None] != tried).any(axis=2).all(axis=1)
            children = children[is_new] if is_new.any() else children
            place = self._surrogate.most_promising(tried, scores, children)
            child = dict(zip(self._names, children[place].tolist(), strict=True))
        _, best = self._recent[int(scores.argmax())]
        others = {name: value for name, value in best.items() if name not in child}
        # A value drawn anew is mostly worse, and would be blamed on the architecture.
        kept = rng.random(len(others)) > 1 / (len(others) + (4 if self._names else 1))
        return child | dict(itertools.compress(others.items(), kept))


def make_algorithm(name: str, space: cs.ConfigurationSpace, seed: int) -> Algorithm:
    """Return the algorithm of a name."""
    at_random = optuna.samplers.RandomSampler(seed)
    bayesian = optuna.samplers.TPESampler(seed=seed, multivariate=False)
    makers: dict[str, Callable[[], Algorithm]] = {
        "random": lambda: Algorithm(at_random),
        "grid": lambda: Grid(at_random, space),
        "tpe": lambda: Algorithm(bayesian),
        "evolution": lambda: Evolution(at_random, space, seed, only_decisions=False),
        "guided": lambda: Guided(at_random, space, seed),
        "agebo": lambda: Evolution(bayesian, space, seed, only_decisions=True),
    }
    if name not in makers:
        raise ConfigError(f"There is no algorithm {name!r}. {suggest(name, makers)}")
    return makers[name]()
