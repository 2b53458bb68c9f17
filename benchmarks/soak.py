"""Runs 500 trials on 2 workers, a tenth of them broken, while workers are killed at random.

It fails unless every trial is accounted for and nothing is left behind.
"""

import argparse
import collections
import ctypes
import json
import logging
import os
import random
import statistics
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from memory import MemorySampler
from workload import digits_config

from nasrun import Workers


def hog() -> None:
    held = []
    while True:
        held.append(np.ones(10**7, np.uint8))
        time.sleep(0.005)


def harmful(harm: Any, **limits: float) -> dict[str, Any]:
    hook = {"on_epoch_end": lambda epoch, logs: harm()}
    return {"hyperparameters": {"callbacks": {"LambdaCallback": hook}}, "limits": limits}


def wide(units: int) -> dict[str, Any]:
    options = {"regression": False, "num_layers": 2, "num_units": (units, units + 1)}
    space = {"class": "nasrun.search_spaces.FeedForwardSpace", "kwargs": options}
    return {"search_space": space, "arch_seq": [1, 1]}


BROKEN = [
    ("crashed", harmful(os.abort)),
    ("timeout", harmful(lambda: ctypes.PyDLL(None).sleep(999), seconds=2)),
    ("too_large", harmful(hog, memory=5e8)),
    ("failed", harmful(lambda: 1 / 0) | {"searched": {"harm": [["hyperparameters", "callbacks"]]}}),
    ("too_large", wide(10**6)),
    ("unbuildable", wide(0)),
    ("diverged", {"hyperparameters": {"optimizer": "sgd", "learning_rate": 1e38}}),
]


def workers_alive() -> list[psutil.Process]:
    children = psutil.Process().children(recursive=True)
    return [child for child in children if "popen_loky" in " ".join(child.cmdline())]


def kill_at_random(done: threading.Event, kills: list[int]) -> None:
    rng = random.Random(1)
    while not done.wait(rng.expovariate(1 / 20)):
        try:
            victim = rng.choice(workers_alive())
            victim.kill()
        except (IndexError, psutil.Error):
            continue
        kills.append(victim.pid)


def soak(trials: int, log_dir: Path, scratch: Path) -> None:
    expected, configs = [], []
    for number in range(trials):
        status, changes = BROKEN[number // 10 % len(BROKEN)] if number % 10 == 9 else ("ok", {})
        config = digits_config(number, **{"num_epochs": 5, **changes.get("hyperparameters", {})})
        others = {key: value for key, value in changes.items() if key != "hyperparameters"}
        configs.append(config | others | {"log_dir": log_dir, "job_id": number})
        expected.append(status)

    done, kills = threading.Event(), []
    threading.Thread(target=kill_at_random, args=(done, kills), daemon=True).start()
    started = time.perf_counter()
    with MemorySampler(every=1) as memory, Workers(2) as workers:
        results = [future.result() for future in [workers.submit(each) for each in configs]]
        done.set()

    recorded = [json.loads((each.directory / "result.json").read_text()) for each in results]
    surprises = [
        each for each, status in zip(results, expected, strict=True) if each.status != status
    ]
    fifths = np.array_split([size for _, size in memory.samples], 5)
    print(f"{len(results)} results in {time.perf_counter() - started:.0f} s:", end=" ")
    print(dict(collections.Counter(result.status for result in results)))
    print(f"{len(kills)} workers killed at random, which cost {len(surprises)} trials")
    print(
        "median MB in each fifth of the run:", [round(statistics.median(each)) for each in fifths]
    )
    assert [each["status"] for each in recorded] == [each.status for each in results]
    assert len(surprises) <= len(kills)
    assert all("SIGKILL" in each.error for each in surprises), surprises
    assert statistics.median(fifths[-1]) < 1.15 * statistics.median(fifths[0])
    assert not workers_alive()
    assert not [*scratch.iterdir(), *log_dir.rglob(".partial*")]
    print("No worker and no temporary file is left.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500)
    logging.getLogger("nasrun").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as log_dir, tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = os.environ["TMPDIR"] = scratch
        soak(parser.parse_args().trials, Path(log_dir), Path(scratch))
