"""Compares the built-in search's algorithms and pruners: the best R² on diamonds in a set time."""

import argparse
import statistics
import tempfile

import optuna
from engines.tasks import load
from peers import prepared_data

from nasrun import Problem, search

VARIANTS = {
    **{
        f"{name}, halving": (name, True)
        for name in ("random", "tpe", "evolution", "agebo", "guided")
    },
    "guided, median": ("guided", optuna.pruners.MedianPruner()),
    "guided, no pruning": ("guided", False),
}


def diamonds() -> Problem:
    problem = Problem()
    data = load(prepared_data("diamonds"))
    problem.load_data(lambda: data)
    problem.search_space("nasrun.search_spaces.DenseSkipCoSpace")
    problem.add_hyperparameter((1e-4, 1e-2, "log-uniform"), "learning_rate")
    problem.hyperparameters(batch_size=256, num_epochs=20)
    problem.loss("mse")
    problem.metrics(["r2"])
    problem.objective("val_r2__max")
    return problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    found = {label: [] for label in VARIANTS}
    for seed in range(options.seeds):
        for label, (algorithm, prune) in VARIANTS.items():
            with tempfile.TemporaryDirectory() as folder:
                settings = {"algorithm": algorithm, "prune": prune, "seed": seed, "log_dir": folder}
                result = search(diamonds(), seconds=options.seconds, progress=False, **settings)
            found[label].append((result.best.objective, len(result.results)))
    print("| algorithm, pruner | best R², median | for each seed | trials |\n|---|--:|--:|--:|")
    for label, runs in found.items():
        scores, trials = zip(*runs, strict=True)
        each = " ".join(f"{score:.4f}" for score in scores)
        score, count = statistics.median(scores), statistics.median(trials)
        print(f"| {label} | {score:.4f} | {each} | {count:.0f} |")


if __name__ == "__main__":
    main()
