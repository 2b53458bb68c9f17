"""Asks an Optuna study for candidates that have not been tried, and tells it their results."""

import collections
import contextlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from nasrun._util.description import as_data
from nasrun.declaration.decisions import is_decision
from nasrun.drivers.optuna_trials import from_parameter, has_prior, suggest_point
from nasrun.drivers.search.algorithms import Algorithm, Grid, Parameters
from nasrun.problem import Problem
from nasrun.result import Result

STUDY = "nasrun"
_REPEATS_BEFORE_CHANCE = 3
_REPEATS_BEFORE_GIVING_UP = 2000


@dataclass(frozen=True)
class Candidate:
    """A point that is about to be trained."""

    trial: optuna.Trial
    point: dict[str, Any]
    config: dict[str, Any]
    identity: str


class Candidates:
    """The study lives in memory, where a suggestion costs no write to the disk."""

    def __init__(
        self,
        problem: Problem,
        algorithm: Algorithm,
        pruner: optuna.pruners.BasePruner,
        finished: Sequence[FrozenTrial],
        first: Sequence[Parameters],
        seed: int,
    ) -> None:
        self._problem, self._space = problem, problem.configuration_space()
        self._algorithm, self._first = algorithm, collections.deque(first)
        with quiet_optuna():
            self._study = optuna.create_study(
                study_name=STUDY,  # Hyperband deals its brackets by it
                sampler=algorithm.sampler,
                pruner=pruner,
                direction="maximize",
            )
            # Points are tried out here, so that a repeat never weighs on the study itself.
            self._scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        self._study.add_trials(finished)
        self._tried = {
            self._identity(each.params, each.user_attrs["arch_seq"]) for each in finished
        }
        for trial in finished:
            algorithm.recent.append((trial.user_attrs["objective"], trial.params))
        self._proposals = algorithm.proposals()

    def next(self) -> Candidate | None:
        """Return a new candidate, or None if there seems to be none left."""
        repeats = 0
        while repeats < _REPEATS_BEFORE_GIVING_UP:
            is_listed = bool(self._first) or isinstance(self._algorithm, Grid)
            if self._first:
                fixed: Parameters | None = self._first.popleft()
            elif is_listed or repeats < _REPEATS_BEFORE_CHANCE:
                fixed = next(self._proposals, None)
            else:
                fixed = self._new_by_chance()
                if fixed is None:
                    repeats += 1
                    continue
            if fixed is None:
                return None
            trial = self._ask(self._study, fixed)
            if candidate := self._if_new(trial):
                self._tried.add(candidate.identity)
                return candidate
            self._study.tell(trial, state=TrialState.FAIL)  # samplers pass over these
            repeats += not is_listed
        return None

    def finish(self, candidate: Candidate, result: Result, facts: dict[str, Any]) -> FrozenTrial:
        """Tell the study. A failure counts with its penalty, so that its region is avoided."""
        for name, value in facts.items():
            candidate.trial.set_user_attr(name, value)
        self._algorithm.recent.append((result.objective, candidate.trial.params))
        if result.status == "pruned":
            return self._study.tell(candidate.trial, state=TrialState.PRUNED)
        return self._study.tell(candidate.trial, result.objective)

    def _new_by_chance(self) -> Parameters | None:
        trial = self._ask(self._scratch, {})
        return trial.params if self._if_new(trial) else None

    def _ask(self, study: optuna.Study, fixed: Parameters) -> optuna.Trial:
        if fixed:
            study.enqueue_trial(fixed)
        return study.ask()

    def _if_new(self, trial: optuna.Trial) -> Candidate | None:
        point = suggest_point(trial, self._space)
        if point is None:
            return None
        config = self._problem.to_config(point)
        identity = self._identity(trial.params, config["arch_seq"])
        return None if identity in self._tried else Candidate(trial, point, config, identity)

    def _identity(self, parameters: Parameters, arch_seq: list[int]) -> str:
        others = {
            # Many quantiles mean the same integer, or the same choice.
            name: as_data(from_parameter(searched, value)) if has_prior(searched) else value
            for name, value in parameters.items()
            if (searched := self._space.get(name)) is not None and not is_decision(name)
        }
        return json.dumps([arch_seq, others], sort_keys=True)


@contextlib.contextmanager
def quiet_optuna() -> Iterator[None]:
    """Keep Optuna from announcing each study that it makes."""
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(level, logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
