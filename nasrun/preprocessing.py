"""Ready-made arguments for `Problem.preprocessing`. Each returns a scikit-learn transformer."""

from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

__all__ = ["minmaxscaler", "minmaxstdscaler", "stdscaler"]


def stdscaler() -> StandardScaler:
    """Give each column a mean of 0 and a standard deviation of 1."""
    return StandardScaler()


def minmaxscaler() -> MinMaxScaler:
    """Map each column to [0, 1]."""
    return MinMaxScaler()


def minmaxstdscaler() -> Pipeline:
    """Map each column to [0, 1], and then standardise it."""
    return make_pipeline(MinMaxScaler(), StandardScaler())
