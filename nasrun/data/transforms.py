"""Fits a user's transformer to the training rows, and applies it to every split."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nasrun.data.arrays import Array, NamedArray, blocks, check_finite
from nasrun.data.targets import on_last_axis
from nasrun.errors import ConfigError, DataError, describe

MakeTransformer = Callable[[], Any]


def transform_input(splits: list[NamedArray], make: MakeTransformer | None) -> list[Array]:
    """Return one input as the network gets it. Integers may be ids, and are left alone."""
    if make is None or splits[0].values.dtype.kind != "f":
        for array in splits:
            check_finite(array)
        return [array.values for array in splits]
    # The transformer may be an imputer, so missing values are a fault only if they remain.
    try:
        transformer = _fitted(make, splits[0].values)
        results = [_transformed(transformer, array.values) for array in splits]
    except (ValueError, TypeError) as error:
        for array in splits:
            check_finite(array)
        raise DataError(
            f"The preprocessing fails on {splits[0].name}. {describe(error)}"
        ) from error
    for array, values in zip(splits, results, strict=True):
        try:
            check_finite(array, values, " after preprocessing")
        except DataError:
            check_finite(array)
            raise
    return results


def fit_target_scaler(truths: list[Array], make: MakeTransformer) -> Any:
    """Return a transformer fitted to the first split, or None if it cannot be inverted."""
    tolerance = 1e-5 * truths[0].std(dtype=float) + 1e-12 * np.abs(truths[0]).max()
    try:
        scaler = _fitted(make, truths[0])
        for truth in truths:
            for block in blocks(truth):
                scaled = on_last_axis(scaler.transform, truth[block])
                restored = on_last_axis(scaler.inverse_transform, scaled)
                error = np.abs(restored - truth[block]).max()
                if scaled.shape != restored.shape or not error <= tolerance:
                    return None
    except (ValueError, AttributeError):  # it was made for the inputs, such as PCA(10)
        return None
    return scaler


def _fitted(make: MakeTransformer, values: Array) -> Any:
    from sklearn.base import clone

    transformer = make()
    if not (hasattr(transformer, "fit") and hasattr(transformer, "transform")):
        raise ConfigError(
            "The preprocessing function must return a scikit-learn transformer. "
            f"Received: {transformer!r}."
        )
    transformer = clone(transformer, safe=False)  # `make` may return the same object each time
    transformer.fit(values.astype(np.float64).reshape(-1, values.shape[-1]))
    return transformer


def _transformed(transformer: Any, values: Array) -> Array:
    shape = on_last_axis(transformer.transform, values[:1]).shape[1:]
    result = np.empty((len(values), *shape), np.float32)
    with np.errstate(over="ignore"):  # reported as an infinite value, with its place
        for block in blocks(values):
            result[block] = on_last_axis(transformer.transform, values[block])
    return result
