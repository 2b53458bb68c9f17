"""Writes data sets, split and standardised, so that every engine reads the same.

Usage: python datasets.py FOLDER NAME...

A name is that of real data, or KIND-ROWS-FEATURES for rows that a random network has labelled.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

Table = tuple[np.ndarray, np.ndarray]
CLASSES = {"classes": 5, "binary": 2}


def diamonds() -> Table:
    from plotnine.data import diamonds

    stones = diamonds.sample(30_000, random_state=0)
    features = pd.get_dummies(stones.drop(columns="price")).to_numpy(float)
    return features, stones[["price"]].to_numpy(float)


def cancer() -> Table:
    x, labels = load_breast_cancer(return_X_y=True)
    return x, np.eye(2)[labels]


def fashion(rows: slice) -> Table:
    """Return flat images from Debian's package `dataset-fashion-mnist`."""

    def read(name: str, header: int) -> np.ndarray:
        path = Path("/usr/share/datasets/fashion-mnist", name)
        return np.frombuffer(gzip.decompress(path.read_bytes()), "uint8", offset=header)

    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return images[rows], np.eye(10)[read("train-labels-idx1-ubyte.gz", 8)[rows]]


def labelled_by_a_network(kind: str, rows: int, features: int) -> Table:
    """Return so many rows that `rows` are left for training."""
    rng = np.random.default_rng(features)
    hidden, head = (
        rng.normal(size=(min(features, 50), 8)),
        rng.normal(size=(8, CLASSES.get(kind, 1))),
    )
    x = rng.standard_normal((rows * 5 // 4, features), np.float32)
    y = np.tanh(2 * x[:, :50] @ hidden / np.sqrt(len(hidden))) @ head
    y += rng.normal(0, 0.2, y.shape)
    return x, np.eye(y.shape[1])[y.argmax(axis=1)] if kind in CLASSES else y


REAL = {
    "diamonds": diamonds,
    "cancer": cancer,
    "fashion": lambda: fashion(slice(20_000)),
    "images": lambda: fashion(slice(50_000, 54_000)),
}


def write(folder: Path, name: str) -> None:
    kind, *sizes = name.split("-")
    x, y = labelled_by_a_network(kind, *map(int, sizes)) if sizes else REAL[name]()
    x_train, x_valid, y_train, y_valid = train_test_split(x, y, test_size=0.2, random_state=0)
    inputs = StandardScaler().fit(x_train).transform
    targets = StandardScaler().fit(y_train).transform if y.shape[1] == 1 else np.asarray
    shape = (28, 28, 1) if name == "images" else x.shape[1:]
    arrays = {
        "x_train": inputs(x_train).reshape(-1, *shape),
        "y_train": targets(y_train),
        "x_valid": inputs(x_valid).reshape(-1, *shape),
        "y_valid": targets(y_valid),
    }
    np.savez(folder / name, **{key: array.astype("float32") for key, array in arrays.items()})


if __name__ == "__main__":
    for each in sys.argv[2:]:
        write(Path(sys.argv[1]), each)
