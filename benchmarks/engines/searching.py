"""What the searchers share. Each works in its own folder, and keeps a `results.csv` there."""

import json
import sys
from pathlib import Path
from typing import Any

from tasks import is_regression

REQUEST: dict[str, Any] = json.loads(sys.argv[1])
BEST_EPOCH = "__min" if is_regression(REQUEST) else "__max"
METRIC, SIGN = ("val_mse", -1) if is_regression(REQUEST) else ("val_acc", 1)


def start_results() -> None:
    Path("results.csv").write_text("objective\n")


def add_result(history: dict[str, list[float]]) -> float:
    objective = max(SIGN * value for value in history[METRIC])
    with open("results.csv", "a") as results:
        results.write(f"{objective}\n")
    return objective
