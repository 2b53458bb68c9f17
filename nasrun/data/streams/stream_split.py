"""Data that is read anew each epoch, and never held in memory as a whole."""

import copy
from collections.abc import Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from nasrun._tf.random_state import IsolatedRandomState
from nasrun.data.arrays import check_finite
from nasrun.data.shards import WHOLE, Shard
from nasrun.data.sources import Examples, RowOrder, Source, rechunk
from nasrun.data.splits import ArraySplit, Block, read_block
from nasrun.data.streams.tf_data import PipelineStream
from nasrun.errors import DataError, NasrunError, describe

_SHUFFLE_VALUES = 2**22


class Stream(Protocol):
    """Something that can be read from its start, again and again."""

    @property
    def name(self) -> str:
        """What messages call it."""

    def read(self, rng: np.random.Generator | None) -> Iterator[Any]:
        """Yield `(x, y)` or `(x, y, weights)` in blocks. `rng` may choose the order."""


@runtime_checkable
class SeekableStream(Stream, Protocol):
    """A stream in files, some of whose records can be read without the others."""

    @property
    def listing(self) -> list[tuple[str, int]]:
        """Each file's name and its number of records, in order."""

    def read(self, rng: np.random.Generator | None, span: range | None = None) -> Iterator[Any]:
        """Yield only the records in `span`, if there is one."""


class StreamSplit:
    """A split in a stream. Every pass must give as many rows as the first."""

    def __init__(self, stream: Stream, name: str, like: Block | None) -> None:
        self._stream, self._name, self._like = stream, name, like
        self.rows = self.row_size = 0

    @property
    def layout(self) -> str:
        """What decides which rows a span holds. It is empty if all must be read."""
        listing = self._stream.listing if isinstance(self._stream, SeekableStream) else []
        return repr(listing) if sum(records for _, records in listing) == self.rows else ""

    def blocks(
        self, seed: tuple[int, ...] = (0, 0), shuffles: bool = False, span: range | None = None
    ) -> Iterator[Block]:
        # A generator that draws from the global random state repeats with the trial's seed.
        random_state = IsolatedRandomState(*seed)
        rng = np.random.default_rng(seed) if shuffles else None
        stream: Any = self._stream
        reader = stream.read(rng) if span is None else stream.read(rng, span)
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
        return _StreamSource(own, order.seed, order.shuffles)

    def in_memory(self) -> ArraySplit:
        """Read the stream once, into arrays."""
        return ArraySplit(Block.join(list(self.blocks())))


class _StreamSource:
    lanes = None

    def __init__(self, split: StreamSplit, seed: int, shuffles: bool) -> None:
        self.rows, self.row_size = split.rows, split.row_size
        self._split, self._seed, self._shuffles = split, seed, shuffles

    def chunks(self, epoch: int, size: int, shard: Shard = WHOLE) -> Iterator[Examples]:
        span = shard.span(self.rows) if shard.ranks > 1 and self._split.layout else None
        if span is not None:
            shard.order_hash.update(self._split.layout.encode())
        examples: Iterator[Examples] = map(
            _checked, self._split.blocks((self._seed, epoch), self._shuffles, span)
        )
        if self._shuffles:
            rng = np.random.default_rng([self._seed, epoch, 1])
            examples = _shuffled(examples, max(2, _SHUFFLE_VALUES // self.row_size), rng)
        return rechunk(
            _own(examples, shard) if shard.ranks > 1 and span is None else examples, size
        )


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
