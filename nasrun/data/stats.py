"""One pass over a split before any training: it counts, checks, summarises and hashes the rows."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nasrun.data.arrays import Array, NamedArray, check_finite
from nasrun.data.splits import Block, Split
from nasrun.errors import DataError

MOST_CLASSES = 100_000
LARGEST_ID = 2**24
FIRST_ROWS = 256
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class TargetSummary:
    """What the values of one target are like, in one split.

    Attributes:
        labels: The distinct values, while they could be labels.
        not_whole: Words for the first row with a fraction, if there is one.
        improper: Words for the first row that is no probability distribution, if there is one.
    """

    name: str
    labels: Array | None = None
    not_whole: str = ""
    improper: str = ""
    low: Any = np.inf
    high: Any = -np.inf

    @property
    def is_text(self) -> bool:
        return self.labels is not None and self.labels.dtype.kind == "U"

    @property
    def varies(self) -> bool:
        """Whether any column holds more than one value."""
        if self.labels is not None and self.is_text:
            return len(self.labels) > 1
        return bool(np.any(self.low < self.high))

    def add(self, array: NamedArray) -> None:
        values = array.values
        if not array.is_text:
            columns = values.reshape(-1, values.shape[-1])
            self.low = np.minimum(self.low, columns.min(axis=0))
            self.high = np.maximum(self.high, columns.max(axis=0))
            if not self.not_whole and values.dtype.kind == "f":
                self.not_whole = _first_row(array, values != np.floor(values))
            if not self.improper:
                total = values.sum(axis=-1, dtype=float)
                self.improper = _first_row(array, (values < 0).any(-1) | (abs(total - 1) > 1e-3))
        if self.not_whole:
            self.labels = None
        elif self.labels is None:
            self.labels = np.unique(values)
        elif len(self.labels) <= MOST_CLASSES:
            self.labels = np.union1d(self.labels, values)


@dataclass
class SplitStats:
    """What is known of a split.

    Attributes:
        first_rows: A copy of them.
        inexact: The inputs with an integer that float32 would round.
    """

    first_rows: Block
    targets: list[TargetSummary]
    rows: int = 0
    checksum: int = 0
    weight: float = 0.0
    inexact: set[int] = field(default_factory=set)

    @property
    def fingerprint(self) -> str:
        shapes = ", ".join(str(array.values.shape[1:]) for array in self.first_rows.arrays)
        return f"{self.rows} rows of {shapes} with checksum {self.checksum:016x}"


def collect_stats(split: Split, ordered: bool, checks_inputs: bool) -> SplitStats:
    """Read a split once. The order of its rows is part of the checksum only if it is `ordered`."""
    found = None
    for block in split.blocks():
        if found is None:
            found = SplitStats(
                block.head(FIRST_ROWS), [TargetSummary(array.name) for array in block.targets]
            )
        for array in block.inputs if checks_inputs else ():
            check_finite(array)
        for index, array in enumerate(block.inputs):
            if array.values.dtype.kind in "iu" and int(np.abs(array.values).max()) > LARGEST_ID:
                found.inexact.add(index)
        for summary, array in zip(found.targets, block.targets, strict=True):
            summary.add(array)
        positions = np.arange(found.rows, found.rows + len(block), dtype=np.uint64)
        hashes = positions if ordered else np.zeros_like(positions)
        for array in block.arrays:
            hashes = _mix(hashes + _row_hashes(array.values))
        found.checksum = (found.checksum + int(hashes.sum())) % 2**64
        found.rows += len(block)
        found.weight += float(block.weights[0].values.sum()) if block.weights else len(block)
    assert found is not None  # a split without rows refuses to be read
    if not found.weight:
        raise DataError(f"Every weight in {found.first_rows.weights[0].name} is 0.")
    return found


def _first_row(array: NamedArray, odd: Array) -> str:
    if not odd.any():
        return ""
    row = int(odd.reshape(len(odd), -1).any(axis=1).argmax())
    shown = np.array2string(array.values[row], threshold=12)
    return f"{array.name}, row {array.first_row + row} is {shown}"


def _row_hashes(values: Array) -> Array:
    if values.dtype == np.longdouble:  # its padding bytes are arbitrary
        values = values.astype(float)
    rows = np.ascontiguousarray(values).reshape(len(values), -1)
    words = rows.view(f"u{min(4, values.itemsize)}")
    return np.einsum("ij,j->i", words, _multipliers(words.shape[1]))


@functools.lru_cache(8)
def _multipliers(count: int) -> Array:
    return _mix(np.arange(count, dtype=np.uint64)) | np.uint64(1)


def _mix(values: Array) -> Array:
    """Scatter 64-bit integers. Stored fingerprints depend on this, so it must never change."""
    for shift in (31, 29):
        values = (values + _GOLDEN) * _GOLDEN
        values ^= values >> np.uint64(shift)
    return values
