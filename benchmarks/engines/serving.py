"""The loop in which an engine answers requests."""

import concurrent.futures
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Request = dict[str, Any]
Timed = Callable[[], float | None]
TRIALS = 8


def serve(**tasks: Callable[[Request], Timed]) -> None:
    """Answer each request. Its task prepares a function, which is timed and gives the score."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an engine prints must not mix with the answers
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as folder:
            request = json.loads(line) | {"folder": folder}
            timed = tasks[request["task"]](request)
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            started = time.perf_counter()
            score = timed()
            answer = {"seconds": time.perf_counter() - started, "peak_mb": _peak_mb()}
        answer["score"] = None if score is None else float(score)
        print(json.dumps(answer), file=answers, flush=True)


def several(request: Request) -> list[Request]:
    """Return the request for some networks."""
    return [request | {"seed": request["seed"] + trial} for trial in range(TRIALS)]


def in_pool(evaluate: Callable[[Request], Timed]) -> Callable[[Request], Timed]:
    """Return the task of evaluating several networks in two processes of one thread each."""

    def best_score(request: Request) -> float:
        os.environ.update(
            OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1"
        )
        with concurrent.futures.ProcessPoolExecutor(
            2, multiprocessing.get_context("spawn")
        ) as pool:
            return max(pool.map(_call, [evaluate] * TRIALS, several(request)))

    return lambda request: lambda: best_score(request)


def _call(evaluate: Callable[[Request], Timed], request: Request) -> Any:
    return evaluate(request)()


def _peak_mb() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024
