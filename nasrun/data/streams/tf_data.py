"""A `tf.data.Dataset` as a stream."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun.data.arrays import rows_per_block
from nasrun.errors import DataError

_ROWS_OF_UNKNOWN_SIZE = 64


class PipelineStream:
    """A dataset of `(x, y)` or `(x, y, weights)`. These may be examples or batches."""

    def __init__(self, dataset: tf.data.Dataset, split: str, batched: bool | None) -> None:
        self.name = f"The {split} dataset"
        if private.never_ends(dataset):
            raise DataError(f"{self.name} never ends. Leave out repeat(): one pass is one epoch.")
        self._blocks = in_blocks(
            dataset, self._holds_batches(dataset) if batched is None else batched
        )
        self._is_random = any(map(private.has_random_ops, private.pipeline_functions(dataset)))

    def read(self, rng: np.random.Generator | None) -> Iterator[Any]:
        yield from self._blocks.as_numpy_iterator()

    def for_one_trial(self) -> "PipelineStream | _UnbrokenStream":
        return _UnbrokenStream(self.name, self._blocks) if self._is_random else self

    def _holds_batches(self, dataset: tf.data.Dataset) -> bool:
        shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
        if all(shape.rank is not None for shape in shapes):
            if not all(shape.rank for shape in shapes) or len({shape[0] for shape in shapes}) > 1:
                return False
            if shapes[0][0] is None or all(shape.rank == 1 for shape in shapes):
                return shapes[0][0] is None
        raise DataError(
            f"{self.name} has elements of the shapes {[str(shape) for shape in shapes]}, which "
            "could be examples or batches. Set the hyperparameter batch: True if nasrun is to batch"
            " them, and False if they are batches."
        )


class _UnbrokenStream:
    """Makes every pass with one iterator. A new one would draw the same random numbers again."""

    def __init__(self, name: str, blocks: tf.data.Dataset) -> None:
        self.name, self._passes = name, blocks.enumerate().repeat()
        self._next_pass: tuple[list[Any], Iterator[Any]] | None = None

    def read(self, rng: np.random.Generator | None) -> Iterator[Any]:
        begun, iterator = self._next_pass or ([], self._passes.as_numpy_iterator())
        self._next_pass = None  # after a pass that is left midway, the next one starts afresh
        for count, (place, block) in enumerate(itertools.chain(begun, iterator)):
            if place < count:
                self._next_pass = [(place, block)], iterator
                return
            yield block


def in_blocks(dataset: tf.data.Dataset, batched: bool, prefetch: int = 2) -> tf.data.Dataset:
    """Return large blocks, which the pipeline's own threads make while the last one trains."""
    shapes = [spec.shape[int(batched) :] for spec in tf.nest.flatten(dataset.element_spec)]
    known = all(shape.is_fully_defined() for shape in shapes)
    rows = rows_per_block(sum(map(math.prod, shapes))) if known else _ROWS_OF_UNKNOWN_SIZE
    if batched and any(shape.rank is None for shape in shapes):
        dataset, batched = dataset.unbatch(), False  # rebatch needs to know the ranks
    blocks = dataset.rebatch(rows) if batched else dataset.batch(rows)
    return blocks.prefetch(prefetch)
