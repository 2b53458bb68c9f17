"""The memory of several processes together."""

import threading
import time
from typing import Self

import psutil


class MemorySampler:
    """Samples the memory of a process and its children, counting shared pages once (PSS)."""

    def __init__(self, every: float = 0.25, pid: int | None = None) -> None:
        self._root = psutil.Process(pid)
        self.samples: list[tuple[float, float]] = []
        self._every, self._done = every, threading.Event()
        self._thread = threading.Thread(target=self._sample)

    @property
    def peak_mb(self) -> float:
        return max((size for _, size in self.samples), default=0)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        while not self._done.wait(self._every):
            total = 0
            for process in [self._root, *self._root.children(recursive=True)]:
                try:
                    total += process.memory_full_info().pss
                except psutil.Error:
                    continue
            self.samples.append((time.perf_counter(), total / 2**20))
