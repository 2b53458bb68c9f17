"""Passes a trial's epochs to a driver's pruner."""

from collections.abc import Mapping
from typing import Any

import optuna

from nasrun.result import AfterWarmup, EpochHook


def sparing_the_last_epoch(on_epoch: EpochHook, config: Mapping[str, Any]) -> EpochHook:
    """Return a hook that never prunes a trial which has already done all its work."""
    last = config["hyperparameters"].get("num_epochs", 1)

    def sparing(epoch: int, objective: float) -> bool:
        return bool(on_epoch(epoch, objective)) and epoch < last

    return AfterWarmup(sparing) if isinstance(on_epoch, AfterWarmup) else sparing


def reporting_to(trial: optuna.Trial, sign: int = 1) -> EpochHook:
    """Return a hook that asks an Optuna trial's pruner."""

    def on_epoch(epoch: int, objective: float) -> bool:
        trial.report(sign * objective, epoch)
        return trial.should_prune()

    return on_epoch
