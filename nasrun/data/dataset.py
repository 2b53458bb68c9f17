"""A problem's data: checked, with its preprocessing fitted, and ready for any number of trials."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nasrun.data.arrays import Array, NamedArray, blocks, check_finite
from nasrun.data.blocks import ArraySplit, Split
from nasrun.data.sources import Examples, MappedSource, Source
from nasrun.data.survey import Survey, survey
from nasrun.data.targets import Target
from nasrun.data.transforms import (
    MakeTransformer,
    Transform,
    fit_at_once,
    fit_in_blocks,
    is_incremental,
)
from nasrun.errors import ConfigError, DataError, describe

LARGE_BYTES = 2**27
"""Arrays above this size are preprocessed a chunk at a time, to spare a second copy."""


@dataclass
class Dataset:
    """The training and the validation split, each with its survey.

    Attributes:
        transforms: The preprocessing of each input.
        is_transformed: Whether the splits already hold the preprocessed inputs.
        is_repeatable: False for a stream that shuffles or changes itself with each pass.
    """

    splits: list[Split]
    surveys: list[Survey]
    transforms: list[Transform | None]
    is_transformed: bool
    is_repeatable: bool = True
    _target_scalers: dict[int, Transform | None] = field(default_factory=dict)

    @property
    def fingerprint(self) -> dict[str, str]:
        return {"train": self.surveys[0].fingerprint, "valid": self.surveys[1].fingerprint}

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        """The shape of one row of each input, after preprocessing."""
        rows = [array.values[:1] for array in self.surveys[0].sample.inputs]
        return [row.shape[1:] for row in self._transformed(rows)]

    def sources(self, targets: Sequence[Target], seed: int, shuffles: bool) -> list[Source]:
        """Return the training and the validation source of one trial."""

        def prepare(chunk: Examples) -> Examples:
            inputs = chunk.inputs if self.is_transformed else self._transformed(chunk.inputs)
            return Examples(inputs, [*map(Target.truth, targets, chunk.truths)], chunk.weights)

        train, valid = self.splits
        sources = [train.source(seed, shuffles), valid.source(0, shuffles=False)]
        return [MappedSource(source, prepare) for source in sources]

    def target_scaler(self, index: int, make: MakeTransformer) -> Transform | None:
        """Return a transform fitted to a target's training rows, if it can be inverted."""
        if index not in self._target_scalers:
            scaler = None
            # It fails if it was made for the inputs, as PCA(10) is.
            with contextlib.suppress(ValueError, AttributeError):
                fitted = _fit(make, self.splits[0], "targets", index)
                samples = [each.sample.targets[index].values for each in self.surveys]
                scaler = fitted if all(_inverts(fitted, sample) for sample in samples) else None
            self._target_scalers[index] = scaler
        return self._target_scalers[index]

    def _transformed(self, inputs: list[Array]) -> list[Array]:
        pairs = zip(self.transforms, inputs, strict=True)
        return [values if each is None else each.apply(values) for each, values in pairs]


def prepare(splits: list[Split], make: MakeTransformer | None) -> Dataset:
    """Check every row, and fit a transformer to each floating input's training rows."""
    in_arrays = [split for split in splits if isinstance(split, ArraySplit)]
    incremental = make is None or is_incremental(make)
    if not incremental and len(in_arrays) < len(splits):
        raise ConfigError(
            "Preprocessing for a stream must have partial_fit, as the built-in scalers do. "
            "If the data fits in memory, set the hyperparameter cache_data."
        )
    # Another kind of transformer may be an imputer: what it leaves missing is refused below.
    surveys = [
        survey(split, isinstance(split, ArraySplit), checks_inputs=incremental) for split in splits
    ]
    transforms: list[Transform | None] = []
    for index, array in enumerate(surveys[0].sample.inputs):
        fits = make is not None and array.values.dtype.kind == "f"  # integers may be ids
        with _blaming([split.whole.inputs[index] for split in in_arrays], array.name):
            transforms.append(_fit(make, splits[0], "inputs", index) if make and fits else None)
    if make is not None and not any(transforms):
        logging.getLogger("nasrun").warning(
            "The preprocessing applies to no input, because integers may be ids. To have them "
            "scaled, return floats from the loader."
        )
    size = sum(array.values.nbytes for split in in_arrays for array in split.whole.inputs)
    if incremental and (size > LARGE_BYTES or len(in_arrays) < len(splits)):
        return Dataset(splits, surveys, transforms, is_transformed=False)
    ready: list[Split] = [
        ArraySplit(replace(split.whole, inputs=[*map(_apply, transforms, split.whole.inputs)]))
        for split in in_arrays
    ]
    return Dataset(ready, surveys, transforms, is_transformed=True)


def transformed(transform: Transform | None, array: NamedArray) -> Array:
    """Return an input as the network gets it, refusing what is not finite."""
    if transform is None:
        check_finite(array)
        return array.values
    with _blaming([array], array.name), np.errstate(over="ignore", invalid="ignore"):
        shape = transform.apply(array.values[:1]).shape[1:]
        result = np.empty((len(array.values), *shape), np.float32)
        for rows in blocks(array.values):
            result[rows] = transform.apply(array.values[rows])
        check_finite(array, result, " after preprocessing")
    return result


def _apply(transform: Transform | None, array: NamedArray) -> NamedArray:
    return NamedArray(array.name, transformed(transform, array))


def _fit(make: MakeTransformer, split: Split, part: str, index: int) -> Transform:
    if isinstance(split, ArraySplit) and not is_incremental(make):
        return fit_at_once(make, getattr(split.whole, part)[index].values)
    return fit_in_blocks(make, lambda: (getattr(b, part)[index].values for b in split.blocks()))


def _inverts(transform: Transform, sample: Array) -> bool:
    sample = sample.astype(float)
    scaled = transform.apply(sample)
    tolerance = 1e-5 * sample.std() + 1e-9 * np.abs(sample).max()
    return (
        scaled.shape == sample.shape and abs(transform.invert(scaled) - sample).max() <= tolerance
    )


@contextlib.contextmanager
def _blaming(arrays: list[NamedArray], name: str) -> Iterator[None]:
    """Where preprocessing fails, point at a bad value in the data if there is one."""
    try:
        yield
    except (ValueError, TypeError, DataError) as error:
        for array in arrays:
            check_finite(array)
        if isinstance(error, DataError):
            raise
        raise DataError(f"The preprocessing fails on {name}. {describe(error)}") from error
