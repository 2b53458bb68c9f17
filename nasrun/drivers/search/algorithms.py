"""Which candidate to try next. Each algorithm is an Optuna sampler, with some values fixed."""

import collections
import itertools
import random
from collections.abc import Iterator
from typing import Any

import ConfigSpace as cs
import numpy as np
from optuna.samplers import BaseSampler, RandomSampler, TPESampler

from nasrun._util.options import choose
from nasrun.declaration.decisions import is_decision
from nasrun.declaration.points import choose_point
from nasrun.declaration.ranges import listed_values
from nasrun.drivers.optuna_trials import to_parameter
from nasrun.drivers.search.surrogate import most_promising
from nasrun.errors import ConfigError

Parameters = dict[str, Any]

_POPULATION, _TOURNAMENT = 20, 5
_RANDOM_STARTS, _RECENT_TRIALS, _CHILDREN = 6, 60, 96
_LONGEST_GRID_AXIS = 10_000


class Algorithm:
    """Leaves every value to its sampler. `recent` holds the last trials with their objectives."""

    memory = 0

    def __init__(self, sampler: BaseSampler, space: cs.ConfigurationSpace, seed: int) -> None:
        self.sampler, self._space, self._seed = sampler, space, seed
        self.recent: collections.deque[tuple[float, Parameters]] = collections.deque(
            maxlen=self.memory
        )

    def proposals(self) -> Iterator[Parameters]:
        """Yield the values that the sampler may not choose, while any are left to try."""
        return itertools.repeat({})


class Grid(Algorithm):
    """Every combination in turn."""

    def __init__(self, sampler: BaseSampler, space: cs.ConfigurationSpace, seed: int) -> None:
        super().__init__(sampler, space, seed)
        self._axes: Any = {name: listed_values(space[name], _LONGEST_GRID_AXIS) for name in space}
        if ranges := [name for name, values in self._axes.items() if values is None]:
            raise ConfigError(f"A grid needs a list of values for {ranges[0]!r}, not a range.")

    def proposals(self) -> Iterator[Parameters]:
        """Count up, like an odometer whose wheels are the ranges that are active."""
        axes = self._axes
        places: dict[str, int] = {}
        while True:
            point, _ = choose_point(
                self._space, lambda each: axes[each.name][places.get(each.name, 0)]
            )
            yield {name: to_parameter(self._space[name], value) for name, value in point.items()}
            wheels = [(name, places.get(name, 0)) for name in point]
            while wheels and wheels[-1][1] + 1 == len(axes[wheels[-1][0]]):
                wheels.pop()
            if not wheels:
                return
            places.clear()
            places.update(wheels, **{wheels[-1][0]: wheels[-1][1] + 1})


class Evolution(Algorithm):
    """Regularised evolution (Real et al. 2019): mutate the best of a few, and retire the oldest.

    Under a Bayesian sampler, a child inherits just the architecture, and the sampler chooses its
    hyperparameters. That is AgEBO (Egele et al. 2021).
    """

    memory = _POPULATION

    def proposals(self) -> Iterator[Parameters]:
        rng, sizes = (
            random.Random(self._seed),
            {name: each.size for name, each in self._space.items()},
        )
        while len(self.recent) < _POPULATION:
            yield {name: rng.randrange(int(sizes[name])) for name in filter(is_decision, sizes)}
        inherits_all = isinstance(self.sampler, RandomSampler)
        while True:
            _, parent = max(rng.sample(self.recent, _TOURNAMENT), key=lambda each: each[0])
            child = {name: parent[name] for name in parent if inherits_all or is_decision(name)}
            if mutable := [name for name in child if sizes[name] > 1]:
                name = rng.choice(mutable)
                value = child.pop(name)  # a hyperparameter that is left out is drawn anew
                if is_decision(name):
                    child[name] = (value + rng.randrange(1, int(sizes[name]))) % int(sizes[name])
            yield child


class Guided(Algorithm):
    """Evolution that trains only the most promising of many children, as a surrogate judges them.

    The children differ from their parents in few decisions or in many. Each hyperparameter is
    that of the best recent trial, or now and then drawn anew.
    """

    memory = _RECENT_TRIALS

    def proposals(self) -> Iterator[Parameters]:
        rng = np.random.default_rng(self._seed)
        while True:
            yield {} if len(self.recent) < _RANDOM_STARTS else self._child(rng)

    def _child(self, rng: np.random.Generator) -> Parameters:
        names, child = [*filter(is_decision, self._space)], {}
        scores = np.array([score for score, _ in self.recent])
        contests = rng.integers(len(scores), size=(_CHILDREN, max(3, len(scores) // 4)))
        parents = contests[np.arange(_CHILDREN), scores[contests].argmax(axis=1)]
        if names:
            options = [int(self._space[name].size) for name in names]
            tried = np.array([[each.get(name, 0) for name in names] for _, each in self.recent])
            changes = rng.random((_CHILDREN, len(names))) < rng.uniform(0.1, 0.7, (_CHILDREN, 1))
            children = np.where(changes, rng.integers(options, size=changes.shape), tried[parents])
            is_new = (children[:, None] != tried).any(axis=2).all(axis=1)
            children = children[is_new] if is_new.any() else children
            place = most_promising(options, tried, scores, children)
            child = dict(zip(names, children[place].tolist(), strict=True))
        _, best = self.recent[int(scores.argmax())]
        others = {name: value for name, value in best.items() if name not in child}
        # A value drawn anew is mostly worse, and would be blamed on the architecture.
        kept = rng.random(len(others)) > 1 / (len(others) + (4 if names else 1))
        return child | dict(itertools.compress(others.items(), kept))


def make_algorithm(name: str, space: cs.ConfigurationSpace, seed: int) -> Algorithm:
    kinds = {"random": Algorithm, "tpe": Algorithm, "grid": Grid, "guided": Guided}
    kind = choose(kinds | {"evolution": Evolution, "agebo": Evolution}, name, "algorithm")
    is_bayesian = name in ("tpe", "agebo")
    sampler = TPESampler(seed=seed, multivariate=False) if is_bayesian else RandomSampler(seed)
    return kind(sampler, space, seed)
