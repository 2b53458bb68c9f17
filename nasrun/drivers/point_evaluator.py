"""Evaluates the points of one problem in this process, loading its data once."""

import functools
import uuid
from collections.abc import Mapping
from typing import Any

from nasrun.config import Config
from nasrun.data.cache import DataCache
from nasrun.evaluation import run_trial
from nasrun.problem import Problem
from nasrun.result import Pruner, Result, log_trouble


class PointEvaluator:
    """A problem, and settings that every config gets, such as a `log_dir`. It can be pickled."""

    def __init__(self, problem: Problem, settings: Mapping[str, Any]) -> None:
        problem.configuration_space()  # a mistake shows now, and not as a driver's failed trials
        self._problem, self._settings, self._token = problem, dict(settings), uuid.uuid4()

    @property
    def problem(self) -> Problem:
        """The first copy to reach this process, so that its functions stay the same objects."""
        return _in_this_process(self._token).setdefault("problem", self._problem)

    def config(self, point: Mapping[str, Any]) -> dict[str, Any]:
        return self.problem.to_config(point) | self._settings

    def evaluate(self, config: Mapping[str, Any], on_epoch: Pruner | None = None) -> Result:
        cache = _in_this_process(self._token)["cache"]
        result = run_trial(Config.parse(config), on_epoch, cache=cache)
        log_trouble(result)
        return result


@functools.lru_cache(2)
def _in_this_process(token: uuid.UUID) -> dict[str, Any]:
    """Kept by the module, because a driver may unpickle its evaluator anew for each trial."""
    return {"cache": DataCache()}
