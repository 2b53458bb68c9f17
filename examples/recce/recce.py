"""Forgery detection, as in RECCE. Run it to learn a stand-in: Fashion-MNIST with blended patches.

The label is 1 for a fake. The stand-in needs Debian's package dataset-fashion-mnist, or its files.
"""

import gzip
import os
import pkgutil
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import ops
from matplotlib.figure import Figure
from ruamel.yaml import YAML

import nasrun
from nasrun.callbacks import TensorBoard

FASHION_MNIST = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
PATCH = 10


def reconstruction_error(inputs, y_true, features):
    """The mean absolute error on real images only, so that fakes come out badly."""
    errors = ops.mean(ops.abs(inputs - features[0]), axis=(1, 2, 3))
    return _mean_where(1 - y_true[:, 0], errors)


def contrast(y_true, features):
    """Draws real images together in each map of features, and pushes the fakes away from them."""
    fake = y_true[:, 0]
    real_and_fake = ops.outer(1 - fake, fake)
    two_reals = ops.outer(1 - fake, 1 - fake) * (1 - ops.eye(fake.shape[0]))
    total = 0.0
    for each in features:
        directions = tf.math.l2_normalize(ops.mean(each, axis=(1, 2)), axis=1)
        similarity = (1 + ops.matmul(directions, ops.transpose(directions))) / 2
        total += _mean_where(real_and_fake, similarity) + _mean_where(two_reals, 1 - similarity)
    return total


def _mean_where(mask, values):
    return ops.divide_no_nan(ops.sum(mask * values), ops.sum(mask))


def reconstruct(model: keras.Model, images: np.ndarray) -> np.ndarray:
    decoder = keras.Model(model.input, model.get_layer("reconstruction").output)
    return np.asarray(decoder(images, training=False), "float32")


class ShowReconstructions(TensorBoard):
    """After each epoch, shows four validation images above their reconstructions."""

    def __init__(self, load: str, **loaders_options) -> None:
        super().__init__(histogram_freq=0, write_graph=False)
        self._load, self._options = load, loaders_options

    def on_train_begin(self, logs=None) -> None:
        super().on_train_begin(logs)
        valid = pkgutil.resolve_name(self._load)(**self._options)["valid"]
        self._images = valid[0][:4] if isinstance(valid, tuple) else next(iter(valid.batch(4)))[0]

    def on_epoch_end(self, epoch: int, logs=None) -> None:
        super().on_epoch_end(epoch, logs)
        pairs = np.concatenate([self._images, reconstruct(self.model, self._images)], axis=1)
        writer = tf.summary.create_file_writer(f"{self.log_dir}/images")
        with writer.as_default(step=epoch):
            tf.summary.image("reconstructions", (pairs + 1) / 2, max_outputs=4)
        writer.close()


def load_faces(folder: str, side: int) -> dict[str, tf.data.Dataset]:
    """Read the pictures in `<split>/real` and `<split>/fake`, at any depth."""

    def read(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        image = tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False)
        return tf.image.resize(image, (side, side)) / 127.5 - 1, label

    root, splits = Path(os.path.expandvars(folder)), {}
    for split in ("train", "valid", "test"):
        found = [
            (str(path), label)
            for label, kind in enumerate(("real", "fake"))
            for path in sorted((root / split / kind).rglob("*"))
            if path.suffix.lower() in (".png", ".jpg", ".jpeg")
        ]
        if found:  # mixed here, because nasrun's buffer holds few pictures of this size
            mixed = [found[index] for index in np.random.default_rng(0).permutation(len(found))]
            paths, labels = map(list, zip(*mixed, strict=True))
            splits[split] = tf.data.Dataset.from_tensor_slices((paths, labels)).map(read, 4)
    if "train" not in splits:
        raise nasrun.DataError(f"{root}/train has no picture in real/ or fake/.")
    return splits


def load_stand_in(images: int = 20_000) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Every second image gets a patch from another one of its own split."""
    with gzip.open(Path(FASHION_MNIST, "train-images-idx3-ubyte.gz")) as file:
        pixels = np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 28, 28, 1)
    rng, splits = np.random.default_rng(0), {}
    ends = np.cumsum([images, images // 10, images // 10])
    for split, part in zip(("train", "valid", "test"), np.split(pixels, ends), strict=False):
        x = part.astype("float32") / 127.5 - 1
        originals, y = x.copy(), np.arange(len(x)) % 2
        for index in np.flatnonzero(y):
            here, there = (
                tuple(slice(start, start + PATCH) for start in rng.integers(4, 25 - PATCH, 2))
                for _ in range(2)
            )
            x[index][here] = 0.2 * x[index][here] + 0.8 * originals[rng.integers(len(x))][there]
        splits[split] = x, y
    return splits


def draw(x: np.ndarray, y: np.ndarray, model: nasrun.TrainedModel, path: str) -> None:
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    axes = figure.subplots(2, len(x), subplot_kw={"xticks": [], "yticks": []})
    rows, fake = (x, reconstruct(model.model, x)), model.predict_proba(x).ravel()
    for (row, column), each in np.ndenumerate(axes):
        each.imshow(rows[row][column, ..., 0], cmap="gray", vmin=-1, vmax=1)
        axes[0, column].set_title(f"{('real', 'fake')[y[column]]}: {fake[column]:.2f}", size=10)
        axes[row, 0].set_ylabel(("image", "reconstruction")[row])
    figure.savefig(path)


def main() -> None:
    config = YAML(typ="safe").load(Path(__file__).with_name("stand_in.yaml"))
    with tempfile.TemporaryDirectory() as folder:
        result = nasrun.evaluate(config | {"log_dir": folder, "verbose": 1})
        x, y = load_stand_in()["test"]
        draw(x[:8], y[:8], nasrun.load_model(result.directory), "recce.png")
    print(f"Stand-in test AUC: {result.test['auroc']:.3f}, against 0.500 for a constant")


if __name__ == "__main__":
    main()
