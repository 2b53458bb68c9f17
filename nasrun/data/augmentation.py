"""A source that passes each training example through a user's function, anew each epoch."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.loops import loop_once
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import input_name, output_name
from nasrun.data.shards import WHOLE, Shard
from nasrun.data.sources import Examples, Source, rechunk
from nasrun.errors import ConfigError, describe

_BLOCK_VALUES = 2**22


class AugmentedSource:
    """Maps `function(inputs, outputs)` over the examples of another source."""

    def __init__(self, source: Source, function: Callable[..., Any], seed: int) -> None:
        self.rows, self.row_size, self.lanes = source.rows, source.row_size, source.lanes
        self._source, self._seed = source, seed
        self._function = private.with_graph_control_flow(function)

    def chunks(self, epoch: int, size: int, shard: Shard = WHOLE) -> Iterator[Examples]:
        blocks = self._source.chunks(epoch, max(1, _BLOCK_VALUES // self.row_size), shard)
        numbered = zip(itertools.count(shard.rank, shard.ranks), blocks)
        return rechunk((self._augmented(block, epoch, number) for number, block in numbered), size)

    def _augmented(self, block: Examples, *position: int) -> Examples:
        arrays = [each.astype("float32", copy=False) for each in block.inputs]
        arrays += [
            each.astype("float32") if each.dtype.kind == "f" else each for each in block.truths
        ]
        tensors, count = [*map(tf.constant, arrays)], len(block.inputs)

        def one_example(row: list[Any], _: list[Any]) -> tuple[list[Any], list[Any]]:
            inputs = {input_name(index): tensor for index, tensor in enumerate(row[:count])}
            truths = {output_name(index): tensor for index, tensor in enumerate(row[count:])}
            new_inputs, new_truths = self._function(
                dict(inputs), dict(truths) if len(truths) > 1 else row[count]
            )
            made = [*_like(inputs, new_inputs), *_like(truths, new_truths)]
            return [], [*map(tf.cast, made, types)]

        # A mix of two labels or counts is no whole number, and float64 holds any that is.
        types = [tf.float32 if each.dtype == tf.float32 else tf.float64 for each in tensors]
        # Traced anew with its own seed, so that a block does not depend on those before it.
        with IsolatedRandomState(self._seed, *position):
            try:
                with tf.device("CPU:0"):
                    made = loop_once(one_example, tensors, types)
            except Exception as error:
                raise ConfigError(f"The augmenter fails. {describe(error)}") from error
        made = [tensor.numpy() for tensor in made]
        return replace(block, inputs=made[:count], truths=made[count:])


def _like(before: dict[str, Any], after: Any) -> tuple[Any, ...]:
    """Return what the augmenter made, in order, checking that the shapes are the same."""
    if not isinstance(after, Mapping):
        after = dict(
            zip(before, after if isinstance(after, list | tuple) else [after], strict=True)
        )
    if set(after) != set(before):
        raise ValueError(f"It returned {sorted(after)}, but was given {sorted(before)}.")
    return tuple(tf.ensure_shape(after[name], tensor.shape) for name, tensor in before.items())
