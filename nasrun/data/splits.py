"""Some rows of a split as the user gave them, read and checked."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from nasrun.data.arrays import (
    NamedArray,
    aligned,
    check_finite,
    is_several,
    read_arrays,
    row_slices,
)
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, RowOrder, Source
from nasrun.errors import DataError


@dataclass(frozen=True)
class Block:
    """Inputs, targets and at most one array of weights, all with the same rows."""

    inputs: list[NamedArray]
    targets: list[NamedArray]
    weights: list[NamedArray]
    lists_inputs: bool
    lists_targets: bool

    def __len__(self) -> int:
        return len(self.inputs[0].values)

    @property
    def arrays(self) -> list[NamedArray]:
        return self.inputs + self.targets + self.weights

    def map(self, function: Any) -> "Block":
        return replace(
            self,
            inputs=[*map(function, self.inputs)],
            targets=[*map(function, self.targets)],
            weights=[*map(function, self.weights)],
        )

    @staticmethod
    def join(parts: Sequence["Block"]) -> "Block":
        columns = zip(*(block.arrays for block in parts), strict=True)
        joined = (np.concatenate([array.values for array in column]) for column in columns)
        return parts[0].map(lambda array: replace(array, values=next(joined), index=None))

    def head(self, rows: int) -> "Block":
        """Return a copy of the first rows."""
        return self.map(lambda array: replace(array, values=array.values[:rows].copy(), index=None))

    def examples(self) -> Examples:
        return Examples(
            [array.values for array in self.inputs],
            [array.values for array in self.targets],
            self.weights[0].values[:, 0] if self.weights else None,
        )

    def aligned_with(self, reference: "Block") -> "Block":
        """Return this block with the columns of `reference`, whose shapes it must have."""
        parts: dict[str, Any] = {}
        for name in ("inputs", "targets"):
            ours, theirs = getattr(self, name), getattr(reference, name)
            if len(ours) != len(theirs):
                raise DataError(
                    f"There are {len(theirs)} training {name}, but {len(ours)} in "
                    f"{ours[0].name.partition('[')[0]}."
                )
            parts[name] = [*map(aligned, ours, theirs)]
        return replace(self, **parts)


class Split(Protocol):
    """The training, validation or test data, wherever it is kept."""

    def blocks(self) -> Iterator[Block]:
        """Yield all rows once, a few megabytes at a time."""

    def source(self, order: RowOrder, batch: int) -> Source:
        """Return a source of the rows. `blocks` has been read to its end before."""


@dataclass(frozen=True)
class ArraySplit:
    """A split in arrays, which may be mapped from a file."""

    whole: Block

    def blocks(self) -> Iterator[Block]:
        for rows in row_slices(*(array.values for array in self.whole.arrays)):
            yield self.whole.map(lambda array, rows=rows: array.take(rows))

    def source(self, order: RowOrder, batch: int) -> Source:
        examples, rows = self.whole.examples(), len(self.whole)

        def chunks(epoch: int, size: int, shard: Shard) -> Iterator[Examples]:
            indices = None if order.is_plain else order.indices(epoch, rows)
            if shard.ranks > 1:
                own = np.flatnonzero(shard.owners(0, rows) == shard.rank)
                indices = own if indices is None else indices[own]
            for start in range(0, shard.count(rows), size):
                some = slice(start, start + size)
                yield examples.take(some if indices is None else indices[some])

        return Source(rows, sum(each[0].size for each in examples.inputs + examples.truths), chunks)


def read_block(given: Any, name: str, first_row: int = 0) -> Block:
    """Return `(x, y)` or `(x, y, weights)` as a block of the split `name`."""
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise DataError(
            "A loader returns (x_train, y_train), (x_valid, y_valid), or a dict with such a pair "
            f"under 'train' and under 'valid'. Received for {name!r}: {type_and_length(given)}."
        )
    block = Block(
        read_arrays(given[0], f"x_{name}", "input"),
        read_arrays(given[1], f"y_{name}", "output", text=True),
        [] if len(given) == 2 else read_arrays(given[2], f"weights_{name}", "weights"),
        is_several(given[0]),
        is_several(given[1]),
    ).map(lambda array: replace(array, first_row=first_row))
    for array in block.arrays:
        _check_same_rows(array, block.inputs[0])
    for array in block.targets + block.weights:
        check_finite(array)
    for array in block.weights:
        if len(block.weights) > 1 or array.values.shape[1:] != (1,) or array.values.min() < 0:
            raise DataError(f"{array.name} must hold one weight a row, and none may be negative.")
    return block


def type_and_length(value: Any) -> str:
    """Return a short description of something that is not what was expected."""
    length = f" of {len(value)}" if isinstance(value, tuple | list) else ""
    return f"{type(value).__name__}{length}"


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
