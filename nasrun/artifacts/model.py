"""A trained model on disk, with the preprocessing that makes it raw-in, raw-out."""

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import nasrun.search_spaces  # noqa: F401  (it registers the catalogue's own layers)
from nasrun.artifacts.files import read_json, replacing, write_json, write_text
from nasrun.artifacts.results import RESULT, SEARCH
from nasrun.artifacts.stored_transforms import restore_transform, store_transform
from nasrun.data.arrays import Array, NamedArray, aligned, read_arrays, rows_per_block
from nasrun.data.dataset import Dataset, transformed
from nasrun.data.tables.encoding import EncodedTable, Encoding, read_values
from nasrun.data.tables.reading import read_table
from nasrun.data.targets import Target
from nasrun.data.transforms import Transform
from nasrun.description import as_data
from nasrun.errors import DataError, StorageError, describe
from nasrun.looping import Looped, loop_on_threads
from nasrun.records import output_name
from nasrun.sandbox import Sandbox

MODEL, WEIGHTS = "model.keras", "model.weights.h5"
PREPROCESSING, SUMMARY = "preprocessing.json", "summary.txt"
_LARGEST_BATCH, _FEW_BATCHES, _BATCHES_AT_ONCE, _SEQUENCES_AT_ONCE = 512, 8, 128, 64


