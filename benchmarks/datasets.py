"""Writes the benchmarks' data sets, split and standardised, so every engine reads the same.

Usage: python datasets.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from plotnine.data import diamonds
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler


def save(path: Path, x: np.ndarray, y: np.ndarray, scale_target: bool) -> None:
    x_train, x_valid, y_train, y_valid = train_test_split(x, y, test_size=0.2, random_state=0)
    inputs = StandardScaler().fit(x_train).transform
    targets = StandardScaler().fit(y_train).transform if scale_target else np.asarray
    arrays = {
        "x_train": inputs(x_train),
        "y_train": targets(y_train),
        "x_valid": inputs(x_valid),
        "y_valid": targets(y_valid),
    }
    np.savez(path, **{name: array.astype("float32") for name, array in arrays.items()})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    images, labels = load_digits(return_X_y=True)
    save(folder / "digits.npz", images, np.eye(10)[labels], scale_target=False)
    stones = diamonds.sample(30_000, random_state=0)
    features = pd.get_dummies(stones.drop(columns="price")).to_numpy(float)
    save(folder / "diamonds.npz", features, stones[["price"]].to_numpy(float), scale_target=True)
