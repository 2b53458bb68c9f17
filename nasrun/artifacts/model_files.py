"""Writes a trained model into its folder, with its preprocessing."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from nasrun._tf.private import uncompiled
from nasrun._util.description import as_data
from nasrun._util.history_keys import input_name, output_name
from nasrun.artifacts.files import replacing, write_json, write_text
from nasrun.artifacts.result_files import MODEL
from nasrun.artifacts.stored_transforms import store_transform
from nasrun.data.dataset import Dataset
from nasrun.data.targets import Target
from nasrun.errors import StorageError, describe

WEIGHTS, PREPROCESSING, SUMMARY = "model.weights.h5", "preprocessing.json", "summary.txt"


def save_model(
    directory: Path, model: keras.Model, data: Dataset, targets: Sequence[Target]
) -> str:
    """Write the model and its preprocessing. Return what could not be written, if anything."""
    troubles = []
    try:
        write_json(directory / PREPROCESSING, _preprocessing(directory, data, targets))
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


def _preprocessing(directory: Path, data: Dataset, targets: Sequence[Target]) -> dict[str, Any]:
    inputs = [
        {
            "shape": array.values.shape[1:],
            "columns": array.columns and [as_data(column) for column in array.columns],
            "encoding": array.encoding and dataclasses.asdict(array.encoding),
            "transform": store_transform(data.transforms[index], directory, input_name(index)),
        }
        for index, array in enumerate(data.first_rows.inputs)
    ]
    outputs = [
        vars(target) | {"scaler": store_transform(target.scaler, directory, output_name(index))}
        for index, target in enumerate(targets)
    ]
    return {"inputs": inputs, "outputs": outputs, "sequences": bool(data.chunk)}
