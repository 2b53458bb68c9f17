"""The small problem that the benchmarks of workers, storage and streams share."""

import argparse
from collections.abc import Callable
from typing import Any

from nasrun import Problem


def load_digits() -> Any:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return (x[:1400], y[:1400]), (x[1400:], y[1400:])


def digits_config(seed: int, **hyperparameters: Any) -> dict[str, Any]:
    """Return a random 10-layer dense network on digits."""
    problem = Problem(seed)
    problem.load_data(load_digits)
    problem.preprocessing("nasrun.preprocessing.stdscaler")
    problem.search_space("nasrun.search_spaces.DenseSkipCoSpace", regression=False)
    problem.hyperparameters(**{"batch_size": 256, "num_epochs": 20} | hyperparameters)
    problem.loss("categorical_crossentropy")
    problem.metrics(["acc"])
    problem.objective("val_acc")
    return problem.gen_config()


def run_chosen(description: str | None, *measurements: Callable[[], None]) -> None:
    """Run the measurements that the command line names, or all of them."""
    by_name = {each.__name__: each for each in measurements}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    for name in parser.parse_args().only:
        by_name[name]()