@dataclasses.dataclass(frozen=True)
class _Input:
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

    def __init__(self, model: keras.Model, inputs: list[_Input], targets: list[Target]) -> None:
        self.model = model
        self._inputs, self._targets = inputs, targets
        self._looped: Looped | None = None

    def predict(self, x: Any) -> Any:
        """Answer raw inputs in the form that the loader gave the target.

        That is values in the target's units, or labels, or probabilities for one-hot targets.
        With several outputs it is a list. A model of a table also takes the path of a file.
        One of sequences takes a list of them, and answers each, at every time step.
        """
        return self._answer(x, Target.as_given)

    def predict_proba(self, x: Any) -> Any:
        """Return a classifier's probabilities: a column for each of `classes`, or the second's."""
        return self._answer(x, Target.probabilities)

    @property
    def classes(self) -> Any:
        """The sorted labels of the target, or a list of them for several outputs."""
        return _unwrap([list(target.classes) for target in self._targets])

    @property
    def target_names(self) -> list[str]:
        """The name of each target's column, or else `output_0` and so on."""
        return [each.name or output_name(index) for index, each in enumerate(self._targets)]

    def _answer(self, x: Any, convert: Any) -> Any:
        return self._converted(self._run(self._prepared(x)), convert)

    def _prepared(self, x: Any) -> list[Array]:
        columns, encoding = self._inputs[0].columns, self._inputs[0].encoding
        if encoding and not isinstance(x, EncodedTable):
            x = encoding.encode_raw(x)
        elif isinstance(x, str | os.PathLike):
            x = _read_numbers(x, columns)
        if isinstance(x, pd.DataFrame) and columns and set(columns) < set(x.columns):
            x = x[columns]
        arrays = read_arrays(x, "x", "input")
        if len(arrays) != len(self._inputs):
            raise DataError(f"The model takes {len(self._inputs)} inputs, not {len(arrays)}.")
        return [each.astype(np.float32) for each in map(_Input.prepare, self._inputs, arrays)]

    def _run(self, inputs: list[Array]) -> list[Array]:
        """Call the model eagerly on a few batches, and as a graph on many."""
        size = min(rows_per_block(8 * sum(each[0].size for each in inputs)), _LARGEST_BATCH)
        rows, start, parts = len(inputs[0]), 0, []
        while start < rows:
            count = min((rows - start) // size, _BATCHES_AT_ONCE)
            is_worth_a_graph = count >= (1 if self._looped else _FEW_BATCHES)
            stop = start + size * (count if is_worth_a_graph else 1)
            some = [tf.constant(each[start:stop]) for each in inputs]
            parts.append(self._in_graph(some, size) if is_worth_a_graph else self._call(some))
            start = stop
        return [np.concatenate(each) for each in zip(*parts, strict=True)]

    def _call(self, batch: list[Any]) -> list[Any]:
        outputs = keras.tree.flatten(self.model(_unwrap(batch), training=False))
        return [tf.cast(each, tf.float32) for each in outputs]

    def _in_graph(self, rows: list[Any], size: int) -> list[Array]:
        batches = [tf.reshape(each, (-1, size, *each.shape[1:])) for each in rows]
        self._looped = self._looped or loop_on_threads(
            lambda batch, _: ([], self._call(batch)),
            batches,
            [],
            [tf.float32] * len(self._targets),
            overlap=3,
        )
        return [each.numpy().reshape(-1, *each.shape[2:]) for each in self._looped(batches, [])[1]]

    def _converted(self, outputs: list[Array], convert: Any) -> Any:
        pairs = zip(self._targets, outputs, strict=True)
        return _unwrap([convert(target, target.from_network(each)) for target, each in pairs])


class _SequenceModel(TrainedModel):
    def _answer(self, x: Any, convert: Any) -> Any:
        if getattr(x, "ndim", 0) == 2:
            raise DataError("This model takes a list of sequences. For just one, pass [x].")
        sequences = [self._prepared(each) for each in x]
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
            outputs = keras.tree.flatten(self.model.predict_on_batch(_unwrap(batch)))
            for row, index in enumerate(group):
                own = [each[row, : lengths[index]] for each in outputs]
                answers[index] = self._converted(own, convert)
        return [answers[index] for index in range(len(lengths))]


def load_model(
    directory: str | os.PathLike[str], custom_objects: Mapping[str, Any] | None = None
) -> TrainedModel:
    """Load the model of a trial's folder. No code from the folder is run.

    Args:
        directory: A trial's folder, as in `Result.directory`, or a search's, for its best trial.
        custom_objects: Your own layers, activations and transformers, by name.

    Raises:
        StorageError: If there is no model, or it needs objects that were not given.
    """
    directory, trusted = Path(directory), dict(custom_objects or {})
    if (directory / SEARCH).exists():
        if (best := read_json(directory / SEARCH)["best"]) is None:
            raise StorageError(f"No trial of the search in {directory} has trained to its end.")
        directory = directory / "trials" / str(best)
    result = read_json(directory / RESULT) if (directory / RESULT).exists() else None
    ending = result and f"Its trial ended as {result['status']!r}. {result['error'] or ''}".strip()
    for name in (MODEL, PREPROCESSING):
        if not (directory / name).exists():
            reason = ending or "It is not the folder of a finished trial."
            raise StorageError(f"{directory} holds no {name}. {reason}")
    if result and result["status"] != "ok":
        warnings.warn(
            f"The model in {directory} is from before it was resumed. {ending}", stacklevel=2
        )
    record = read_json(directory / PREPROCESSING)
    try:
        # A worker knows a class from a script or a notebook by its bare name, even if registered.
        known = {
            name.rpartition(">")[2]: each
            for name, each in keras.saving.get_custom_objects().items()
            if getattr(each, "__module__", "") == "__main__"
        }
        with Sandbox(0):
            model = keras.saving.load_model(
                directory / MODEL, known | trusted, False, safe_mode=True
            )
    except Exception as error:
        raise StorageError(
            f"Cannot load {directory / MODEL}. Pass your own layers and functions in "
            "custom_objects. A Lambda layer with a lambda is never loaded: rebuild such a model "
            "with problem.get_keras_model(arch_seq), and call its load_weights. " + describe(error)
        ) from error

    def transform(stored: Any, name: str) -> Transform | None:
        return restore_transform(stored, directory, name, trusted.values())

    inputs = [
        _Input(
            tuple(each["shape"]),
            each["columns"],
            transform(each["transform"], f"input_{index}"),
            each["encoding"] and Encoding.from_record(each["encoding"]),
        )
        for index, each in enumerate(record["inputs"])
    ]
    targets = [
        _target(each | {"scaler": transform(each["scaler"], output_name(index))})
        for index, each in enumerate(record["outputs"])
    ]
    return (_SequenceModel if record.get("sequences") else TrainedModel)(model, inputs, targets)


def save_model(
    directory: Path,
    model: keras.Model,
    data: Dataset,
    transforms: Mapping[int, Transform | None],
    targets: Sequence[Target],
) -> str:
    """Write the model and its preprocessing. Return what could not be written, if anything."""
    troubles = []
    try:
        write_json(directory / PREPROCESSING, _preprocessing(directory, data, transforms, targets))
    except StorageError:
        raise
    except Exception as error:
        troubles.append(f"The preprocessing cannot be saved. {describe(error)}")
    try:
        with uncompiled(model), replacing(directory / MODEL) as partial:
            model.save(partial)
    except StorageError:
        raise
    except Exception as error:  # such as a user's layer without get_config
        with uncompiled(model), replacing(directory / WEIGHTS) as partial:
            model.save_weights(partial)
        troubles.append(
            f"The model cannot be saved, so its weights are in {WEIGHTS}. {describe(error)}"
        )
    return " ".join(troubles)


def write_summary(directory: Path, model: keras.Model) -> None:
    """Write a line for each layer. Keras's own table takes a tenth of a short trial to draw."""
    lines = [f"{'layer':<28} {'type':<24} {'weights':>12}  output"]
    for layer in model.layers:
        shapes = ", ".join(str(each.shape[1:]) for each in keras.tree.flatten(layer.output))
        weights = sum(math.prod(weight.shape) for weight in layer.weights)
        lines.append(f"{layer.name:<28} {type(layer).__name__:<24} {weights:>12,}  {shapes}")
    write_text(directory / SUMMARY, "\n".join([*lines, f"{model.count_params():,} weights\n"]))


@contextlib.contextmanager
def uncompiled(model: keras.Model) -> Iterator[None]:
    """Keep the optimizer out of a saved file: its state belongs to the buffer, not the layers."""
    before = model.compiled, getattr(model, "optimizer", None)
    model.compiled, model.optimizer = False, None
    try:
        yield
    finally:
        model.compiled, model.optimizer = before


def _preprocessing(
    directory: Path,
    data: Dataset,
    transforms: Mapping[int, Transform | None],
    targets: Sequence[Target],
) -> dict[str, Any]:
    inputs = [
        {
            "shape": array.values.shape[1:],
            "columns": array.columns and [as_data(column) for column in array.columns],
            "encoding": array.encoding and dataclasses.asdict(array.encoding),
            "transform": store_transform(transforms[index], directory, f"input_{index}"),
        }
        for index, array in enumerate(data.sample.inputs)
    ]
    outputs = [
        vars(target) | {"scaler": store_transform(target.scaler, directory, output_name(index))}
        for index, target in enumerate(targets)
    ]
    return {"inputs": inputs, "outputs": outputs, "sequences": bool(data.chunk)}


def _read_numbers(path: Any, columns: list[Any] | None) -> Array:
    if not columns:
        raise DataError("This model was trained on arrays, so a file's columns cannot be matched.")
    kinds: dict[str, Any] = dict.fromkeys(map(str, columns), "number")
    return read_values(read_table(path, list(kinds), to_predict=True), kinds, {})[0].to_numpy()


def _target(record: dict[str, Any]) -> Target:
    fields: Any = {key: tuple(item) if type(item) is list else item for key, item in record.items()}
    return Target(**fields)


def _unwrap(items: list[Any]) -> Any:
    return items[0] if len(items) == 1 else items
