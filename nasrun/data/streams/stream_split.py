"""Data that is read anew each epoch, and never held in memory as a whole."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from nasrun._tf.random_state import IsolatedRandomState
from nasrun.data.arrays import check_finite
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, RowOrder, Source, rechunk
from nasrun.data.splits import ArraySplit, Block, read_block
from nasrun.data.streams.generators import GeneratorStream
from nasrun.data.streams.tf_data import PipelineStream
from nasrun.data.streams.tfrecords import TFRecords
from nasrun.errors import DataError, NasrunError, describe

_SHUFFLE_VALUES = 2**22


Stream = PipelineStream | TFRecords | GeneratorStream
"""Its `read(rng)` yields `(x, y)` or `(x, y, weights)` in blocks. `rng` may choose the order."""


class StreamSplit:
    """A split in a stream. Every pass must give as many rows as the first."""

    def __init__(self, stream: Stream, name: str, like: Block | None) -> None:
        self._stream: Any = stream
        self._name, self._like = name, like
        self.rows = self.row_size = 0

    @property
    def layout(self) -> str:
        """What decides which rows a span holds. It is empty if all must be read."""
        listing = self._stream.listing if isinstance(self._stream, TFRecords) else []
        return repr(listing) if sum(records for _, records in listing) == self.rows else ""

    def blocks(
        self, seed: tuple[int, ...] = (0, 0), shuffles: bool = False, span: range | None = None
    ) -> Iterator[Block]:
        # A generator that draws from the global random state repeats with the trial's seed.
        random_state = IsolatedRandomState(*seed)
        rng = np.random.default_rng(seed) if shuffles else None
        reader = self._stream.read(rng) if span is None else self._stream.read(rng, span)
        rows, began = 0, None
        while True:
            try:
                with random_state:
                    given = next(reader, None)
            except NasrunError:
                raise
            except Exception as error:
                place = f"{self._stream.name} fails after {rows:,} rows"
                raise DataError(f"{place}. {describe(error)}") from error
            if given is None:
                break
            block = read_block(given, self._name, rows)
            began = began or block.head(1)
            self._like = self._like or began
            for array, first_rows in zip(block.inputs, began.inputs, strict=False):
                if array.values.dtype.kind == "f" != first_rows.values.dtype.kind:
                    raise DataError(
                        f"{array.name} began as integers, but has floats from about row {rows:,}. "
                        "Yield one type, or declare it in 'types'."
                    )
            rows += len(block)
            yield block.aligned_with(self._like)
        if span is not None:
            if rows == len(span) and self.layout:
                return
            raise DataError(f"{self._stream.name} has changed since it was first read.")
        if not rows or self.rows not in (0, rows):
            first = f", but {self.rows:,} the first time it was read" if self.rows else ""
            raise DataError(f"{self._stream.name} gave {rows:,} rows{first}.")
        self.rows, self.row_size = rows, sum(array.values[0].size for array in block.arrays)

    def source(self, order: RowOrder, batch: int) -> Source:
        own = copy.copy(self)
        # Only for training: scores must be of the same rows each time.
        if isinstance(self._stream, PipelineStream) and self._name == "train":
            own._stream = self._stream.for_one_trial()
        return Source(self.rows, self.row_size, functools.partial(own._chunks, order))

    def in_memory(self) -> ArraySplit:
        """Read the stream once, into arrays."""
        return ArraySplit(Block.join(list(self.blocks())))

    def _chunks(self, order: RowOrder, epoch: int, size: int, shard: Shard) -> Iterator[Examples]:
        span = shard.span(self.rows) if shard.ranks > 1 and self.layout else None
        if span is not None:
            shard.order_hash.update(self.layout.encode())
        examples: Any = map(_checked, self.blocks((order.seed, epoch), order.shuffles, span))
        if order.shuffles:
            rng = np.random.default_rng([order.seed, epoch, 1])
            examples = _shuffled(examples, max(2, _SHUFFLE_VALUES // self.row_size), rng)
        if shard.ranks > 1 and span is None:
            examples = _own(examples, shard)
        return rechunk(examples, size)


def _own(blocks: Iterator[Examples], shard: Shard) -> Iterator[Examples]:
    start = 0
    for block in blocks:
        for array in block.inputs:
            shard.order_hash.update(np.ascontiguousarray(array))
        yield block.take(np.flatnonzero(shard.owners(start, start + len(block)) == shard.rank))
        start += len(block)


def _checked(block: Block) -> Examples:
    for array in block.inputs:
        check_finite(array)
    return block.examples()


def _shuffled(
    blocks: Iterator[Examples], size: int, rng: np.random.Generator
) -> Iterator[Examples]:
    """Shuffle through a buffer: each new half joins the half that was held back."""
    held: list[Examples] = []
    for new in rechunk(blocks, size):
        pool = Examples.join([*held, new])
        pool = pool.take(rng.permutation(len(pool)))
        held = [pool.take(slice(size))]
        yield pool.take(slice(size, None))
    yield from held
