"""Reads and checks what a loader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from nasrun.data.arrays import Array, NamedArray, aligned, check_finite, is_several, read_arrays
from nasrun.errors import DataError, suggest

_FORMS = (
    "A loader returns (x_train, y_train), (x_valid, y_valid), or a dict with such a pair under "
    "'train' and under 'valid'."
)


@dataclass(frozen=True)
class Split:
    """The training or the validation arrays."""

    inputs: list[NamedArray]
    targets: list[NamedArray]
    weights: Array | None
    lists_inputs: bool
    lists_targets: bool


def read_splits(loaded: Any) -> tuple[Split, Split]:
    """Return the training and the validation split, with matching shapes and columns."""
    if isinstance(loaded, Mapping):
        for key in loaded:
            if key not in ("train", "valid"):
                raise DataError(
                    f"The loader returned the key {key!r}. {suggest(key, ['train', 'valid'])}"
                )
        loaded = loaded.get("train"), loaded.get("valid")
    if not isinstance(loaded, tuple | list) or len(loaded) != 2:
        raise DataError(f"{_FORMS} Received: {_outline(loaded)}.")
    train, valid = _read_split(loaded[0], "train"), _read_split(loaded[1], "valid")
    return train, replace(
        valid,
        inputs=_all_aligned(valid.inputs, train.inputs, "inputs"),
        targets=_all_aligned(valid.targets, train.targets, "targets"),
    )


def _read_split(given: Any, name: str) -> Split:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise DataError(f"{_FORMS} Received for {name!r}: {_outline(given)}.")
    inputs = read_arrays(given[0], f"x_{name}", "input")
    targets = read_arrays(given[1], f"y_{name}", "output", text=True)
    weights = [] if len(given) == 2 else read_arrays(given[2], f"weights_{name}", "weights")
    for array in [*inputs, *targets, *weights]:
        _check_same_rows(array, inputs[0])
    for array in [*targets, *weights]:
        check_finite(array)
    return Split(
        inputs, targets, _sample_weights(weights), is_several(given[0]), is_several(given[1])
    )


def _sample_weights(arrays: list[NamedArray]) -> Array | None:
    if not arrays:
        return None
    values = arrays[0].values
    if len(arrays) > 1 or values.shape[1:] != (1,) or values.min() < 0 or not values.any():
        raise DataError(f"{arrays[0].name} must hold one weight a row: none negative, not all 0.")
    return values[:, 0]


def _check_same_rows(array: NamedArray, first: NamedArray) -> None:
    if len(array.values) != len(first.values):
        raise DataError(
            f"{array.name} has {len(array.values)} rows, but {first.name} has {len(first.values)}."
        )
    ours, theirs = array.index, first.index
    if ours is None or theirs is None or ours.equals(theirs):
        return
    if ours.is_unique and ours.isin(theirs).all():
        raise DataError(
            f"{array.name} and {first.name} have the same index in different orders, so it is "
            "unclear which rows belong together. Sort both, or reset both indexes."
        )


def _all_aligned(valid: list[NamedArray], train: list[NamedArray], what: str) -> list[NamedArray]:
    if len(valid) != len(train):
        raise DataError(f"There are {len(train)} training {what}, but {len(valid)} to validate.")
    return [aligned(ours, theirs) for ours, theirs in zip(valid, train, strict=True)]


def _outline(value: Any) -> str:
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"{type(value).__name__}{length}"
