"""Drawing hard examples more often."""

import numpy as np
import pytest
from problems import (
    classification,
    classifier,
    config,
)

from nasrun import evaluate


def test_hard_examples_are_drawn_more_often_within_their_class():
    drawn = []

    def note(y_true, y_pred):
        drawn.append(np.ravel(y_true).astype(int))
        return 0

    def difficulty(y_true, y_pred):
        return np.ravel(y_true), np.ravel(y_true) >= 4

    numbers = np.arange(6.0)[:, None]
    settings = {"resample_factor": 4, "resample_by": difficulty, "learning_rate": 1e-9}
    data = {"train": (np.repeat(numbers, 500, 0), np.repeat(numbers, 500, 0))}
    settings |= {"batch_size": 3000, "num_epochs": 9}
    evaluate(config(data, hyperparameters=settings, metrics=[note], objective="-loss"))
    assert np.bincount(drawn[0]).tolist() == [500] * 6
    # The middles of four equal groups of ranks, and then of two.
    weights = 1 + 3 * np.array([1 / 8, 3 / 8, 5 / 8, 7 / 8, 1 / 4, 3 / 4])
    shares = np.bincount(np.concatenate(drawn[1:])) / (8 * 3000)
    assert shares == pytest.approx(weights / weights.sum(), abs=0.008)


def test_by_default_the_examples_with_wrong_labels_are_the_hard_ones():
    (x, y), valid = classification(rows=600)
    y = np.where(np.arange(600) % 5, y, (y + 1) % 3)
    settings = {"num_epochs": 8, "learning_rate": 0.03}
    plain, hard = (
        evaluate(
            classifier(((x, y), valid), hyperparameters=settings | {"resample_factor": factor})
        )
        for factor in (1, 9)
    )
    assert plain.history["acc"][0] == hard.history["acc"][0]
    assert hard.history["acc"][-1] < plain.history["acc"][-1] - 0.07
