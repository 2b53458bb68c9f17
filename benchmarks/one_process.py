"""Many trials in one process: whether memory levels off, and what folders and traces cost."""

import os
import statistics
import tempfile
import time

import psutil
from workload import digits_config, run_chosen

from nasrun import evaluate
from nasrun._util.machine import private_memory
from nasrun.training.checkpoints import Checkpointer


def folders() -> None:
    save, saving = Checkpointer.save, [0.0]

    def timed_save(self: Checkpointer) -> None:
        started = time.perf_counter()
        save(self)
        saving[0] += time.perf_counter() - started

    Checkpointer.save = timed_save
    evaluate(digits_config(0))
    for epochs, trials in ((20, 16), (400, 3)):
        saving[0] = without = with_folder = 0.0
        for seed in range(trials):
            config = digits_config(seed, num_epochs=epochs) | {"objective": "val_acc__max"}
            without += evaluate(config).seconds
            with tempfile.TemporaryDirectory() as log_dir:
                with_folder += evaluate(config | {"log_dir": log_dir}).seconds
        print(
            f"In trials of {with_folder / trials:.1f} s, checkpoints take "
            f"{saving[0] / with_folder:.1%}. The whole folder, with the model, adds "
            f"{(with_folder - without) / trials:.2f} s."
        )


def growth() -> None:
    """Every trial has widths of its own, which is the worst case for the kernel caches."""
    sizes = []
    for seed in range(201):
        options = {"regression": False, "num_layers": 4, "num_units": (8, 400)}
        space = {"class": "nasrun.search_spaces.FeedForwardSpace", "kwargs": options}
        assert evaluate(digits_config(seed, num_epochs=1) | {"search_space": space}).status == "ok"
        sizes.append(round(private_memory(psutil.Process()) / 2**20))
    print("Private MB after every 40th of 200 trials:", sizes[::40])


def paths() -> None:
    """Train each network on the fast path, again with another seed, and on the plain path."""
    evaluate(digits_config(0))
    rows = []
    for seed in range(1, 17):
        first = evaluate(digits_config(seed))
        again = digits_config(seed + 100) | {"arch_seq": first.arch_seq}
        rows.append([first.seconds, evaluate(again).seconds])
        os.environ["NASRUN_FAST_PATH"] = "0"
        rows[-1].append(evaluate(again).seconds)
        del os.environ["NASRUN_FAST_PATH"]
    fast, reused, plain = map(statistics.median, zip(*rows, strict=True))
    print(f"Median seconds: {fast:.2f} fast, {reused:.2f} on its trace, {plain:.2f} plain.")


if __name__ == "__main__":
    run_chosen(__doc__, growth, folders, paths)
