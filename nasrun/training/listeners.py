"""What follows a training from outside: its time limit, record and display, and a pruner."""

import time
from dataclasses import dataclass

from rich.progress import BarColumn, TaskProgressColumn, TimeRemainingColumn

from nasrun._util.progress_bar import Bar
from nasrun.artifacts.trial_record import TrialRecord
from nasrun.errors import CandidateError
from nasrun.failures import FROM_THE_CALLER
from nasrun.objective import Objective, Penalties, Trained, score
from nasrun.result import EpochHook, History, Pruner
from nasrun.training.epoch_metrics import Logs
from nasrun.training.schedule import StepSchedule


@dataclass(frozen=True)
class Epoch:
    """A finished epoch, counted from 1. `so_far` is what would count if it were the last."""

    number: int
    logs: Logs
    is_finite: bool
    warming_up: bool
    is_last: bool
    so_far: Trained


class Listener:
    """Is told how a training goes. Unlike a callback, it cannot change it, but only end it."""

    def on_begin(self, schedule: StepSchedule, history: History) -> None:
        """Take note of the start. The history then grows in place."""

    def on_steps(self, count: int) -> None:
        """Take note of a call into the graph, which made so many training steps."""

    def on_epoch(self, epoch: Epoch) -> bool:
        """Return whether to prune the trial."""
        return False

    def close(self) -> None:
        """Take note of the end, also of one by an error."""


class Deadline(Listener):
    """A trial's limit on time, counted from now."""

    def __init__(self, seconds: float | None) -> None:
        self._started, self._seconds = time.perf_counter(), seconds

    def on_steps(self, count: int) -> None:
        if self._seconds is not None and time.perf_counter() - self._started > self._seconds:
            reason = f"The trial passed its limit of {self._seconds:g} seconds."
            raise CandidateError(reason, "timeout")


@dataclass(frozen=True)
class Recording(Listener):
    """Keeps a trial's record up to date."""

    record: TrialRecord

    def on_begin(self, schedule: StepSchedule, history: History) -> None:
        self.record.folder.write()  # a resumed trial has now passed its checks
        self.record.update(history=history)

    def on_epoch(self, epoch: Epoch) -> bool:
        self.record.update()
        return False


class TrialProgress(Bar, Listener):
    """Shows a bar with the time left, and a line for each epoch, on standard error."""

    def __init__(self) -> None:
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "left"
        super().__init__(True, *columns, transient=True)
        self._task, self._epochs = self._bar.add_task(""), 0

    def on_begin(self, schedule: StepSchedule, history: History) -> None:
        self._epochs = schedule.epochs
        self._bar.update(self._task, total=schedule.steps, completed=schedule.step)
        self.__enter__()

    def on_steps(self, count: int) -> None:
        self._bar.advance(self._task, count)

    def on_epoch(self, epoch: Epoch) -> bool:
        values = "  ".join(f"{name} {value:.4g}" for name, value in epoch.logs.items())
        left = epoch.logs["time"] * (self._epochs - epoch.number)
        self.print(f"epoch {epoch.number}/{self._epochs}  {values}  ({left:.0f} s left)")
        return False

    def close(self) -> None:
        self.__exit__()


@dataclass(frozen=True)
class Pruning(Listener):
    """Asks the caller's `on_epoch`."""

    hook: EpochHook
    objective: Objective
    penalties: Penalties

    def on_epoch(self, epoch: Epoch) -> bool:
        pruner = self.hook if isinstance(self.hook, Pruner) else None
        is_spared = epoch.warming_up or (pruner is not None and epoch.is_last)
        if not epoch.is_finite or (is_spared and pruner is not None and pruner.is_final):
            return False
        value = score(epoch.so_far, self.objective, self.penalties).objective
        try:
            return bool(self.hook(epoch.number, value)) and not is_spared
        except Exception as error:
            error.add_note(FROM_THE_CALLER)
            raise
