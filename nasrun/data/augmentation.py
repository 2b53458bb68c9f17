"""A source that passes each training example through a user's function, anew each epoch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from nasrun.data.sources import Examples, Source
from nasrun.errors import ConfigError, describe
from nasrun.records import output_name
from nasrun.sandbox import Sandbox


class AugmentedSource:
    """Maps `function(inputs, outputs)` over the examples of another source."""

    def __init__(self, source: Source, function: Callable[..., Any], seed: int) -> None:
        self.rows, self.weighted = source.rows, source.weighted
        self._source, self._function, self._seed = source, function, seed

    def chunks(self, epoch: int, size: int) -> Iterator[Examples]:
        for number, chunk in enumerate(self._source.chunks(epoch, size)):
            inputs = [array.astype("float32", copy=False) for array in chunk.inputs]
            truths = [
                array.astype("float32", copy=False) if array.dtype.kind == "f" else array
                for array in chunk.truths
            ]
            # Traced anew with its own seed, so a chunk does not depend on those before it.
            with Sandbox(self._seed, epoch, number):
                dataset = tf.data.Dataset.from_tensor_slices((tuple(inputs), tuple(truths)))
                try:
                    dataset = dataset.map(self._one_example)
                except Exception as error:
                    raise ConfigError(f"The augmenter fails. {describe(error)}") from error
                made = dataset.batch(len(chunk)).get_single_element()
            new_inputs, new_truths = ([tensor.numpy() for tensor in part] for part in made)
            yield Examples(new_inputs, new_truths, chunk.weights)

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def _one_example(self, inputs: tuple[Any, ...], truths: tuple[Any, ...]) -> Any:
        named_inputs = {f"input_{index}": tensor for index, tensor in enumerate(inputs)}
        named_truths = {output_name(index): tensor for index, tensor in enumerate(truths)}
        function = tf.function(self._function)  # lets it use `if` on a tensor
        new_inputs, new_truths = function(
            dict(named_inputs), dict(named_truths) if len(truths) > 1 else truths[0]
        )
        return _like(named_inputs, new_inputs), _like(named_truths, new_truths)


def _like(before: dict[str, Any], after: Any) -> tuple[Any, ...]:
    """Return what the augmenter made, in order, checking that the shapes are the same."""
    if not isinstance(after, Mapping):
        after = dict(zip(before, after if isinstance(after, list | tuple) else [after], strict=True))
    if set(after) != set(before):
        raise ValueError(f"It returned {sorted(after)}, but was given {sorted(before)}.")
    return tuple(tf.ensure_shape(after[name], tensor.shape) for name, tensor in before.items())
