"""Measures the share of a long search's time that goes to the search itself."""

import argparse
import json
import tempfile
import time

from workload import load_digits

from nasrun import Problem, search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    problem = Problem(seed=0)
    problem.load_data(load_digits)
    problem.preprocessing("nasrun.preprocessing.stdscaler")
    problem.search_space("nasrun.search_spaces.DenseSkipCoSpace", regression=False, num_layers=5)
    problem.add_hyperparameter((1e-4, 1e-2, "log-uniform"), "learning_rate")
    problem.hyperparameters(batch_size=256, num_epochs=20)
    problem.loss("categorical_crossentropy")
    problem.metrics(["acc"])
    problem.objective("val_acc__max")
    problem.configuration_space()
    with tempfile.TemporaryDirectory() as folder:
        began, cpu = time.perf_counter(), time.process_time()
        found = search(problem, trials, workers=2, log_dir=folder, progress=False)
        wall, own = time.perf_counter() - began, time.process_time() - cpu
        records = found.directory.glob("trials/*/result.json")
        training = sum(json.loads(path.read_text())["seconds"] for path in records)
    table = found.results
    waiting = 2 * wall - (table["m:timestamp_gather"] - table["m:timestamp_submit"]).sum()
    print(f"{len(table)} trials in {wall:.0f} s; of the two workers' time:")
    print(f"  inside evaluations: {training / 2 / wall:.1%}")
    print(f"  with no trial submitted, the report included: {waiting / 2 / wall:.1%}")
    print(f"  the searching process's CPU time: {own / 2 / wall:.1%}")
    quarters = table["m:timestamp_gather"].iloc[:: len(table) // 4].tolist()
    print("  seconds at each quarter of the trials:", *map(round, quarters))


if __name__ == "__main__":
    main()
