"""What an evaluation returns."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Status = Literal[
    "ok", "pruned", "unbuildable", "too_large", "diverged", "failed", "timeout", "crashed"
]
SCORED = ("ok", "pruned")
"""The statuses whose objective is a score, and no penalty."""
History = dict[str, Any]
EpochHook = Callable[[int, float], object]


@dataclass(frozen=True)
class Pruner:
    """A driver's hook, which never prunes a trial that has already done all its work.

    One whose answer `is_final` is not even asked then, nor during the warmup.
    """

    hook: EpochHook
    is_final: bool = False

    def __call__(self, epoch: int, objective: float) -> object:
        return self.hook(epoch, objective)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one evaluation. It holds no model, and can be pickled."""

    objective: float
    """The score; higher is better. For a failure, its penalty."""
    status: Status
    """`ok`, `pruned`, or the kind of failure."""
    error: str | None = None
    """What went wrong, if anything did."""
    traceback: str | None = field(default=None, repr=False)
    """Where it went wrong, if that was an exception."""
    history: History = field(default_factory=dict, repr=False)
    """One float an epoch for each recorded name, plus `n_parameters` and `training_time`."""
    test: dict[str, float] = field(default_factory=dict)
    """The losses and metrics on the test set, of the weights that earned the objective."""
    best_epoch: int | None = None
    """The epoch that earned the objective, counted from 1."""
    arch_seq: list[int]
    """The index chosen at each decision."""
    seed: int
    """The seed that repeats this evaluation."""
    hyperparameters: dict[str, Any] = field(repr=False)
    """The hyperparameters that the config gave or searched, before scaling."""
    n_parameters: int | None = None
    """The number of weights, trainable or not."""
    replicas: int
    """The number of replicas that trained."""
    batch_size: int
    """The global batch, after scaling."""
    learning_rate: float
    """The peak rate, after scaling."""
    seconds: float
    """The time that the whole evaluation took."""
    directory: Path | None = None
    """The trial's folder, if it has one."""

    @property
    def epochs(self) -> int:
        """The number of epochs that were trained."""
        return len(self.history.get("loss", []))


def series_of(history: History) -> dict[str, list[float]]:
    """Return the entries that have a value for each epoch."""
    return {name: each for name, each in history.items() if isinstance(each, list)}


def log_trouble(result: Result) -> None:
    """Warn through the `nasrun` logger if anything went wrong."""
    if result.error:
        logger = logging.getLogger("nasrun")
        logger.warning("%s, arch_seq %s: %s", result.status, result.arch_seq, result.error)


def failure_cause(status: str, error: object) -> str:
    """Return what failures of one kind have in common: their words, without the numbers."""
    return re.sub(r"_?[\d.,]+", "", f"{status} {error}")


def hook_kind(on_epoch: EpochHook | None) -> str:
    """Return what a worker must know of the hook that stays with its caller."""
    return "" if on_epoch is None else "pruner" if isinstance(on_epoch, Pruner) else "hook"
