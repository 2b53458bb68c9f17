"""Draws hard examples more often."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nasrun.data.arrays import Array
from nasrun.errors import ConfigError
from nasrun.training.epoch_metrics import EpochMetrics


def chances_by_difficulty(
    measures: EpochMetrics, difficulty: Callable[..., Any] | None, factor: float
) -> Array | None:
    """Return each example's chance of being drawn, from the predictions for all of them.

    Within a class, it rises linearly with the rank of the error, from 1 to `factor`. So every class
    keeps its share.
    """
    from scipy.stats import rankdata  # its import would delay every trial

    if not measures.is_finite:
        return None
    errors, classes = measures.errors()
    if difficulty is not None:
        predictions = measures.predictions()
        given = difficulty(predictions["y_true"], predictions["y_pred"])
        own = [np.ravel(each) for each in (given if isinstance(given, tuple) else (given, classes))]
        if [len(each) for each in own] != [len(errors)] * 2 or np.isnan(own[0]).any():
            raise ConfigError(
                f"resample_by must return a number for each of the {len(errors)} examples, or a "
                "tuple of those and each one's class."
            )
        errors, classes = own
    weights = np.empty(len(errors))
    labels = np.unique(classes, return_inverse=True)[1]
    for members in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        shares = (rankdata(errors[members]) - 1) / (len(members) - 1) if len(members) > 1 else 0.5
        weights[members] = 1 + (factor - 1) * shares
    return weights / weights.sum()
