"""What the engines share: the data, and the loop that answers requests."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def load(path: str) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
    with np.load(path) as data:
        return (data["x_train"], data["y_train"]), (data["x_valid"], data["y_valid"])


def declare(problem: Any, space: type, request: dict[str, Any], pick: str = "") -> Any:
    """Declare a request's problem. nasrun and DeepHyper take the very same declarations."""
    regression = request["regression"]
    problem.load_data(load, path=request["data"])
    problem.search_space(space, regression=regression, num_layers=request["num_layers"])
    problem.hyperparameters(verbose=0, optimizer="adam", **request["hyperparameters"])
    problem.loss("mse" if regression else "categorical_crossentropy")
    problem.metrics(["mse" if regression else "acc"])
    problem.objective(("-val_mse" if regression else "val_acc") + pick)
    return problem


def config_of(problem: Any, space: type, request: dict[str, Any]) -> dict[str, Any]:
    declare(problem, space, request)
    return dict(problem.gen_config(request["arch_seq"], []), seed=request["seed"])


def options_at_each_decision(layers: int) -> list[int]:
    """Return how many options each decision of DenseSkipCoSpace has."""
    return [options for cell in range(layers) for options in [31] + [2] * min(cell + 1, 3)]


def memory() -> dict[str, float]:
    """Return the peak resident size, and the part of the present one that is not mapped files."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    fields = {"peak_mb": "VmHWM", "private_mb": "RssAnon"}
    return {name: int(status[field].split()[0]) / 1024 for name, field in fields.items()}


def serve(evaluate: Callable[[dict[str, Any]], float]) -> None:
    """Time `evaluate` on each request. A regression's -MSE is reported as R²."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an engine prints must not mix with the answers
    print(json.dumps(memory()), file=answers, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        started = time.perf_counter()
        score = float(evaluate(request))
        seconds = time.perf_counter() - started
        if request["regression"]:
            score = 1 + score / float(load(request["data"])[1][1].var())
        answer = {"seconds": seconds, "score": score, **memory()}
        print(json.dumps(answer), file=answers, flush=True)
