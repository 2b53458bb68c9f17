"""What a verbose trial shows: a bar with the time left, and a line for each epoch."""

from rich.progress import BarColumn, TaskProgressColumn, TimeRemainingColumn

from nasrun._util.progress_bar import Bar
from nasrun.training.epoch_metrics import Logs


class TrialProgress(Bar):
    """Shows the progress on standard error if `verbose`."""

    def __init__(self, verbose: bool, epochs: int, steps: int) -> None:
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
        super().__init__(verbose, *columns, transient=True)
        self._verbose, self._epochs = verbose, epochs
        self._task = self._bar.add_task("", total=steps)

    def advance(self, steps: int) -> None:
        self._bar.advance(self._task, steps)

    def show_epoch(self, index: int, logs: Logs) -> None:
        if self._verbose:
            values = "  ".join(f"{name} {value:.4g}" for name, value in logs.items())
            left = logs["time"] * (self._epochs - index - 1)
            self.print(f"epoch {index + 1}/{self._epochs}  {values}  ({left:.0f} s left)")
