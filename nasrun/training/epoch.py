"""Runs one source through the network, to train on it or to measure it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nasrun.data.shards import Shard
from nasrun.data.sources import Examples, Source
from nasrun.model.network import Network
from nasrun.model.sizes import activations_per_row
from nasrun.training.batches import Batcher, SequenceBatcher
from nasrun.training.callback_runner import Hooks
from nasrun.training.epoch_metrics import EpochMetrics
from nasrun.training.feed import Feed, steps_per_pass
from nasrun.training.pace import Pace
from nasrun.training.schedule import Clock
from nasrun.training.step import Steps

_MEASURING_ACTIVATIONS = 2**21
_MEASURING_ROWS = 512


@dataclass
class Sweep:
    """With a `clock` it trains. Without `hooks`, no callback hears of it.

    Attributes:
        on_steps: Is told how many training steps each call into the graph made, if any.
    """

    network: Network
    source: Source
    steps: Steps
    batch_size: int
    on_steps: Callable[[int], None] = lambda _: None
    hooks: Hooks | None = None
    clock: Clock | None = None
    _pace: Pace = field(default_factory=Pace)

    def __post_init__(self) -> None:
        training, rows = self.clock is not None, self.source.rows
        self._name, self._ranks = "train" if training else "test", self.network.replicas.ranks
        network, size = self.network, self.batch_size
        independent = network.has_independent_rows(training)
        if independent and not training and not self._batch_hooks():
            fitting = _MEASURING_ACTIVATIONS // activations_per_row(network.model)
            size = math.ceil(rows / math.ceil(rows / max(size, min(fitting, _MEASURING_ROWS))))
        size = self.source.lanes or min(size, rows)
        kind = SequenceBatcher if self.source.lanes else Batcher
        part = Shard(self._ranks.index, self._ranks.count, size)
        self.batcher = kind(network.outputs, size, independent and rows % size > 0, training, part)

    def feed(self, on_pass: Callable[[int], None] = lambda _: None) -> Feed:
        return Feed(self.source, self.batcher, self._ranks, on_pass)

    def measure(self, keeps_predictions: bool = False) -> EpochMetrics:
        """Return the measures of the current weights on the whole source."""
        steps = steps_per_pass(self.source, self.batcher.size)
        return self.run(self.feed(), 0, steps, keeps_predictions)

    def run(
        self, feed: Feed, start: int, stop: int, keeps_predictions: bool = False
    ) -> EpochMetrics:
        """Run some steps. Training ends sooner if a callback says so, or a loss is not finite."""
        measures = EpochMetrics(self.network.outputs, self.network.loss_names, keeps_predictions)
        hooks = self._batch_hooks()
        for batch, chunk in enumerate(
            feed.read(start, stop, 1) if hooks else feed.read(start, stop)
        ):
            if hooks:
                hooks.call(f"on_{self._name}_batch_begin", batch, {})
            self._run_chunk(chunk, measures)
            if hooks:
                hooks.call(f"on_{self._name}_batch_end", batch, measures.logs(running=True))
            if self.clock and ((hooks and hooks.stopped) or not measures.is_finite):
                break
        return measures

    def _run_chunk(self, chunk: Examples, measures: EpochMetrics) -> None:
        predictions = []
        for batches in self.batcher(chunk):
            losses, done = [], 0
            while done < len(batches):
                some = batches[done : done + min(self._ranks.exchange(self._pace.steps))]
                rates = self.clock.take(len(some)) if self.clock else None
                with self._pace.timing(len(some)):
                    step_losses, predicted = self.steps(some, rates)
                losses.append(step_losses)
                predictions.append(predicted)
                done += len(some)
                self.on_steps(len(some) if self.clock else 0)
            measures.add_losses(np.concatenate(losses), batches.rows)
        joined = [np.concatenate(parts)[: len(chunk)] for parts in zip(*predictions, strict=True)]
        measures.add_predictions(chunk, joined)

    def _batch_hooks(self) -> Hooks | None:
        names = (f"on_{self._name}_batch_{end}" for end in ("begin", "end"))
        return self.hooks if self.hooks and self.hooks.listen_to(*names) else None
