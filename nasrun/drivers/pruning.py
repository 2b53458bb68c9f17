"""Passes a trial's epochs to a driver's pruner."""

import optuna

from nasrun.result import Pruner


def reporting_to(trial: optuna.Trial, sign: int = 1) -> Pruner:
    """Return a hook that asks an Optuna trial's pruner."""

    def on_epoch(epoch: int, objective: float) -> bool:
        trial.report(sign * objective, epoch)
        return trial.should_prune()

    return Pruner(on_epoch)
