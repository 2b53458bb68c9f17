"""Parameters from 3-D volumes, as in CosmoFlow. Run it to learn a stand-in: random fields."""

import functools
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import filelock
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure
from ruamel.yaml import YAML
from scipy import fft

import nasrun

SIDE = 32
TRANSFORMS = {"log1p": tf.math.log1p, "mean": lambda counts: counts / tf.reduce_mean(counts)}


def load_records(
    folder: str,
    shape: Sequence[int],
    compression: str | None = None,
    transform: str = "log1p",
    train_samples: int | None = None,
    valid_samples: int | None = None,
    local_folder: str | None = None,
    parallel_reads: int = 4,
    prefetch: int = 2,
) -> list[nasrun.TFRecords]:
    """Read `train/*.tfrecord` and `validation/*.tfrecord`, or their copies in `local_folder`."""
    if transform not in TRANSFORMS:
        raise nasrun.ConfigError(f"transform is log1p or mean. Received: {transform!r}.")
    parser, splits = functools.partial(parse, shape=shape, transform=transform), []
    for split, limit in (("train", train_samples), ("validation", valid_samples)):
        source = Path(os.path.expandvars(folder), split)
        if not (files := sorted(source.glob("*.tfrecord"))):
            raise nasrun.DataError(f"{source} has no .tfrecord file.")
        if local_folder:  # no file has less than one sample
            files = copy_to(Path(os.path.expandvars(local_folder), split), files[:limit])
        options = {"parallel_reads": parallel_reads, "prefetch": prefetch, "limit": limit}
        splits.append(nasrun.TFRecords(files, parser, compression=compression, **options))
    return splits


def parse(record: tf.Tensor, shape: Sequence[int], transform: str) -> tuple[tf.Tensor, tf.Tensor]:
    spec = {"x": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([4], tf.float32)}
    fields = tf.io.parse_single_example(record, spec)
    counts = tf.reshape(tf.io.decode_raw(fields["x"], tf.int16), shape)
    return TRANSFORMS[transform](tf.cast(counts, tf.float32)), fields["y"]


def copy_to(folder: Path, files: list[Path]) -> list[Path]:
    """Copy the files that are missing or differ. The ranks of a host take turns."""
    folder.mkdir(parents=True, exist_ok=True)

    def stamp(path: Path) -> tuple[int, int] | None:
        return (path.stat().st_size, int(path.stat().st_mtime)) if path.exists() else None

    with filelock.FileLock(folder / ".lock"):
        for file in files:
            if stamp(folder / file.name) != stamp(file):
                shutil.copy2(file, folder / file.name)
    return [folder / file.name for file in files]


def load_stand_in(fields: int = 384) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Gaussian fields with the spectrum A k^-n. The targets are log A and n, mapped to [-1, 1]."""
    rng, waves = np.random.default_rng(0), fft.fftfreq(SIDE)
    k = np.sqrt(waves[:, None, None] ** 2 + waves[:, None] ** 2 + fft.rfftfreq(SIDE) ** 2) / 0.2
    k[0, 0, 0] = np.inf
    splits = {}
    for split, count in (("train", fields), ("valid", fields // 4), ("test", fields // 4)):
        y = rng.uniform(-1, 1, (count, 2)).astype("float32")
        x = np.empty((count, SIDE, SIDE, SIDE, 1), "float32")
        for field, (amplitude, slope) in zip(x, y, strict=True):
            noise = fft.rfftn(rng.standard_normal((SIDE,) * 3, "float32"))
            field[..., 0] = fft.irfftn(noise * np.sqrt(np.exp(amplitude) * k ** -(1.5 + slope)))
        splits[split] = x, y
    return splits


def draw(x: np.ndarray, y: np.ndarray, predicted: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    picture, *scatters = figure.subplots(1, 3)
    picture.imshow(x[0, 0, :, :, 0], cmap="coolwarm")
    picture.set(title="a slice of a field", xticks=[], yticks=[])
    for column, (axes, name) in enumerate(zip(scatters, ("amplitude", "slope"), strict=True)):
        axes.axline((0, 0), slope=1, color="gray")
        axes.scatter(y[:, column], predicted[:, column], 8)
        axes.set(title=name, xlabel="true", ylabel="predicted")
    figure.savefig(path)


def main() -> None:
    config = YAML(typ="safe").load(Path(__file__).with_name("stand_in.yaml"))
    splits = load_stand_in()
    x, y = splits["test"]
    with tempfile.TemporaryDirectory() as folder:
        result = nasrun.evaluate(config | {"log_dir": folder, "verbose": 1})
        draw(x, y, nasrun.load_model(result.directory).predict(x), "cosmoflow.png")
    trivial = np.abs(y - splits["train"][1].mean(axis=0)).mean()
    print(f"Stand-in test MAE: {result.test['mae']:.3f}, against {trivial:.3f} for the mean")


if __name__ == "__main__":
    main()
