"""A source that passes each training example through a user's function, anew each epoch."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from nasrun.data.parts import WHOLE, Part
from nasrun.data.sources import Examples, Source, rechunk
from nasrun.errors import ConfigError, describe
from nasrun.records import output_name
from nasrun.sandbox import Sandbox

_BLOCK_VALUES = 2**22


class AugmentedSource:
    """Maps `function(inputs, outputs)` over the examples of another source."""

    def __init__(self, source: Source, function: Callable[..., Any], seed: int) -> None:
        self.rows, self.row_size, self.lanes = source.rows, source.row_size, source.lanes
        self._source, self._function, self._seed = source, function, seed

    def chunks(self, epoch: int, size: int, part: Part = WHOLE) -> Iterator[Examples]:
        blocks = self._source.chunks(epoch, max(1, _BLOCK_VALUES // self.row_size), part)
        numbered = zip(itertools.count(part.rank, part.ranks), blocks)
        return rechunk((self._augmented(block, epoch, number) for number, block in numbered), size)

    def _augmented(self, block: Examples, *position: int) -> Examples:
        inputs = tuple(array.astype("float32", copy=False) for array in block.inputs)
        truths = tuple(
            array.astype("float32", copy=False) if array.dtype.kind == "f" else array
            for array in block.truths
        )
        # Traced anew with its own seed, so that a block does not depend on those before it.
        with Sandbox(self._seed, *position):
            dataset = tf.data.Dataset.from_tensor_slices((inputs, truths))
            try:
                made = dataset.map(self._one_example).batch(len(block)).get_single_element()
            except Exception as error:
                raise ConfigError(f"The augmenter fails. {describe(error)}") from error
        new_inputs, new_truths = ([tensor.numpy() for tensor in part] for part in made)
        return replace(block, inputs=new_inputs, truths=new_truths)

    def _one_example(self, inputs: tuple[Any, ...], truths: tuple[Any, ...]) -> Any:
        named_inputs = {f"input_{index}": tensor for index, tensor in enumerate(inputs)}
        named_truths = {output_name(index): tensor for index, tensor in enumerate(truths)}
        new_inputs, new_truths = self._function(
            dict(named_inputs), dict(named_truths) if len(truths) > 1 else truths[0]
        )
        return _like(named_inputs, new_inputs), _like(named_truths, new_truths)


def _like(before: dict[str, Any], after: Any) -> tuple[Any, ...]:
    """Return what the augmenter made, in order, checking that the shapes are the same."""
    if not isinstance(after, Mapping):
        after = dict(
            zip(before, after if isinstance(after, list | tuple) else [after], strict=True)
        )
    if set(after) != set(before):
        raise ValueError(f"It returned {sorted(after)}, but was given {sorted(before)}.")
    return tuple(tf.ensure_shape(after[name], tensor.shape) for name, tensor in before.items())
