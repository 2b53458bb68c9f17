"""The problem whose trial and search are in `tests/artifacts/format_1`. Do not change it."""

from pathlib import Path

import pandas as pd

from nasrun import Problem

FORMAT_1 = Path(__file__).parents[1] / "artifacts" / "format_1"


def load_data():
    table = pd.read_csv(FORMAT_1 / "data.csv")
    x, y = table[["a", "b", "c"]], [table["price"], table["kind"]]
    return (x[:48], [each[:48] for each in y]), (x[48:], [each[48:] for each in y])


def stored_problem():
    problem = Problem(seed=3)
    problem.load_data(load_data)
    problem.preprocessing("nasrun.preprocessing.stdscaler")
    space = "nasrun.search_spaces.DenseSkipCoSpace"
    problem.search_space(space, num_layers=1, regression=[True, False], dropout=0.1)
    problem.add_hyperparameter((1e-3, 1e-1, "log-uniform"), "learning_rate")
    problem.hyperparameters(
        batch_size=16, num_epochs=2, callbacks={"ReduceLROnPlateau": {"patience": 1}}
    )
    problem.loss(["mse", "categorical_crossentropy"])
    problem.metrics({"output_0": ["r2"], "output_1": ["acc"]})
    problem.objective("val_output_0_r2__max")
    return problem


def stored_config(epochs):
    config = stored_problem().gen_config([3, 1], [0.02])
    config["hyperparameters"]["num_epochs"] = epochs
    return config
