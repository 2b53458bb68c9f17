"""Fitted preprocessing, applied to the last axis of an array."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nasrun.data.arrays import Array
from nasrun.errors import ConfigError

MakeTransformer = Callable[[], Any]


@dataclass(frozen=True)
class Affine:
    """A plain scaler. It is faster than scikit-learn's, and can be stored as numbers."""

    centre: Array
    scale: Array

    def apply(self, values: Array) -> Array:
        dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        result = np.subtract(values, self.centre.astype(dtype), dtype=dtype)
        result *= self.scale.astype(dtype)
        return result

    def invert(self, values: Array) -> Array:
        return values / self.scale + self.centre


@dataclass(frozen=True)
class Fitted:
    """Any scikit-learn transformer."""

    transformer: Any

    def apply(self, values: Array) -> Array:
        return _on_last_axis(self.transformer.transform, values)

    def invert(self, values: Array) -> Array:
        return _on_last_axis(self.transformer.inverse_transform, values)


Transform = Affine | Fitted
"""A function of rows. Neither direction changes its argument."""


def is_incremental(make: MakeTransformer) -> bool:
    """Return whether the transformer can be fitted a block at a time."""
    return all(hasattr(step, "partial_fit") for step in _steps(_fresh(make)))


def fit_at_once(make: MakeTransformer, values: Array) -> Transform:
    """Fit a transformer to an array."""
    transformer = _fresh(make)
    transformer.fit(_table(values))
    return _simplified(transformer, values.dtype)


def fit_in_blocks(make: MakeTransformer, read: Callable[[], Iterable[Array]]) -> Transform:
    """Fit an incremental transformer, with one pass over `read()` for each of its steps."""
    transformer = _fresh(make)
    steps = _steps(transformer)
    for position, step in enumerate(steps):
        for values in read():
            table = _table(values)
            for earlier in steps[:position]:
                table = earlier.transform(table)
            step.partial_fit(table)
    return _simplified(transformer, values.dtype)


def _fresh(make: MakeTransformer) -> Any:
    from sklearn.base import clone

    transformer = make()
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise ConfigError(
            "The preprocessing function must return a scikit-learn transformer. "
            f"Received: {transformer!r}."
        )
    return clone(transformer, safe=False)  # `make` may return the same object each time


def _steps(transformer: Any) -> list[Any]:
    from sklearn.pipeline import Pipeline

    if type(transformer) is Pipeline:
        return [inner for _, step in transformer.steps for inner in _steps(step)]
    return [transformer]


def _simplified(transformer: Any, dtype: np.dtype[Any]) -> Transform:
    from sklearn.preprocessing import MinMaxScaler, StandardScaler

    centre: Any = 0.0
    scale: Any = 1.0
    for step in _steps(transformer):
        if type(step) is StandardScaler and step.with_mean and step.with_std:
            centre, scale = centre + step.mean_ / scale, scale / step.scale_
        elif type(step) is MinMaxScaler and not step.clip:
            centre, scale = centre - step.min_ / step.scale_ / scale, scale * step.scale_
        else:
            return Fitted(transformer)
    if np.can_cast(dtype, np.float32):  # so that float32 and float64 inputs later agree
        centre = centre.astype(np.float32).astype(float)
    return Affine(centre, scale)


def _table(values: Array) -> Array:
    return values.astype(np.float64).reshape(-1, values.shape[-1])


def _on_last_axis(function: Callable[[Array], Any], values: Array) -> Array:
    table = function(_table(values))
    table = table.toarray() if hasattr(table, "toarray") else np.asarray(table)
    return table.reshape(*values.shape[:-1], -1)
