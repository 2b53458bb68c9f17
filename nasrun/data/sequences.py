"""Sequences of unequal length, cut into chunks, with a lane of the batch for each."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nasrun.data.arrays import Array, check_finite
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, RowOrder, Source
from nasrun.data.splits import ArraySplit, Block, read_block
from nasrun.errors import DataError

ORIGIN = np.dtype([(name, np.int64) for name in ("draw", "first", "total", "offset", "steps")])
"""Where a chunk is from: which drawing of a sequence, that sequence's first row and its length,
the chunk's offset in it, and how many of its time steps are no padding."""

_DRAWS_PER_PASS = 2**32


@dataclass(frozen=True)
class Sequences:
    """Sequences of any lengths, for a loader to return in place of a split's arrays.

    Each row of a batch follows one sequence, `chunk` time steps at a time, and recurrent layers
    keep its state. When the sequence ends, that row alone is reset and takes the next.

    Args:
        x: For each sequence, an array with a row for each time step.
        y: For each sequence, a target for each time step, or one label or number for all of them.
        weights: A weight for each sequence.
        chunk: How many time steps a training step, and so a gradient, spans.
    """

    x: Sequence[Any]
    y: Sequence[Any]
    weights: Sequence[float] | None = None
    chunk: int = 128


@dataclass(frozen=True)
class SequenceSplit(ArraySplit):
    """Its rows are the time steps of all sequences, one after another."""

    lengths: Array
    chunk: int

    def source(self, order: RowOrder, batch: int) -> Source:
        plan = _LanePlan(self, order, min(batch, len(self.lengths)))
        row_size = self.chunk * sum(each.values[0].size for each in self.whole.arrays)
        return Source(plan.rows, row_size, plan.chunks, plan.lanes)


def read_sequences(given: Sequences, name: str, like: Block | None) -> SequenceSplit:
    """Return the checked split `name`."""
    counts = {len(each) for each in (given.x, given.y, given.weights) if each is not None}
    if len(counts) > 1 or not len(given.x):
        raise DataError(f"The {name} sequences need as many of x, y and weights: {sorted(counts)}.")
    if not isinstance(given.chunk, int) or given.chunk < 1:
        raise DataError(f"chunk is a number of time steps. Received: {given.chunk!r}.")
    weights = [None] * len(given.x) if given.weights is None else given.weights
    blocks = []
    for index, (x, y, weight) in enumerate(zip(given.x, given.y, weights, strict=True)):
        steps = len(x[0] if isinstance(x, list | tuple) and x and np.ndim(x[0]) > 1 else x)
        columns = [x, np.full(steps, y) if np.isscalar(y) else y]
        columns += [] if weight is None else [np.full(steps, weight)]
        block = read_block(columns, f"{name}[{index}]")
        like = like or block
        blocks.append(block.aligned_with(like))
        for array in block.inputs:
            check_finite(array)
    whole = Block.join(blocks).map(lambda each: replace(each, name=each.name.replace("[0]", "", 1)))
    return SequenceSplit(whole, np.array([*map(len, blocks)]), given.chunk)


class _LanePlan:
    """Its rows are chunks: for each step, one from every lane. Every pass has as many steps."""

    def __init__(self, split: SequenceSplit, order: RowOrder, lanes: int) -> None:
        self._examples, self._order, self.lanes = split.whole.examples(), order, lanes
        self._lengths, self._chunk = split.lengths, split.chunk
        self._counts = -(-split.lengths // split.chunk)
        balanced = self._balanced(np.arange(len(split.lengths)))
        self._steps = int(max(self._counts[lane].sum() for lane in balanced))
        self.rows = self._steps * lanes

    def chunks(self, epoch: int, size: int, shard: Shard) -> Iterator[Examples]:
        own = self._plan(epoch)[shard.owners(0, self.rows) == shard.rank]
        for start in range(0, len(own), size):
            origins = own[start : start + size]
            times = origins["offset"][:, None] + np.arange(self._chunk)
            # Padding repeats the last time step, because zeros could make an infinite loss.
            rows = origins["first"][:, None] + np.minimum(times, origins["total"][:, None] - 1)
            yield replace(self._examples.take(rows), origins=origins)

    def _plan(self, epoch: int) -> Array:
        order, count = self._order, len(self._lengths)
        if order.chances is None:
            drawn = order.indices(epoch, count)
            lanes = self._balanced(drawn)
        else:  # more than enough to fill a lane, whose last one is then cut short
            drawn = order.indices(epoch, count, self.rows)
            lanes = self._in_turn(drawn, np.arange(len(drawn)), self._steps)
        plan = np.zeros((self._steps, self.lanes), ORIGIN)
        plan["total"] = 1
        firsts = self._lengths.cumsum() - self._lengths
        for lane, own in enumerate(lanes):
            places = np.sort(np.array(own, int))
            places = np.repeat(places, self._counts[drawn[places]])[: self._steps]
            cells, total = plan[: len(places), lane], self._lengths[drawn[places]]
            cells["draw"], cells["first"] = epoch * _DRAWS_PER_PASS + places, firsts[drawn[places]]
            offsets = (np.arange(len(places)) - np.searchsorted(places, places)) * self._chunk
            cells["total"], cells["offset"] = total, offsets
            cells["steps"] = np.minimum(self._chunk, total - offsets)
        return plan.ravel()

    def _balanced(self, drawn: Array) -> list[list[int]]:
        """Deal the longest first. In any order, the lanes then have the same lengths."""
        return self._in_turn(drawn, np.argsort(-self._counts[drawn], kind="stable"))

    def _in_turn(self, drawn: Array, places: Array, most: float = np.inf) -> list[list[int]]:
        """Return each lane's places in `drawn`, giving each place to the shortest lane so far."""
        lanes: list[list[int]] = [[] for _ in range(self.lanes)]
        loads = [(0, lane) for lane in range(self.lanes)]
        for place, count in zip(places.tolist(), self._counts[drawn[places]].tolist(), strict=True):
            load, lane = loads[0]
            lanes[lane].append(place)
            if load + count > most:
                break
            heapq.heapreplace(loads, (load + count, lane))
        return lanes


def real_steps(origins: Array, chunk: int) -> Array:
    """Return which time steps of some chunks are no padding."""
    return np.arange(chunk) < origins["steps"][:, None]


def as_sequences(origins: Array, rows: Array) -> list[Array]:
    """Return the whole sequences among the real time steps of some chunks, in the order drawn."""
    draws, totals = (np.repeat(origins[name], origins["steps"]) for name in ("draw", "total"))
    order = np.argsort(draws, kind="stable")
    pieces = np.split(order, np.flatnonzero(np.diff(draws[order])) + 1)
    return [rows[piece] for piece in pieces if len(piece) == totals[piece[0]]]
