"""What a target array means: values, yes-or-no columns, or one of several classes."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from nasrun.data.arrays import Array, NamedArray, blocks
from nasrun.errors import DataError

Labels = Literal["categorical", "sparse", "binary"]
"""The kind of labels that a loss asks for."""


@dataclass(frozen=True)
class Target:
    """Converts between three forms of one target.

    Its *truth* is what sources yield: the data as given, with labels replaced by their indices.
    Its *dense* form has the shape of a prediction, in the target's own units. The *network*
    learns the dense form, after the scaler if there is one.
    """

    kind: Literal["values", "binary", "classes"]
    shape: tuple[int, ...]
    classes: tuple[Any, ...] = ()
    indexed: bool = False
    bounds: tuple[float, float] = (0.0, 1.0)
    sums_to_one: bool = False
    scaler: Any = None

    def dense(self, truth: Array, dtype: type = np.float64) -> Array:
        if self.indexed:
            indices = truth.reshape(len(truth), *self.shape[:-1], 1)
            return (indices == np.arange(self.shape[-1])).astype(dtype)
        return truth.astype(dtype, copy=False)

    def for_network(self, truth: Array) -> Array:
        if self.scaler is None:
            return self.dense(truth, np.float32)
        return on_last_axis(self.scaler.transform, truth).astype(np.float32)

    def from_network(self, predicted: Array) -> Array:
        if self.scaler is None:
            return predicted.astype(np.float64)
        return on_last_axis(self.scaler.inverse_transform, predicted)

    def class_indices(self, truth: Array) -> Array:
        """Return the index of the class at each position."""
        if self.kind == "classes" and not self.indexed:
            return truth.argmax(axis=-1)
        return np.rint(truth).astype(np.intp).reshape(len(truth), *self.shape[:-1])


def on_last_axis(transform: Any, values: Array) -> Array:
    """Apply a function of a float64 table to the last axis of an array, leaving it unchanged."""
    table = transform(values.astype(np.float64).reshape(-1, values.shape[-1]))
    table = table.toarray() if hasattr(table, "toarray") else np.asarray(table)
    return table.reshape(*values.shape[:-1], -1)


def read_target(
    splits: list[NamedArray], labels: Labels | None, classifies: bool
) -> tuple[Target, list[Array]]:
    """Return what one target is, and its truth in each split.

    Args:
        splits: The target's array in the training split, then in the others.
        labels: What the loss asks for.
        classifies: Whether a metric needs classes, which makes whole numbers labels.
    """
    first = splits[0]
    if any(array.is_text != first.is_text for array in splits):
        raise DataError(f"Only one of {first.name} and {splits[1].name} holds text.")
    if first.is_text:
        return _from_labels(splits, binary=labels == "binary")
    shape = first.values.shape[1:]
    bounds = (
        min(float(array.values.min()) for array in splits),
        max(float(array.values.max()) for array in splits),
    )
    whole = all(_first_row(array, lambda rows: rows % 1 != 0) is None for array in splits)
    unit = bounds[0] >= 0 and bounds[1] <= 1
    distribution = unit and shape[-1] > 1 and not any(map(_improper_row, splits))
    target = Target("values", shape, bounds=bounds, sums_to_one=distribution)
    truths = [array.values for array in splits]

    if distribution and (whole or labels in ("categorical", "sparse") or classifies):
        return replace(target, kind="classes", classes=tuple(range(shape[-1]))), truths
    if labels in ("categorical", "sparse"):
        if shape[-1] > 1 and (not whole or (unit and labels == "categorical")):
            faults = [fault for array in splits if (fault := _improper_row(array))]
            raise DataError(
                f"The loss needs one-hot rows or integer labels, but {faults[0]} is neither: its "
                "values must lie in [0, 1] and add up to 1."
            )
        return _from_labels(splits, binary=False)
    if unit and (whole or labels == "binary"):
        _check_varies(splits, bounds[0] != bounds[1] or labels is None)
        return replace(target, kind="binary", classes=(0, 1)), truths
    if labels == "binary":
        return _from_labels(splits, binary=True)
    if classifies and whole and shape == (1,):
        return _from_labels(splits, binary=False)
    return target, truths


def _from_labels(splits: list[NamedArray], binary: bool) -> tuple[Target, list[Array]]:
    for array in splits:
        if not array.is_text and (row := _first_row(array, lambda rows: rows % 1 != 0)) is not None:
            raise DataError(
                f"The loss needs class labels, but {array.name}, row {row} is {array.values[row]}. "
                "For a regression, use a loss such as 'mse'."
            )
    found = [np.unique(array.values) for array in splits]
    classes = np.unique(np.concatenate(found))
    _check_varies(splits, len(found[0]) > 1)
    if not np.isin(found[1], found[0]).any():
        raise DataError(
            f"{splits[1].name} has none of the labels of {splits[0].name}: "
            f"{found[1][:5].tolist()} against {found[0][:5].tolist()}."
        )
    if binary and len(classes) > 2:
        raise DataError(
            f"A binary loss needs two classes, but {splits[0].name} and {splits[1].name} have "
            f"{len(classes)}: {classes[:10].tolist()}. Use 'categorical_crossentropy'."
        )
    truths: list[Array] = [np.searchsorted(classes, array.values).astype("i4") for array in splits]
    shape, names = splits[0].values.shape[1:], tuple(classes.tolist())
    if binary:
        return Target("binary", shape, names), truths
    positions = shape[:-1] if shape[-1] == 1 else shape
    return Target("classes", (*positions, len(names)), names, True, sums_to_one=True), truths


def _check_varies(splits: list[NamedArray], varies: bool) -> None:
    if not varies:
        label = splits[0].values.flat[0].item()
        raise DataError(f"Every label in {splits[0].name} is {label!r}. There must be two classes.")


def _improper_row(array: NamedArray) -> str:
    """Return the words for the first row that is not a probability distribution, if any."""
    row = _first_row(
        array, lambda rows: (rows < 0).any(-1) | (np.abs(rows.sum(-1, dtype=float) - 1) > 1e-3)
    )
    return "" if row is None else f"{array.name}, row {row}"


def _first_row(array: NamedArray, is_odd: Any) -> int | None:
    for block in blocks(array.values):
        odd = is_odd(array.values[block])
        if odd.any():
            return int(block.start + np.argwhere(odd)[0][0])
    return None
