"""Cuts a chunk of examples into batches of one static shape, which halves the cost of a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nasrun._util.trees import map_leaves
from nasrun.components.outputs import Output
from nasrun.data.arrays import Array
from nasrun.data.sequences import real_steps
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples


@dataclass(frozen=True)
class Batches:
    """Arrays whose first axis is the step.

    Attributes:
        rows: How many real rows each step has. Those of sequences are their time steps.
        starts: For sequences, which of this rank's rows begin one.
        is_real: For sequences, which time steps are no padding.
    """

    inputs: list[Array]
    targets: list[Array]
    weights: list[Array | None]
    rows: Array
    starts: Array | None = None
    is_real: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, steps: slice) -> "Batches":
        return Batches(**map_leaves(lambda each: None if each is None else each[steps], vars(self)))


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

    def __call__(self, chunk: Examples) -> Iterator[Batches]:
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

    def _stack(self, chunk: Examples, size: int) -> Batches:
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
        return Batches(inputs, targets, weights, rows)

    def _weights(self, output: Output, truth: Array, row_weights: Array | None) -> Array | None:
        if not self.training or output.class_weights is None:
            return row_weights
        weights: Array = output.class_weights[output.target.class_indices(truth)]
        return weights if row_weights is None else np.asarray((weights.T * row_weights).T)


class SequenceBatcher(Batcher):
    """Every batch is full. Its loss is the mean over the time steps that are no padding."""

    def _stack(self, chunk: Examples, size: int) -> Batches:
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
            return Batches(inputs, targets, weights, rows, np.ones((steps, 1), np.float32), is_real)
        inputs = [stacked(each, -1, *each.shape[1:]) for each in chunk.inputs]
        return Batches(inputs, targets, weights, rows, starts, is_real)
