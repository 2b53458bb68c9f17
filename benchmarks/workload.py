"""The small problem that the benchmarks of workers, storage and streams share."""

import argparse
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import psutil

from nasrun import Problem


def load_digits() -> Any:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return (x[:1400], y[:1400]), (x[1400:], y[1400:])


def digits_config(seed: int, **hyperparameters: Any) -> dict[str, Any]:
    """Return a random 10-layer dense network on digits."""
    problem = Problem(seed)
    problem.load_data(load_digits)
    problem.preprocessing("nasrun.preprocessing.stdscaler")
    problem.search_space("nasrun.search_spaces.DenseSkipCoSpace", regression=False)
    problem.hyperparameters(**{"batch_size": 256, "num_epochs": 20} | hyperparameters)
    problem.loss("categorical_crossentropy")
    problem.metrics(["acc"])
    problem.objective("val_acc")
    return problem.gen_config()


def run_chosen(description: str | None, *measurements: Callable[[], None]) -> None:
    """Run the measurements that the command line names, or all of them."""
    by_name = {each.__name__: each for each in measurements}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    for name in parser.parse_args().only:
        by_name[name]()


class MemorySampler:
    """Samples the memory of this process and its children, counting shared pages once (PSS)."""

    def __init__(self, every: float = 0.25) -> None:
        self.samples: list[tuple[float, float]] = []
        self._every, self._done = every, threading.Event()
        self._thread = threading.Thread(target=self._sample)

    @property
    def peak_mb(self) -> float:
        return max(size for _, size in self.samples)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._done.wait(self._every):
            total = 0
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                try:
                    total += process.memory_full_info().pss
                except psutil.Error:
                    continue
            self.samples.append((time.perf_counter(), total / 2**20))
