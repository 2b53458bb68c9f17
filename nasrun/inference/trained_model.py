"""A trained model with its preprocessing: raw inputs in, and the target's own form out."""

import dataclasses
import os
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from nasrun._tf.loops import CompiledLoop, LoopOptions, Operands
from nasrun._tf.switch import known_path
from nasrun._util.description import as_data
from nasrun._util.history_keys import output_name
from nasrun._util.trees import unwrap
from nasrun.data.arrays import Array, NamedArray, aligned, read_arrays, rows_per_block
from nasrun.data.dataset import transformed
from nasrun.data.tables.cells import Spelling
from nasrun.data.tables.encoding import EncodedTable, Encoding, read_values
from nasrun.data.tables.reading import read_table
from nasrun.data.targets import Target
from nasrun.data.transforms import Transform
from nasrun.errors import DataError

_LARGEST_BATCH, _FEW_BATCHES, _BATCHES_AT_ONCE, _SEQUENCES_AT_ONCE = 512, 8, 128, 64


@dataclasses.dataclass(frozen=True)
class StoredInput:
    """What the model knows of one input."""

    shape: tuple[int, ...]
    columns: list[Any] | None
    transform: Transform | None
    encoding: Encoding | None

    def prepare(self, array: NamedArray) -> Array:
        if array.columns and self.columns:
            array = dataclasses.replace(array, columns=[*map(as_data, array.columns)])
        trained_on = NamedArray("the training data", np.empty((0, *self.shape)), self.columns)
        return transformed(self.transform, aligned(array, trained_on))


class TrainedModel:
    """What `load_model` returns.

    Attributes:
        model: The Keras model that earned the objective. It takes preprocessed inputs.
    """

    def __init__(
        self, model: keras.Model, inputs: list[StoredInput], targets: list[Target]
    ) -> None:
        self.model = model
        self._inputs, self._targets = inputs, targets
        self._loop: CompiledLoop | None = None

    def predict(self, x: Any, *, decimal: str | None = None, day_first: bool | None = None) -> Any:
        """Answer raw inputs in the form that the loader gave the target.

        That is values in the target's units, or labels, or probabilities for one-hot targets.
        With several outputs it is a list. A model of a table also takes the path of a file,
        for which `decimal` and `day_first` are those of `problem_from_table`. One of sequences
        takes a list of them, and answers each, at every time step.
        """
        return self._answer(x, Target.as_given, Spelling(decimal, day_first))

    def predict_proba(
        self, x: Any, *, decimal: str | None = None, day_first: bool | None = None
    ) -> Any:
        """Return a classifier's probabilities: a column for each of `classes`, or the second's."""
        return self._answer(x, Target.probabilities, Spelling(decimal, day_first))

    @property
    def classes(self) -> Any:
        """The sorted labels of the target, or a list of them for several outputs."""
        return unwrap([list(target.classes) for target in self._targets])

    @property
    def target_names(self) -> list[str]:
        """The name of each target's column, or else `output_0` and so on."""
        return [each.name or output_name(index) for index, each in enumerate(self._targets)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loop": None}

    def _answer(self, x: Any, convert: Any, spelling: Spelling) -> Any:
        return self._converted(self._run(self._prepared(x, spelling)), convert)

    def _prepared(self, x: Any, spelling: Spelling) -> list[Array]:
        columns, encoding = self._inputs[0].columns, self._inputs[0].encoding
        if encoding and isinstance(x, EncodedTable):
            encoding.check_is(x.encoding)
        elif encoding:
            x = encoding.encode_raw(x, spelling)
        elif isinstance(x, str | os.PathLike):
            x = _read_numbers(x, columns, spelling)
        if isinstance(x, pd.DataFrame) and columns and set(columns) < set(x.columns):
            x = x[columns]
        arrays = read_arrays(x, "x", "input")
        if len(arrays) != len(self._inputs):
            raise DataError(f"The model takes {len(self._inputs)} inputs, not {len(arrays)}.")
        return [each.astype(np.float32) for each in map(StoredInput.prepare, self._inputs, arrays)]

    def _run(self, inputs: list[Array]) -> list[Array]:
        """Call the model eagerly on a few batches, and as a graph on many."""
        size = min(rows_per_block(8 * sum(each[0].size for each in inputs)), _LARGEST_BATCH)
        rows, start, parts = len(inputs[0]), 0, []
        while start < rows:
            count = min((rows - start) // size, _BATCHES_AT_ONCE)
            is_worth_a_graph = count >= (1 if self._loop else _FEW_BATCHES)
            stop = start + size * (count if is_worth_a_graph else 1)
            some = [tf.constant(each[start:stop]) for each in inputs]
            parts.append(self._in_graph(some, size) if is_worth_a_graph else self._call(some))
            start = stop
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _call(self, batch: list[Any]) -> list[Any]:
        outputs = keras.tree.flatten(self.model(unwrap(batch), training=False))
        return [tf.cast(each, tf.float32) for each in outputs]

    def _in_graph(self, rows: list[Any], size: int) -> list[Array]:
        batches = [tf.reshape(each, (-1, size, *each.shape[1:])) for each in rows]
        operands, on_cpu = Operands(batches, []), not tf.config.get_visible_devices("GPU")
        options = LoopOptions((tf.float32,) * len(self._targets), on_cpu, overlap=3)
        self._loop = self._loop or known_path().loop(
            lambda batch, _: ([], self._call(batch)), operands, options
        )
        return [each.numpy().reshape(-1, *each.shape[2:]) for each in self._loop.run(operands)[1]]

    def _converted(self, outputs: list[Array], convert: Any) -> Any:
        pairs = zip(self._targets, outputs, strict=True)
        return unwrap([convert(target, target.from_network(each)) for target, each in pairs])


class SequenceModel(TrainedModel):
    """One that takes a list of whole sequences."""

    def _answer(self, x: Any, convert: Any, spelling: Spelling) -> Any:
        if getattr(x, "ndim", 0) == 2:
            raise DataError("This model takes a list of sequences. For just one, pass [x].")
        sequences = [self._prepared(each, spelling) for each in x]
        lengths, answers = [len(each[0]) for each in sequences], {}
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        for start in range(0, len(order), _SEQUENCES_AT_ONCE):
            group = order[start : start + _SEQUENCES_AT_ONCE]
            # The network never looks ahead, so what follows a sequence's end changes nothing.
            times = np.arange(lengths[group[-1]])
            by_input = zip(*(sequences[index] for index in group), strict=True)
            batch = [
                np.stack([each.take(times, 0, mode="clip") for each in own]) for own in by_input
            ]
            outputs = keras.tree.flatten(self.model.predict_on_batch(unwrap(batch)))
            for row, index in enumerate(group):
                own = [each[row, : lengths[index]] for each in outputs]
                answers[index] = self._converted(own, convert)
        return [answers[index] for index in range(len(lengths))]


def _read_numbers(path: Any, columns: list[Any] | None, spelling: Spelling) -> Array:
    if not columns:
        raise DataError("This model was trained on arrays, so a file's columns cannot be matched.")
    kinds: dict[str, Any] = dict.fromkeys(map(str, columns), "number")
    frame = read_table(path, list(kinds), to_predict=True)
    return read_values(frame, kinds, dict.fromkeys(kinds, spelling))[0].to_numpy()
