"""Times how soon each search reaches the score that DeepHyper 0.7 has after ten minutes.

Usage: python benchmarks/searches.py --help. Peers' curves are kept in `.envs/curves`; delete one
to measure it again.
"""

import argparse
import csv
import json
import math
import os
import signal
import statistics
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

from cases import case
from engines.tasks import score_of
from memory import MemorySampler
from peers import ENVIRONMENTS, HERE, prepared_data, python_of

ENGINES = {
    "deephyper": "DeepHyper 0.7 RegularizedEvolution",
    "optuna": "Optuna, pruning `fit`",
    "keras_tuner": "KerasTuner Hyperband",
    "nasrun": "nasrun",
}
TEN_MINUTES = 600

Run = dict[str, Any]  # "points": (seconds, score) of each finished trial; "seconds"; "peak_mb"


def finished_objectives(path: Path) -> list[float]:
    """Return the objective of each row, and -inf for a trial that nasrun did not finish."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []  # the last may be partial
    rows = csv.DictReader(lines)
    return [float(r["objective"]) if r.get("m:status", "ok") == "ok" else -math.inf for r in rows]


def _slowness() -> float:
    """Time a fixed loop, to show whether a shared machine was equally fast for each search."""
    return round(timeit.timeit("sum(i * i for i in range(10**6))", number=3), 3)


def watch(name: str, data: str, seed: int, seconds: float) -> Run:
    """Run a search from a cold start, until its time is up."""
    request = case("", "", data=prepared_data(data), batch_size=256, num_epochs=20).request
    request |= {"seed": seed, "seconds": 2 * seconds}  # it is killed before that
    command = [python_of(name), HERE / "engines" / f"search_{name}.py", json.dumps(request)]
    points: list[tuple[float, float]] = []
    slowness = _slowness()
    with (
        tempfile.TemporaryDirectory() as folder,
        (ENVIRONMENTS / f"{name}.log").open("w") as log,
        MemorySampler(every=5) as memory,
    ):
        started, elapsed = time.perf_counter(), 0.0
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, process_group=0)
        try:
            while elapsed < seconds:
                time.sleep(0.2)
                if process.poll() is not None:
                    raise SystemExit(f"{name} stopped. See {log.name}.")
                elapsed = time.perf_counter() - started
                for objective in finished_objectives(Path(folder, "results.csv"))[len(points) :]:
                    points.append((elapsed, score_of(request, objective)))
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                time.sleep(2)  # until its workers have gone too
    return {
        "points": points,
        "slowness": [slowness, _slowness()],
        "seconds": elapsed,
        "peak_mb": memory.peak_mb,
    }


def measure(name: str, data: str, seed: int, seconds: float) -> Run:
    saved = ENVIRONMENTS / "curves" / f"{data}-{name}-{seed}.json"
    if name == "nasrun" or not saved.exists():
        saved.parent.mkdir(exist_ok=True)
        saved.write_text(json.dumps(watch(name, data, seed, seconds)))
    return json.loads(saved.read_text())


def best_of(run: Run) -> float:
    return max(score for _, score in run["points"])


def time_to(target: float, run: Run) -> float:
    return min((when for when, score in run["points"] if score >= target), default=math.inf)


def print_table(runs: dict[str, list[Run]], target: float) -> None:
    print(f"Target: {target:.5f}\n")
    print("| search | seconds to the target, median | for each seed | best score | after seconds "
          "| trials a minute | peak MB |\n|---|--:|--:|--:|--:|--:|--:|")  # fmt: skip
    for name, own in runs.items():
        times = [min(time_to(target, run), run["seconds"]) for run in own]
        shown = [
            f"{'' if best_of(run) >= target else '>'}{when:.0f}"
            for run, when in zip(own, times, strict=True)
        ]
        median = statistics.median(time_to(target, run) for run in own)
        pace = statistics.median(60 * len(run["points"]) / run["seconds"] for run in own)
        print(
            f"| {ENGINES[name]} | {'not reached' if math.isinf(median) else round(median)} "
            f"| {' '.join(shown)} | {statistics.median(map(best_of, own)):.5f} "
            f"| {statistics.median(run['seconds'] for run in own):.0f} | {pace:.0f} "
            f"| {max(run['peak_mb'] for run in own):.0f} |"
        )


def plot(runs: dict[str, list[Run]], target: float, path: str) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for color, (name, own) in enumerate(runs.items()):
        for index, run in enumerate(own):
            times, scores = zip(*run["points"], (run["seconds"], -math.inf), strict=True)
            label = None if index else ENGINES[name].replace("`", "")
            best = np.maximum.accumulate(scores)
            axes.step(times, best, where="post", color=f"C{color}", label=label)
    axes.axhline(target, color="gray", linestyle="--", label="DeepHyper after 10 minutes, median")
    axes.set(xscale="log", xlabel="seconds, with start-up", ylabel="best validation score so far")
    axes.set_ylim(target - 0.005, target + 0.0015)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", choices=("diamonds", "fashion"), default="diamonds")
    parser.add_argument("--engines", nargs="*", choices=ENGINES, default=list(ENGINES)[1:])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--seconds", type=float, default=300, help="for all but DeepHyper")
    parser.add_argument("--plot", help="where to save the curves as a picture")
    options = parser.parse_args()
    runs = {
        "deephyper": [measure("deephyper", options.data, seed, TEN_MINUTES) for seed in (1, 2, 3)]
    }
    target = statistics.median(map(best_of, runs["deephyper"]))
    for seed in options.seeds:
        for name in options.engines:
            run = measure(name, options.data, seed, options.seconds)
            runs.setdefault(name, []).append(run)
    print_table(runs, target)
    if options.plot:
        plot(runs, target, options.plot)


if __name__ == "__main__":
    main()
