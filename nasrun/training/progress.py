"""What a verbose trial shows: a bar with the time left, and a line for each epoch."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from nasrun.training.measures import Logs


class TrialProgress:
    """Shows the progress on standard error if `verbose`. The bar needs a terminal."""

    def __init__(self, verbose: bool, epochs: int, steps_per_epoch: int) -> None:
        self._verbose, self._epochs = verbose, epochs
        console = Console(stderr=True, highlight=False, markup=False)
        self._bar = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            "left",
            console=console,
            transient=True,
            disable=not (verbose and (console.is_terminal or console.is_jupyter)),
        )
        self._task = self._bar.add_task("", total=epochs * steps_per_epoch)

    def __enter__(self) -> Self:
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def advance(self, steps: int) -> None:
        self._bar.advance(self._task, steps)

    def show_epoch(self, index: int, logs: Logs) -> None:
        if self._verbose:
            values = "  ".join(f"{name} {value:.4g}" for name, value in logs.items())
            left = logs["time"] * (self._epochs - index - 1)
            line = f"epoch {index + 1}/{self._epochs}  {values}  ({left:.0f} s left)"
            self._bar.console.print(line, soft_wrap=True)
