"""Loads the model of a folder, with its preprocessing."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
from pydantic import TypeAdapter

import nasrun.search_spaces  # noqa: F401  (it registers the catalogue's own layers)
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import input_name, output_name
from nasrun.artifacts.files import read_json
from nasrun.artifacts.model_files import PREPROCESSING
from nasrun.artifacts.result_files import MODEL, RESULT, SEARCH, trial_folder
from nasrun.artifacts.stored_transforms import restore_transform
from nasrun.data.tables.encoding import Encoding
from nasrun.data.targets import Target
from nasrun.data.transforms import Transform
from nasrun.errors import StorageError, describe
from nasrun.inference.trained_model import SequenceModel, StoredInput, TrainedModel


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


def _target(record: dict[str, Any]) -> Target:
    fields: Any = {key: tuple(item) if type(item) is list else item for key, item in record.items()}
    return Target(**fields)
