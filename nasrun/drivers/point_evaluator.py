"""Evaluates the points of one problem in this process, loading its data once."""

import functools
import threading
import uuid
from collections.abc import Mapping
from typing import Any

from nasrun.data.cache import recent_datasets
from nasrun.data.dataset import Dataset
from nasrun.data.loading import Loader
from nasrun.evaluation import Host, evaluate_on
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
        host = _host_of(self._token)
        host.problem = host.problem or self._problem
        return host.problem

    def config(self, point: Mapping[str, Any]) -> dict[str, Any]:
        return self.problem.to_config(point) | self._settings

    def evaluate(self, config: Mapping[str, Any], on_epoch: Pruner | None = None) -> Result:
        result = evaluate_on(_host_of(self._token), config, on_epoch)
        log_trouble(result)
        return result


class _KeepingHost(Host):
    def __init__(self) -> None:
        self._datasets = recent_datasets()
        self._lock = threading.Lock()
        self.problem: Problem | None = None

    def load(self, loader: Loader) -> Dataset:
        key = repr(loader)  # within one problem, loaders differ only in their searched keywords
        with self._lock:
            data = self._datasets.pop(key, None) or loader()
            if data.is_repeatable:
                self._datasets[key] = data
        return data


@functools.lru_cache(2)
def _host_of(token: uuid.UUID) -> _KeepingHost:
    """Kept by the module, because a driver may unpickle the evaluator anew for each trial."""
    return _KeepingHost()
