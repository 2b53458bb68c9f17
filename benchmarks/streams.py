"""Streamed data: speed against tuned Keras `fit` on the same pipeline, and memory against size."""

import math
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from workload import run_chosen

from nasrun import TFRecords, evaluate
from nasrun.search_spaces import DenseSkipCoSpace

FEATURES, BATCH, EPOCHS, SHARDS = 32, 256, 20, 4
ROWS = {"train": 24_000, "valid": 6_000}
FIELDS = {
    "x": tf.io.FixedLenFeature([FEATURES], tf.float32),
    "y": tf.io.FixedLenFeature([1], tf.float32),
}


def table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(rows).standard_normal((rows, FEATURES), np.float32)
    return x, np.tanh(x[:, :1] * x[:, 1:2]) + x[:, 2:3]


def write_records(folder: Path) -> None:
    for split, rows in ROWS.items():
        writers = [tf.io.TFRecordWriter(f"{folder}/{split}_{shard}") for shard in range(SHARDS)]
        for number, row in enumerate(zip(*table(rows), strict=True)):
            example = tf.train.Example()
            for name, values in zip(FIELDS, row, strict=True):
                example.features.feature[name].float_list.value.extend(values)
            writers[number % SHARDS].write(example.SerializeToString())
        for writer in writers:
            writer.close()


def parse(records: Any) -> Any:
    fields = tf.io.parse_example(records, FIELDS)
    return fields["x"], fields["y"]


def slices(split: str) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(table(ROWS[split]))


def records(folder: Path, split: str) -> tf.data.Dataset:
    return tf.data.TFRecordDataset(sorted(map(str, folder.glob(f"{split}_*"))))


def with_nasrun(data: Any, seed: int, epochs: int = EPOCHS, layers: int = 10) -> Any:
    config = {
        "load_data": {"func": lambda: data},
        "search_space": {"class": DenseSkipCoSpace, "kwargs": {"num_layers": layers}},
        "hyperparameters": {"batch_size": BATCH, "num_epochs": epochs},
        "loss": "mse",
        "metrics": ["mse"],
        "objective": "-val_mse",
        "seed": seed,
    }
    return evaluate(config)


def with_fit(source: Any, finish: Any, arch_seq: list[int]) -> float:
    """Tuned: an epoch in each call, endless prefetched streams, and large validation batches."""
    train = finish(source("train").shuffle(10_000).batch(BATCH)).repeat().prefetch(16)
    valid = finish(source("valid").batch(2048)).prefetch(2)
    steps = math.ceil(ROWS["train"] / BATCH)
    model = DenseSkipCoSpace((FEATURES,), (1,)).build().sample(arch_seq)
    model.compile(
        keras.optimizers.Adam(),
        "mse",
        metrics=["mse"],
        steps_per_execution=steps,
        jit_compile=False,
    )
    options = {"epochs": EPOCHS, "steps_per_epoch": steps, "shuffle": False, "verbose": 0}
    return model.fit(train, validation_data=valid, **options).history["val_mse"][-1]


def speed() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_records(folder)
        cases = {
            "tf.data": (slices, slices, lambda batches: batches),
            "TFRecord": (
                lambda split: TFRecords(folder / f"{split}_*", parse, parses_batches=True),
                lambda split: records(folder, split),
                lambda batches: batches.map(parse, tf.data.AUTOTUNE),
            ),
        }
        for label, (ours, *theirs) in cases.items():
            rows = []
            for seed in range(5):
                started = time.perf_counter()
                result = with_nasrun([ours(split) for split in ROWS], seed)
                between = time.perf_counter()
                error = with_fit(*theirs, result.arch_seq)
                rows.append(
                    [between - started, time.perf_counter() - between, -result.objective, error]
                )
            seconds, errors = np.mean(rows, axis=0)[:2], np.median(rows, axis=0)[2:]
            print(
                f"{label}: nasrun {seconds[0]:.2f} s, fit {seconds[1]:.2f} s "
                f"({seconds[1] / seconds[0]:.1f}x); median MSE {errors[0]:.4f} and {errors[1]:.4f}"
            )


def train_on_stream(rows: int) -> None:
    def batch(number: Any) -> Any:
        x = tf.random.stateless_normal([1000, 250], [number, 0])
        return tf.ensure_shape(x, [None, 250]), x[:, :1]

    data = [tf.data.Dataset.range(count).map(batch).rebatch(999) for count in (rows // 1000, 2)]
    assert with_nasrun(data, 0, epochs=1, layers=2).status == "ok"
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def memory() -> None:
    commands = [
        [sys.executable, "-c", f"import streams; streams.train_on_stream({rows})"]
        for rows in (200_000, 2_000_000)
    ]
    small, large = (
        int(subprocess.check_output(each, cwd=Path(__file__).parent)) for each in commands
    )
    print(
        f"Peak memory: {small} MB on a stream of 0.2 GB, {large} MB on 2 GB ({large / small:.2f}x)."
    )


if __name__ == "__main__":
    run_chosen(__doc__, memory, speed)
