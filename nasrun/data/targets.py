"""What a target array means: values, yes-or-no columns, or one of several classes."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from nasrun.data.arrays import Array, NamedArray
from nasrun.data.stats import MOST_CLASSES, TargetSummary
from nasrun.data.transforms import Transform
from nasrun.errors import DataError

Labels = Literal["categorical", "sparse", "binary"]
"""The kind of labels that a loss asks for."""


@dataclass(frozen=True)
class Target:
    """Converts between the forms of one target.

    Its *truth* is what sources yield: the data as given, with labels replaced by their indices.
    Its *dense* form has the shape of a prediction, in the target's own units. The *network*
    learns the dense form, after the scaler if there is one.

    Attributes:
        shape: The shape of one prediction.
        given_shape: The shape of one row as the loader gave it.
        labelled: Whether the loader gave labels, not values, one-hot rows or probabilities.
        link: What turns the network's scores into probabilities, if they are not yet.
    """

    kind: Literal["values", "binary", "classes"]
    shape: tuple[int, ...]
    given_shape: tuple[int, ...]
    classes: tuple[Any, ...] = ()
    labelled: bool = False
    bounds: tuple[float, float] = (0.0, 1.0)
    sums_to_one: bool = False
    link: Literal["sigmoid", "softmax"] | None = None
    scaler: Transform | None = None
    name: str | None = None

    def truth(self, given: Array) -> Array:
        if not self.labelled:
            return given
        if self.classes == (0, 1) and ((given == 0) | (given == 1)).all():
            return given  # masks are large, and their own indices
        classes = np.array(self.classes)
        indices = np.searchsorted(classes, given).clip(max=len(classes) - 1)
        if (unknown := given[classes[indices] != given]).size:
            raise DataError(f"The label {unknown[0].item()!r} was not in the data at first.")
        return indices.astype(np.int32)

    def dense(self, truth: Array, dtype: type = np.float64) -> Array:
        if self.kind == "classes" and self.labelled:
            indices = truth.reshape(len(truth), *self.shape[:-1], 1)
            return (indices == np.arange(self.shape[-1])).astype(dtype)
        return truth.astype(dtype, copy=False)

    def for_users(self, dense: Any) -> Any:
        """Return a dense array or tensor as a user's function gets it: labels as class indices."""
        if self.kind != "classes" or not self.labelled:
            return dense
        indices = (dense @ np.arange(self.shape[-1], dtype=np.float32)[:, None])[..., 0]
        return indices if indices.ndim > len(self.given_shape) else indices[..., None]

    def for_network(self, truth: Array) -> Array:
        if self.scaler is None:
            return self.dense(truth, np.float32)
        return self.scaler.apply(self.dense(truth)).astype(np.float32)

    def from_network(self, predicted: Array) -> Array:
        predicted = predicted.astype(np.float64)
        return predicted if self.scaler is None else self.scaler.invert(predicted)

    def probabilities(self, predicted: Array) -> Array:
        if self.link == "softmax":
            return special.softmax(predicted, axis=-1)
        return special.expit(predicted) if self.link else predicted

    def as_given(self, predicted: Array) -> Array:
        """Return predictions in the form in which the loader gave the target."""
        answers = self.probabilities(predicted)
        if self.labelled:
            indices = answers.argmax(axis=-1) if self.kind == "classes" else (answers > 0.5) * 1
            answers = np.array(self.classes)[indices]
        elif answers.shape[1:] != self.shape:  # as a user's own loss allows
            return answers
        return answers.reshape(len(answers), *self.given_shape)

    def class_indices(self, truth: Array) -> Array:
        """Return the index of the class at each position."""
        if self.kind == "classes" and not self.labelled:
            return truth.argmax(axis=-1)
        return np.rint(truth).astype(np.intp).reshape(len(truth), *self.shape[:-1])


