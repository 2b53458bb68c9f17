"""Draws hard examples more often."""

import numpy as np

from nasrun.data.arrays import Array


def chances_by_difficulty(errors: Array, classes: Array, factor: float) -> Array:
    """Return each example's chance of being drawn, given its error and its class.

    Within a class, it rises linearly with the rank of the error, from 1 to `factor`. So every class
    keeps its share.
    """
    from scipy.stats import rankdata  # its import would delay every trial

    weights = np.empty(len(errors))
    labels = np.unique(classes, return_inverse=True)[1]
    for members in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        shares = (rankdata(errors[members]) - 1) / (len(members) - 1) if len(members) > 1 else 0.5
        weights[members] = 1 + (factor - 1) * shares
    return weights / weights.sum()
