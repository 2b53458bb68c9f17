"""A request's data in each form that a loader may give, and the functions that go with it."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tasks import Request, arrays

_SHARDS = 4


def frames(request: Request) -> list[Any]:
    import pandas as pd

    return [tuple(map(pd.DataFrame, split)) for split in arrays(request)]


def maps(request: Request) -> list[Any]:
    def mapped(array: np.ndarray) -> np.ndarray:
        path = Path(request["folder"], f"{id(array)}.npy")
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return [tuple(map(mapped, split)) for split in arrays(request)]


def generators(request: Request) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for name, (x, y) in zip(("train", "valid"), arrays(request), strict=True):
        made[f"{name}_gen"] = lambda x=x, y=y: (({"input_0": x[i]}, y[i]) for i in range(len(x)))
        made[f"{name}_size"] = len(x)
    made["types"] = {"input_0": tf.float32}, tf.float32
    return made | {"shapes": ({"input_0": x.shape[1:]}, y.shape[1:])}


def pipelines(request: Request) -> list[tf.data.Dataset]:
    return [tf.data.Dataset.from_tensor_slices(split) for split in arrays(request)]


def records(request: Request) -> tuple[list[list[str]], Any]:
    """Write TFRecords. Return each split's files, and a function that parses a batch."""
    files = [[f"{request['folder']}/{split}_{n}" for n in range(_SHARDS)] for split in range(2)]
    for paths, (x, y) in zip(files, arrays(request), strict=True):
        for shard, path in enumerate(paths):
            with tf.io.TFRecordWriter(path) as writer:
                for row in range(shard, len(x), _SHARDS):
                    example = tf.train.Example()
                    example.features.feature["x"].float_list.value.extend(x[row])
                    example.features.feature["y"].float_list.value.extend(y[row])
                    writer.write(example.SerializeToString())
    shapes = {"x": x.shape[1:], "y": y.shape[1:]}
    fields = {name: tf.io.FixedLenFeature(shape, tf.float32) for name, shape in shapes.items()}

    def parse(batch: Any) -> Any:
        parsed = tf.io.parse_example(batch, fields)
        return parsed["x"], parsed["y"]

    return files, parse


def add_noise(inputs: dict[str, Any], outputs: Any) -> Any:
    return {
        "input_0": inputs["input_0"] + tf.random.normal(inputs["input_0"].shape, 0, 0.05)
    }, outputs


def batch_logger() -> Any:
    import keras

    class BatchLosses(keras.callbacks.Callback):
        def on_train_begin(self, logs: Any = None) -> None:
            self.losses = []

        def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
            self.losses.append(logs["loss"])

    return BatchLosses()
