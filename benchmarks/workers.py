"""What workers cost and gain: the delay of a warm one, throughput, and one shared 3 GB array."""

import contextlib
import statistics
import time
from typing import Any

import numpy as np
from memory import MemorySampler
from workload import digits_config, run_chosen

import nasrun
from nasrun import Workers


def run_all(workers: Workers, configs: list[dict[str, Any]]) -> float:
    started = time.perf_counter()
    results = [future.result() for future in [workers.submit(each) for each in configs]]
    assert {result.status for result in results} == {"ok"}
    return time.perf_counter() - started


def delay() -> None:
    """Compare the time that a call takes beyond its `Result.seconds`, here and in a worker."""
    with Workers(1) as workers:
        calls = {"here": nasrun.evaluate, "worker": lambda config: workers.submit(config).result()}
        delays: dict[str, list[float]] = {name: [] for name in calls}
        for seed in range(31):
            for name, call in calls.items():
                config, started = digits_config(seed), time.perf_counter()
                seconds = call(config).seconds
                delays[name].append(1000 * (time.perf_counter() - started - seconds))
    here, worker = (statistics.median(each) for each in delays.values())
    print(
        f"A warm worker adds {worker - here:.1f} ms: a call takes {worker:.1f} ms beyond its "
        f"Result.seconds, and {here:.1f} ms without a worker, to free the trial's memory."
    )


def throughput() -> None:
    with contextlib.ExitStack() as stack:
        pools = {n: stack.enter_context(Workers(n)) for n in (1, 2)}
        seconds = dict.fromkeys(pools, 0.0)
        for pool in pools.values():
            run_all(pool, [digits_config(0)] * 6)
        for turn in range(3):
            configs = [digits_config(24 * turn + seed) for seed in range(24)]
            for n, pool in pools.items():
                seconds[n] += run_all(pool, configs)
    one, two = (72 * 60 / each for each in seconds.values())
    print(f"Trials a minute: {one:.0f} on one worker, {two:.0f} on two ({two / one:.2f}x).")


def load_table(rows: int) -> Any:
    x = np.random.default_rng(0).standard_normal((rows, 250), np.float32)
    y = x[:, 0] - x[:, 1]
    return (x[2000:], y[2000:]), (x[:2000], y[:2000])


def sharing() -> None:
    peaks = []
    for rows in (4000, 3_000_000):
        changes = {
            "load_data": {"func": load_table, "kwargs": {"rows": rows}},
            "search_space": {"class": "nasrun.search_spaces.OneLayerSpace"},
            "arch_seq": [15],
            "loss": "mse",
            "metrics": ["r2"],
            "objective": "val_r2",
        }
        with MemorySampler() as memory, Workers(2) as workers:
            futures = [
                workers.submit(digits_config(seed, num_epochs=2) | changes) for seed in range(2)
            ]
            scores = [future.result().objective for future in futures]
        peaks.append(memory.peak_mb)
    size, extra = rows * 250 * 4 / 2**20, peaks[1] - peaks[0]
    print(
        f"An array of {size:.0f} MB on two workers takes {extra:.0f} MB more than a small one "
        f"({extra / size:.2f}x), and reaches an R² of {min(scores):.3f}."
    )


if __name__ == "__main__":
    run_chosen(__doc__, delay, throughput, sharing)
