"""Measures how well 2 one-core ranks scale on a convolutional network, and what exchanges cost."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from nasrun.cli.launcher import launch

ROWS_PER_RANK, BATCH_PER_RANK, ROUNDS = 2560, 128, 3
LARGE = 2**22
# Three blocks of a convolution and max pooling.
NETWORKS = {
    "32, 64 and 64 filters of 3x3": [2, *(4, 0, 0, 1), *(8, 0, 0, 1), *(8, 0, 0, 1), 1],
    "64 filters of 5x5": [2, *(10, 0, 0, 1) * 3, 1],
}


def train(ranks: int, arch_seq: list[int]) -> dict[str, float]:
    """Each rank gets the same work, however many there are."""
    import nasrun

    rng = np.random.default_rng(0)
    splits = [
        (rng.random((rows, 28, 28), np.float32), rng.integers(10, size=rows))
        for rows in (ranks * ROWS_PER_RANK, ranks * 256)
    ]
    problem = nasrun.Problem(seed=0)
    problem.load_data(lambda: splits)
    problem.search_space("nasrun.search_spaces.ConvSpace", regression=False, num_blocks=3)
    problem.hyperparameters(batch_size=BATCH_PER_RANK, lsr_batch_size=True, num_epochs=4)
    problem.loss("categorical_crossentropy")
    problem.objective("-val_loss")
    strategy = "multi_worker" if ranks > 1 else "mirrored"
    result = nasrun.evaluate(problem.gen_config(arch_seq) | {"strategy": strategy})
    epoch = statistics.median(result.history["time"][1:])  # the first is mostly tracing
    return {
        "step_ms": 1000 * epoch * BATCH_PER_RANK / ROWS_PER_RANK,
        "weights": result.n_parameters,
    }


def time_sums() -> dict[str, float]:
    import tensorflow as tf

    from nasrun.distribution.multi_worker import choose_ranks

    ranks, found = choose_ranks("multi_worker"), {}
    for name, size in (("small_sum_ms", 2), ("large_sum_ms", LARGE)):
        add, zeros = tf.function(ranks.sum, autograph=False), [tf.zeros(size)]
        times = []
        for _ in range(20):
            started = time.perf_counter()
            add(zeros)[0].numpy()
            times.append(1000 * (time.perf_counter() - started))
        found[name] = statistics.median(times)
    return found


def measure(ranks: int, network: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, str(ranks), network, f"{folder}/found"]
        if ranks > 1:
            launch(command, ranks)
        else:
            threads = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"), "1")
            subprocess.run(["taskset", "-c", "0", *command], env=os.environ | threads, check=True)
        return json.loads(Path(folder, "found").read_text())


def main() -> None:
    for network in NETWORKS:
        rounds = [(measure(1, network), measure(2, network)) for _ in range(ROUNDS)]
        print(network, *(f"{one['step_ms'] / two['step_ms']:.1%}" for one, two in rounds))
        for ranks, runs in enumerate(zip(*rounds, strict=True), 1):
            medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            print(f"  {ranks}:", *(f"{key} {value:.1f}" for key, value in medians.items()))
    print(f"The large sum has {4 * LARGE:,} bytes.")


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main()
    else:
        count = int(sys.argv[1])
        found = train(count, NETWORKS[sys.argv[2]]) | (time_sums() if count > 1 else {})
        Path(sys.argv[3]).write_text(json.dumps(found))
