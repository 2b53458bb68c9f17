"""Reads a source in chunks, and cuts those into batches of one static shape, which is faster."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nasrun._util.trees import map_leaves
from nasrun.components.outputs import Output
from nasrun.data.arrays import Array
from nasrun.data.sequences import real_steps
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, Source
from nasrun.distribution.gathering import gathered_chunks
from nasrun.distribution.ranks import Ranks

_CHUNK_VALUES = 2**22
_CHUNK_STEPS = 1024


class Batch(NamedTuple):
    """One step's tensors, or many steps' arrays, stacked.

    Attributes:
        starts: For sequences, which of this rank's rows begin one.
        is_real: For sequences, which time steps are no padding.
    """

    inputs: list[Any]
    targets: list[Any]
    weights: list[Any]
    starts: Any = None
    is_real: Any = None

    def map(self, function: Callable[[Any], Any]) -> "Batch":
        return Batch(*map_leaves(lambda each: each if each is None else function(each), [*self]))


Stacked = tuple[Batch, Array]
"""Many batches, and how many real rows each has. Those of sequences are their time steps."""


@dataclass(frozen=True)
class Batcher:
    """Makes batches of `size` rows.

    With `pads`, a short last batch is filled with rows of weight 0. Without, it keeps its own
    shape, which costs one more trace. The inputs hold only this rank's `shard` of the rows.
    """

    outputs: Sequence[Output]
    size: int
    pads: bool
    training: bool
    shard: Shard

    def __call__(self, chunk: Examples) -> Iterator[Stacked]:
        full, rest = divmod(len(chunk), self.size)
        if self.pads or not rest:
            yield self._stack(chunk, self.size)
            return
        if full:
            yield self._stack(self.cut(chunk, 0, full * self.size), self.size)
        yield self._stack(self.cut(chunk, full * self.size, len(chunk)), rest)

    def cut(self, chunk: Examples, start: int, stop: int) -> Examples:
        """Return some rows of a chunk, from the start of a batch on."""
        first, last = self.shard.count(start), self.shard.count(stop)
        own = slice(first, last) if first < last else slice(1)
        return replace(chunk.take(slice(start, stop)), inputs=[each[own] for each in chunk.inputs])

    def _stack(self, chunk: Examples, size: int) -> Stacked:
        steps = -(-len(chunk) // size)
        rows = np.minimum(size, len(chunk) - size * np.arange(steps))

        def stacked(array: Array, size: int = size) -> Array:
            # With a real row, because zeros could make an infinite loss, and 0 * inf is NaN.
            if padding := steps * size - len(array):
                parts = [array, np.repeat(array[-1:], padding, axis=0)]
                array = np.concatenate(parts, dtype=np.float32, casting="unsafe")
            return array.astype(np.float32, copy=False).reshape(steps, size, *array.shape[1:])

        row_weights = chunk.weights
        if self.pads:  # Keras divides by the padded size
            share = np.repeat(size / rows, rows)
            row_weights = share if row_weights is None else share * row_weights
        targets, weights = [], []
        for output, truth in zip(self.outputs, chunk.truths, strict=True):
            targets.append(stacked(output.target.for_network(truth)))
            weight = self._weights(output, truth, row_weights)
            if weight is not None:
                weight = stacked(weight)
                if rows[-1] < size:
                    weight[-1, rows[-1] :] = 0
            weights.append(weight)
        inputs = [stacked(array, max(1, self.shard.count(size))) for array in chunk.inputs]
        return Batch(inputs, targets, weights), rows

    def _weights(self, output: Output, truth: Array, row_weights: Array | None) -> Array | None:
        if not self.training or output.class_weights is None:
            return row_weights
        weights: Array = output.class_weights[output.target.class_indices(truth)]
        return weights if row_weights is None else np.asarray((weights.T * row_weights).T)


class SequenceBatcher(Batcher):
    """Every batch is full. Its loss is the mean over the time steps that are no padding."""

    def _stack(self, chunk: Examples, size: int) -> Stacked:
        assert chunk.origins is not None
        steps, length = len(chunk) // size, chunk.truths[0].shape[1]

        def stacked(array: Array, *shape: int) -> Array:
            return array.astype(np.float32, copy=False).reshape(steps, *shape)

        is_real = stacked(real_steps(chunk.origins, length), size, length)
        rows = is_real.sum(axis=(1, 2), dtype=int)
        shares = (is_real * (size * length / rows)[:, None, None]).ravel()
        shares = shares if chunk.weights is None else shares * chunk.weights.ravel()
        targets, weights = [], []
        for output, truth in zip(self.outputs, chunk.truths, strict=True):
            truth = truth.reshape(-1, *truth.shape[2:])
            target, weight = output.target.for_network(truth), self._weights(output, truth, shares)
            targets.append(stacked(target, size, length, *target.shape[1:]))
            weights.append(
                weight if weight is None else stacked(weight, size, length, *weight.shape[1:])
            )
        starts = stacked(chunk.origins["offset"] == 0, size)[:, self.shard.rank :: self.shard.ranks]
        if not starts.size:  # this rank has no lane, and runs on a row that counts for nothing
            inputs = [
                np.repeat(each[None, :1], steps, 0).astype(np.float32) for each in chunk.inputs
            ]
            return Batch(inputs, targets, weights, np.ones((steps, 1), np.float32), is_real), rows
        inputs = [stacked(each, -1, *each.shape[1:]) for each in chunk.inputs]
        return Batch(inputs, targets, weights, starts, is_real), rows


def steps_per_pass(source: Source, batch_size: int) -> int:
    return math.ceil(source.rows / (source.lanes or batch_size))


class BatchStream:
    """A source's rows, pass after pass, from any step on. It reads forwards only.

    `on_pass` is told the number of each pass that begins.
    """

    def __init__(
        self, source: Source, batcher: Batcher, ranks: Ranks, on_pass: Callable[[int], None]
    ) -> None:
        self._source, self._batcher, self._ranks, self._on_pass = source, batcher, ranks, on_pass
        self._steps_per_pass = steps_per_pass(source, batcher.size)
        values = source.row_size + 4 * sum(math.prod(each.target.shape) for each in batcher.outputs)
        # It does not depend on timing, so that sums repeat exactly.
        self._steps_per_chunk = min(max(1, _CHUNK_VALUES // (values * batcher.size)), _CHUNK_STEPS)
        self._chunks: Iterator[tuple[range, Examples]] | None = None
        self._held: tuple[range, Examples] | None = None

    def read(self, start: int, stop: int, one_by_one: bool = False) -> Iterator[Examples]:
        """Yield the rows of these steps."""
        self._chunks = self._chunks or self._chunks_from(start)
        while start < stop:
            while self._held is None or start not in self._held[0]:
                self._held = next(self._chunks)
            (steps, chunk), size = self._held, self._batcher.size
            end = start + 1 if one_by_one else min(stop, steps.stop)
            first, last = ((step - steps.start) * size for step in (start, end))
            yield self._batcher.cut(chunk, first, min(last, len(chunk)))
            start = end

    def _chunks_from(self, step: int) -> Iterator[tuple[range, Examples]]:
        size, each = self._batcher.size, self._steps_per_chunk
        for number in itertools.count(step // self._steps_per_pass):
            first, end = number * self._steps_per_pass, (number + 1) * self._steps_per_pass
            if first >= step:
                self._on_pass(number)
            chunks = gathered_chunks(self._source, number, size * each, size, self._ranks)
            for start in range(first, end, each):
                chunk = next(chunks)
                for _ in chunks if start + each >= end else ():
                    pass  # a stream checks itself at its end
                yield range(start, min(start + each, end)), chunk