def read_target(
    sample: NamedArray,
    splits: list[TargetSummary],
    labels: Labels | None,
    classifies: bool,
    may_be_labels: bool,
) -> Target:
    """Return what one target is.

    Args:
        sample: Some of its training rows.
        splits: Its summary in the training split, then in the validation split if there is one.
        labels: What the loss asks for.
        classifies: Whether a metric needs classes.
        may_be_labels: Whether that is enough to make a column of whole numbers labels.
    """
    shape = sample.values.shape[1:]
    name = str(sample.columns[0]) if sample.columns and len(sample.columns) == 1 else None
    target = Target("values", shape, () if sample.was_flat else shape, name=name)
    if splits[0].is_text != splits[-1].is_text:
        raise DataError(f"Only one of {splits[0].name} and {splits[-1].name} holds text.")
    if splits[0].is_text:
        return _from_labels(target, splits, binary=labels == "binary")
    low = float(min(np.min(split.low) for split in splits))
    high = float(max(np.max(split.high) for split in splits))
    whole, unit = not any(split.not_whole for split in splits), low >= 0 and high <= 1
    improper = splits[0].improper or splits[-1].improper
    categorical = labels in ("categorical", "sparse")
    values = replace(target, bounds=(low, high), sums_to_one=shape[-1] > 1 and not improper)

    if values.sums_to_one and (whole or categorical or classifies):
        return replace(values, kind="classes", classes=tuple(range(shape[-1])))
    if categorical and shape[-1] > 1 and (not whole or (unit and labels == "categorical")):
        raise DataError(
            "The loss needs integer labels, or one-hot rows whose values lie in [0, 1] and add up "
            f"to 1, but {improper}."
        )
    if categorical:
        return _from_labels(target, splits, binary=False)
    if unit and not whole and labels == "binary":
        return replace(values, kind="binary", classes=(0, 1))
    if labels == "binary" or (unit and whole and classifies):
        return _from_labels(target, splits, binary=True)
    if unit and whole:
        return replace(values, kind="binary", classes=(0, 1))
    if classifies and may_be_labels and whole and shape == (1,):
        return _from_labels(target, splits, binary=False)
    return values


def check_labels_are_known(target: Target, split: TargetSummary) -> None:
    """Refuse a split that has no say in what the target is, if it does not fit it."""
    if not target.labelled:
        unknown = ["text"] if split.is_text else []
    elif split.labels is None:
        unknown = [split.not_whole]
    else:
        unknown = sorted({*split.labels.tolist()} - {*target.classes})
    if unknown:
        raise DataError(f"{split.name} holds {unknown[0]!r}, which the other splits do not.")


def _from_labels(target: Target, splits: list[TargetSummary], binary: bool) -> Target:
    train, valid = splits[0], splits[-1]
    if train.labels is None or valid.labels is None:
        raise DataError(
            f"The loss needs class labels, but {train.not_whole or valid.not_whole}. "
            "For a regression, use a loss such as 'mse'."
        )
    classes = np.union1d(train.labels, valid.labels).tolist()
    if len(train.labels) < 2:
        label = train.labels[0].item()
        raise DataError(f"Every label in {train.name} is {label!r}. There must be two classes.")
    if not np.isin(valid.labels, train.labels).any():
        raise DataError(
            f"{valid.name} has none of the labels of {train.name}: "
            f"{valid.labels[:5].tolist()} against {train.labels[:5].tolist()}."
        )
    if len(classes) > MOST_CLASSES:
        raise DataError(f"{train.name} has more than {MOST_CLASSES:,} different labels.")
    if binary and len(classes) > 2:
        raise DataError(
            f"A binary loss needs two classes, but {train.name} and {valid.name} have "
            f"{len(classes)}: {classes[:10]}. Use 'categorical_crossentropy'."
        )
    target = replace(target, classes=tuple(classes), labelled=True)
    if binary:
        return replace(target, kind="binary")
    positions = target.shape[:-1] if target.shape[-1] == 1 else target.shape
    return replace(target, kind="classes", shape=(*positions, len(classes)), sums_to_one=True)
