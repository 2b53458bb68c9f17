"""A source that passes each training example through a user's function, anew each epoch."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.paths import PlainPath
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import input_name, output_name
from nasrun.data.arrays import Array
from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, Source, rechunk
from nasrun.data.targets import Target
from nasrun.errors import ConfigError

_BLOCK_VALUES = 2**22


def augmented(
    source: Source, augment: Any, targets: Sequence[Target], seed: int, path: PlainPath
) -> Source:
    """Map `augment.call(inputs, outputs)` over the examples of another source."""
    function = private.with_graph_control_flow(augment.call)

    def chunks(epoch: int, size: int, shard: Shard) -> Iterator[Examples]:
        blocks = source.chunks(epoch, max(1, _BLOCK_VALUES // source.row_size), shard)
        numbered = zip(itertools.count(shard.rank, shard.ranks), blocks)
        return rechunk((one_block(block, epoch, number) for number, block in numbered), size)

    def one_block(block: Examples, *position: int) -> Examples:
        arrays = [each.astype("float32", copy=False) for each in block.inputs]
        arrays += [
            each.astype("float32") if each.dtype.kind == "f" else each for each in block.truths
        ]
        tensors, count = [*map(tf.constant, arrays)], len(block.inputs)

        def one_example(row: list[Any], _: list[Any]) -> tuple[list[Any], list[Any]]:
            inputs = {input_name(index): tensor for index, tensor in enumerate(row[:count])}
            truths = {output_name(index): tensor for index, tensor in enumerate(row[count:])}
            new_inputs, new_truths = function(
                dict(inputs), dict(truths) if len(truths) > 1 else row[count]
            )
            made = [*_like(inputs, new_inputs), *_like(truths, new_truths)]
            return [], [*map(tf.cast, made, types)]

        # A mix of two labels or counts is no whole number, and float64 holds any that is.
        types = tuple(tf.float32 if each.dtype == tf.float32 else tf.float64 for each in tensors)
        # Traced anew with its own seed, so that a block does not depend on those before it.
        with IsolatedRandomState(seed, *position), augment.blame("The augmenter fails."):
            with tf.device("CPU:0"):
                made = [each.numpy() for each in path.map_rows(one_example, tensors, types)]
            for target, truth in zip(targets, made[count:], strict=True):
                _check_labels(target, truth)
        return replace(block, inputs=made[:count], truths=made[count:])

    return replace(source, chunks=chunks)


def _check_labels(target: Target, truth: Array) -> None:
    if target.kind == "classes" and target.labelled:
        if (odd := truth[~np.isin(truth, range(target.shape[-1]))]).size:
            raise ConfigError(
                f"The augmenter made the label {odd[0]:g}, but class indices run from 0 to "
                f"{target.shape[-1] - 1}. To soften labels, have the loader give one-hot rows."
            )


def _like(before: dict[str, Any], after: Any) -> tuple[Any, ...]:
    """Return what the augmenter made, in order, checking that the shapes are the same."""
    if not isinstance(after, Mapping):
        after = dict(
            zip(before, after if isinstance(after, list | tuple) else [after], strict=True)
        )
    if set(after) != set(before):
        raise ValueError(f"It returned {sorted(after)}, but was given {sorted(before)}.")
    return tuple(tf.ensure_shape(after[name], tensor.shape) for name, tensor in before.items())
