"""The one recorded value that `--fom` prints."""

import math
from typing import Any

from nasrun.components.spec import resolve
from nasrun.config import Config
from nasrun.result import Result


class FigureOfMerit:
    """Finds a name in a trial's history. A misspelt one is refused before any training."""

    def __init__(self, config: dict[str, Any], name: str) -> None:
        self._spec, self._name = resolve(Config.parse(config)), name
        self._mode = self._spec.history_keys(None).find(name, "--fom is").mode

    def of(self, result: Result) -> float:
        """Return its value in the epoch that earned the objective. A failure gets the worst."""
        if result.best_epoch is None:
            return -math.inf if self._mode == "max" else math.inf
        outputs = 1
        while f"output_{outputs}_loss" in result.history:
            outputs += 1
        values = result.history[self._spec.history_keys(outputs).find(self._name, "--fom is").name]
        return values[result.best_epoch - 1] if isinstance(values, list) else values
