"""Runs a source through the network, to train on it or to measure it."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from nasrun.data.arrays import Array
from nasrun.data.sources import Examples, RowOrder, Source
from nasrun.model.sizes import activations_per_row
from nasrun.training.batches import Batch, Batcher, BatchStream, SequenceBatcher, steps_per_pass
from nasrun.training.callback_runner import CallbackRunner
from nasrun.training.epoch_metrics import EpochMetrics
from nasrun.training.schedule import StepSchedule
from nasrun.training.step import StepRunner
from nasrun.training.weights import TrialState

_MEASURING_ACTIVATIONS, _MEASURING_ROWS = 2**21, 512
_SECONDS_PER_CALL = 0.5  # so that Ctrl-C and time limits act quickly


class EpochRunner:
    """With a `schedule` it trains. Without `callbacks`, none hears of it.

    `on_steps` is told how many training steps each call into the graph made, if any.

    Attributes:
        latest: The metrics of the last run, also if an error has cut it short.
    """

    def __init__(
        self,
        step: StepRunner,
        source: Source,
        batch_size: int,
        on_steps: Callable[[int], None] = lambda _: None,
        callbacks: CallbackRunner | None = None,
        schedule: StepSchedule | None = None,
    ) -> None:
        self.step, self._source, self._on_steps = step, source, on_steps
        self._callbacks, self._schedule, self._steps_per_call = callbacks, schedule, 1
        self._network, self._ranks = step.trial.network, step.trial.placement.ranks
        self._stage, rows, size = "train" if schedule else "test", source.rows, batch_size
        if step.has_independent_rows and not schedule and not self._batch_callbacks():
            fitting = _MEASURING_ACTIVATIONS // activations_per_row(self._network.model)
            size = math.ceil(rows / math.ceil(rows / max(size, min(fitting, _MEASURING_ROWS))))
        size = source.lanes or min(size, rows)
        pads = step.has_independent_rows and rows % size > 0
        self.batcher = (SequenceBatcher if source.lanes else Batcher)(
            self._network.outputs, size, pads, schedule is not None, self._ranks.shard(size)
        )
        self.latest: EpochMetrics | None = None

    def stream(self, on_pass: Callable[[int], None] = lambda _: None) -> BatchStream:
        return BatchStream(self._source, self.batcher, self._ranks, on_pass)

    def measure(
        self, keeps_predictions: bool = False, most_steps: int | None = None
    ) -> EpochMetrics:
        """Return the metrics of the current weights on the source."""
        steps = steps_per_pass(self._source, self.batcher.size)
        return self.run(self.stream(), 0, min(steps, most_steps or steps), keeps_predictions)

    def run(
        self, stream: BatchStream, start: int, stop: int, keeps_predictions: bool = False
    ) -> EpochMetrics:
        """Run some steps. Training ends sooner if a callback says so, or a loss is not finite."""
        metrics = self.latest = EpochMetrics(self._network.problem, keeps_predictions)
        callbacks = self._batch_callbacks()
        for batch, chunk in enumerate(stream.read(start, stop, one_by_one=bool(callbacks))):
            if callbacks:
                callbacks.call(f"on_{self._stage}_batch_begin", batch, {})
            self._run_chunk(chunk, metrics)
            if callbacks:
                callbacks.call(f"on_{self._stage}_batch_end", batch, metrics.logs(running=True))
            if self._schedule and ((callbacks and callbacks.stopped) or not metrics.is_finite):
                break
        return metrics

    def _run_chunk(self, chunk: Examples, metrics: EpochMetrics) -> None:
        predictions = []
        for batches, rows in self.batcher(chunk):
            losses, done = [], 0
            while done < len(rows):
                count = min(len(rows) - done, *self._ranks.exchange(self._steps_per_call))
                step_losses, predicted = self._call(batches, done, count)
                losses.append(step_losses)
                predictions.append(predicted)
                done += count
                self._on_steps(count if self._schedule else 0)
            metrics.add_losses(np.concatenate(losses), rows)
        joined = [np.concatenate(parts)[: len(chunk)] for parts in zip(*predictions, strict=True)]
        metrics.add_predictions(chunk, joined)

    def _call(self, batches: Batch, first: int, count: int) -> tuple[Array, list[Array]]:
        """Run some steps, and learn how many fit into a call. Results never depend on that."""
        rates = self._schedule.take(count) if self._schedule else None
        started = time.perf_counter()
        made = self.step(batches.map(lambda each: each[first : first + count]), rates)
        fitting = int(count * _SECONDS_PER_CALL / (time.perf_counter() - started + 1e-9))
        # A short call is mostly overhead or tracing, so it is no reason to slow down.
        is_short = count < self._steps_per_call
        self._steps_per_call = max(1, fitting, self._steps_per_call if is_short else 1)
        return made

    def _batch_callbacks(self) -> CallbackRunner | None:
        hooks = (f"on_{self._stage}_batch_{end}" for end in ("begin", "end"))
        return self._callbacks if self._callbacks and self._callbacks.has(*hooks) else None


def measuring_runner(trial: TrialState, split: str, batch_size: int, **options: Any) -> EpochRunner:
    """Return a runner that reads a split in its own order, and does not train."""
    source = trial.network.problem.source(split, RowOrder(), batch_size)
    return EpochRunner(StepRunner(trial, batch_size), source, batch_size, **options)
