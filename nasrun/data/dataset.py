"""A problem's data: checked, with its preprocessing fitted, and ready for any number of trials."""

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nasrun.data.arrays import Array, NamedArray, check_finite, row_slices
from nasrun.data.sequences import SequenceSplit
from nasrun.data.sources import Examples, RowOrder, Source
from nasrun.data.splits import ArraySplit, Block, Split
from nasrun.data.stats import SplitStats, collect_stats
from nasrun.data.targets import Target
from nasrun.data.transforms import (
    MakeTransformer,
    Transform,
    fit_at_once,
    fit_in_blocks,
    is_incremental,
)
from nasrun.errors import ConfigError, DataError, describe

TRAIN, VALID, TEST = "train", "valid", "test"
LARGE_BYTES = 2**27
"""Arrays above this size are preprocessed a chunk at a time, to spare a second copy."""
# What a transformer raises on an array that it was not made for, as PCA(10) does on one column.
_UNSUITED = (ValueError, TypeError, LookupError, AttributeError)


@dataclass
class Dataset:
    """The training split, and perhaps a validation and a test split, each with its statistics.

    Attributes:
        transforms: What takes each input from its raw form to the network.
        pending: Those of them that the splits' arrays have not been through.
        is_repeatable: False for a stream that shuffles or changes itself with each pass.
    """

    splits: dict[str, Split]
    stats: dict[str, SplitStats]
    transforms: list[Transform | None]
    pending: list[Transform | None]
    is_repeatable: bool = True
    _target_scalers: dict[int, Transform] = field(default_factory=dict)
    _count_scalers: dict[int, Transform | None] = field(default_factory=dict)

    @property
    def first_rows(self) -> Block:
        """The first training rows."""
        return self.stats[TRAIN].first_rows

    @property
    def seen(self) -> list[SplitStats]:
        """The statistics that may shape a trial: the test set's never does."""
        return [each for name, each in self.stats.items() if name != TEST]

    @property
    def chunk(self) -> int | None:
        """How many time steps a training step spans, if the data is sequences."""
        train = self.splits[TRAIN]
        return train.chunk if isinstance(train, SequenceSplit) else None

    @property
    def fingerprint(self) -> dict[str, str]:
        found = {name: each.fingerprint for name, each in self.stats.items()}
        for name, split in self.splits.items():
            if isinstance(split, SequenceSplit):
                cuts = zlib.crc32(split.lengths.astype("<i8").tobytes())
                found[name] += f", in {len(split.lengths)} sequences {cuts:08x} by {split.chunk}"
        return found

    @property
    def input_shapes(self) -> list[tuple[int, ...]]:
        """The shape of one row of each input, after preprocessing."""
        rows = [array.values[:1] for array in self.first_rows.inputs]
        return [row.shape[1:] for row in _apply_each(self.transforms, rows)]

    def source(self, split: str, targets: Sequence[Target], order: RowOrder, batch: int) -> Source:
        """Return one split as a trial reads it."""

        def prepare(chunk: Examples) -> Examples:
            truths = [*map(Target.truth, targets, chunk.truths)]
            return replace(chunk, inputs=_apply_each(self.pending, chunk.inputs), truths=truths)

        raw = self.splits[split].source(order, batch)
        return replace(raw, chunks=lambda *which: map(prepare, raw.chunks(*which)))

    def with_scaled_counts(self, indices: Sequence[int], make: MakeTransformer) -> "Dataset":
        """Return the data with these inputs of integers preprocessed too."""
        transforms, pending = list(self.transforms), list(self.pending)
        for index in indices:
            if index not in self._count_scalers:
                self._count_scalers[index] = self._fit_to_counts(index, make)
            transforms[index] = pending[index] = self._count_scalers[index]
        return replace(self, transforms=transforms, pending=pending)

    def target_scaler(self, index: int, make: MakeTransformer) -> Transform:
        """Return `make`'s transform of a target if it can be inverted, or else a standard one."""
        from nasrun.preprocessing import stdscaler  # scikit-learn would delay every start

        if index not in self._target_scalers:
            train, scaler = self.splits[TRAIN], None
            with contextlib.suppress(*_UNSUITED):
                fitted = _fit(make, train, "targets", index)
                samples = [each.first_rows.targets[index].values for each in self.seen]
                scaler = fitted if all(_inverts(fitted, sample) for sample in samples) else None
            self._target_scalers[index] = scaler or _fit(stdscaler, train, "targets", index)
        return self._target_scalers[index]

    def _fit_to_counts(self, index: int, make: MakeTransformer) -> Transform | None:
        """Return a transform that keeps the input's width, if there is one."""
        array = self.first_rows.inputs[index]
        with contextlib.suppress(*_UNSUITED):
            fitted = _fit(make, self.splits[TRAIN], "inputs", index)
            if fitted.apply(array.values).shape == array.values.shape:
                return fitted
        if not any(self.transforms):
            raise DataError(
                f"{array.name} holds integers, and the preprocessing does not keep its width. "
                "Return floats from the loader, so that the space is built for the new width."
            )
        return None


def prepare(splits: dict[str, Split], make: MakeTransformer | None) -> Dataset:
    """Check every row, and fit a transformer to each floating input's training rows."""
    in_arrays = [split for split in splits.values() if isinstance(split, ArraySplit)]
    incremental = make is None or is_incremental(make)
    if not incremental and len(in_arrays) < len(splits):
        raise ConfigError(
            "Preprocessing for a stream must have partial_fit, as the built-in scalers do. "
            "If the data fits in memory, set the hyperparameter cache_data."
        )
    # Another kind of transformer may be an imputer: what it leaves missing is refused below.
    stats = {
        name: collect_stats(split, isinstance(split, ArraySplit), checks_inputs=incremental)
        for name, split in splits.items()
    }
    transforms: list[Transform | None] = []
    for index, array in enumerate(stats[TRAIN].first_rows.inputs):
        fits = make is not None and array.values.dtype.kind == "f"  # see with_scaled_counts
        with _blaming([split.whole.inputs[index] for split in in_arrays], array.name):
            transforms.append(_fit(make, splits[TRAIN], "inputs", index) if make and fits else None)
    size = sum(array.values.nbytes for split in in_arrays for array in split.whole.inputs)
    if incremental and (size > LARGE_BYTES or len(in_arrays) < len(splits)):
        return Dataset(splits, stats, transforms, pending=transforms)
    ready: dict[str, Split] = {
        name: replace(
            each, whole=replace(each.whole, inputs=[*map(_apply, transforms, each.whole.inputs)])
        )
        for name, each in zip(splits, in_arrays, strict=True)
    }
    return Dataset(ready, stats, transforms, pending=[None] * len(transforms))


def transformed(transform: Transform | None, array: NamedArray) -> Array:
    """Return an input as the network gets it, refusing what is not finite."""
    if transform is None:
        check_finite(array)
        return array.values
    with _blaming([array], array.name), np.errstate(over="ignore", invalid="ignore"):
        shape = transform.apply(array.values[:1]).shape[1:]
        result = np.empty((len(array.values), *shape), np.float32)
        for rows in row_slices(array.values):
            result[rows] = transform.apply(array.values[rows])
        check_finite(array, result, " after preprocessing")
    return result


def _apply_each(transforms: Sequence[Transform | None], inputs: list[Array]) -> list[Array]:
    pairs = zip(transforms, inputs, strict=True)
    return [values if each is None else each.apply(values) for each, values in pairs]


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
