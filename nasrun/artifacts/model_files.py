"""Saves and loads a trained model, with its preprocessing."""

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
from pydantic import TypeAdapter

import nasrun.search_spaces  # noqa: F401  (it registers the catalogue's own layers)
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.description import as_data
from nasrun._util.history_keys import input_name, output_name
from nasrun.artifacts.files import read_json, replacing, write_json, write_text
from nasrun.artifacts.result_files import MODEL, RESULT, SEARCH, trial_folder
from nasrun.artifacts.stored_transforms import restore_transform, store_transform
from nasrun.data.dataset import Dataset
from nasrun.data.tables.encoding import Encoding
from nasrun.data.targets import Target
from nasrun.data.transforms import Transform
from nasrun.errors import StorageError, describe
from nasrun.inference.trained_model import SequenceModel, StoredInput, TrainedModel

WEIGHTS, PREPROCESSING, SUMMARY = "model.weights.h5", "preprocessing.json", "summary.txt"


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
    directory, trusted = Path(directory).expanduser(), dict(custom_objects or {})
    if (directory / SEARCH).exists():
        if (best := read_json(directory / SEARCH)["best"]) is None:
            raise StorageError(f"No trial of the search in {directory} has trained to its end.")
        directory = trial_folder(directory, best)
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
        with IsolatedRandomState(0):
            model = keras.saving.load_model(
                directory / MODEL, known | trusted, False, safe_mode=True
            )
    except Exception as error:
        raise StorageError(
            f"Cannot load {directory / MODEL}. Pass your own layers and functions in "
            "custom_objects. A Lambda layer with a lambda is never loaded: rebuild such a model "
            "with problem.get_keras_model(arch_seq, hp_values), and call its load_weights. "
            + describe(error)
        ) from error

    def transform(stored: Any, name: str) -> Transform | None:
        return restore_transform(stored, directory, name, trusted.values())

    inputs = [
        StoredInput(
            tuple(each["shape"]),
            each["columns"],
            transform(each["transform"], input_name(index)),
            each["encoding"] and TypeAdapter(Encoding).validate_python(each["encoding"]),
        )
        for index, each in enumerate(record["inputs"])
    ]
    targets = [
        _target(each | {"scaler": transform(each["scaler"], output_name(index))})
        for index, each in enumerate(record["outputs"])
    ]
    return (SequenceModel if record.get("sequences") else TrainedModel)(model, inputs, targets)


def save_model(
    directory: Path,
    model: keras.Model,
    data: Dataset,
    transforms: Sequence[Transform | None],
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
    transforms: Sequence[Transform | None],
    targets: Sequence[Target],
) -> dict[str, Any]:
    inputs = [
        {
            "shape": array.values.shape[1:],
            "columns": array.columns and [as_data(column) for column in array.columns],
            "encoding": array.encoding and dataclasses.asdict(array.encoding),
            "transform": store_transform(transforms[index], directory, input_name(index)),
        }
        for index, array in enumerate(data.first_rows.inputs)
    ]
    outputs = [
        vars(target) | {"scaler": store_transform(target.scaler, directory, output_name(index))}
        for index, target in enumerate(targets)
    ]
    return {"inputs": inputs, "outputs": outputs, "sequences": bool(data.chunk)}


def _target(record: dict[str, Any]) -> Target:
    fields: Any = {key: tuple(item) if type(item) is list else item for key, item in record.items()}
    return Target(**fields)
