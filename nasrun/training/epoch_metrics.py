"""The losses and metrics of one pass over a data set."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nasrun._util.history_keys import loss_names, output_prefix
from nasrun._util.trees import unwrap
from nasrun.components.accumulators import KeptRows, WholeSetAccumulator, as_tensors
from nasrun.components.prepared_problem import PreparedProblem
from nasrun.data.arrays import Array
from nasrun.data.sequences import as_sequences, real_steps
from nasrun.data.sources import Examples
from nasrun.data.targets import Target
from nasrun.errors import ConfigError

Logs = dict[str, float]


class EpochMetrics:
    """Adds up what the steps report, over the whole set and in the targets' own units.

    The rows of sequences are their time steps.
    """

    def __init__(self, problem: PreparedProblem, keeps_predictions: bool = False) -> None:
        outputs, spec = problem.outputs, problem.spec
        self._outputs, self._difficulty = outputs, spec.difficulty
        terms, flood_level = [*spec.config.loss_terms], spec.hyperparameters.flood_level
        self._loss_names = loss_names(len(outputs), terms, flood_level)
        self._accumulators = [
            [each.start(output.target, self._call_users_metric) for each in output.metrics]
            for output in outputs
        ]
        self._kept = [KeptRows() for _ in outputs] if keeps_predictions else []
        self._losses = np.zeros(1 + len(self._loss_names))
        self._rows = 0
        self._origins: list[Array] = []
        self._predictions_are_finite = True

    @property
    def is_finite(self) -> bool:
        return self._predictions_are_finite and math.isfinite(self._losses[0])

    def add_losses(self, losses: Array, rows: Array) -> None:
        """Take in each step's losses and its number of rows."""
        with np.errstate(invalid="ignore"):
            self._losses += (losses * rows[:, None].astype(float)).sum(axis=0)
        self._rows += int(rows.sum())

    def add_predictions(self, chunk: Examples, predictions: Sequence[Array]) -> None:
        """Take in some rows, and what the network made of them."""
        truths = chunk.truths
        if chunk.origins is not None:
            self._origins.append(chunk.origins)
            real = real_steps(chunk.origins, truths[0].shape[1])
            truths, predictions = ([each[real] for each in side] for side in (truths, predictions))
        if not all(np.isfinite(predicted).all() for predicted in predictions):
            self._predictions_are_finite = False  # the argmax of NaN would still get an accuracy
            return
        for index, output in enumerate(self._outputs):
            if not output.metrics and not self._kept:
                continue
            truth = output.target.dense(truths[index])
            predicted = output.target.from_network(predictions[index])
            for metric, accumulator in zip(output.metrics, self._accumulators[index], strict=True):
                scores = (
                    output.target.probabilities(predicted)
                    if metric.takes_probabilities
                    else predicted
                )
                with metric.blame(f"The metric {metric.key.name!r} fails."):
                    accumulator.add(truth, scores)
            if self._kept:
                self._kept[index].add(truth, predicted)

    def logs(self, running: bool = False, prefix: str = "") -> Logs:
        """Return every value by its name. `running` skips those that reread all the rows."""
        total, *parts = (self._losses / self._rows).tolist()
        logs = {"loss": total if self._predictions_are_finite else math.nan}
        logs |= {name: part for name, part in zip(self._loss_names, parts, strict=True) if name}
        for index, output in enumerate(self._outputs):
            of_output = output_prefix(index, len(self._outputs))
            for metric, accumulator in zip(output.metrics, self._accumulators[index], strict=True):
                if not (running and isinstance(accumulator, WholeSetAccumulator)):
                    with metric.blame(f"The metric {metric.key.name!r} fails."):
                        value = accumulator.result() if self._predictions_are_finite else math.nan
                    logs[of_output + metric.key.name] = value
        return {prefix + name: value for name, value in logs.items()}

    def predictions(self) -> dict[str, Any]:
        """Return `y_true` and `y_pred` if they were kept: lists, for several outputs."""
        if not (self._kept and self._predictions_are_finite):
            return {}
        truths, predictions = zip(*(accumulator.rows() for accumulator in self._kept), strict=True)
        labels = [*map(_labels, (each.target for each in self._outputs), truths)]
        sides = {"y_true": labels, "y_pred": predictions}
        grouped = {name: [*map(self._by_example, side)] for name, side in sides.items()}
        return {name: unwrap(side) for name, side in grouped.items()}

    def difficulties(self) -> tuple[Array, Array]:
        """Return how hard each example is, and its class, from the predictions that were kept."""
        errors, classes = self._errors()
        if self._difficulty is None:
            return errors, classes
        predictions = self.predictions()
        with self._difficulty.blame("resample_by fails."):
            given = self._difficulty.call(predictions["y_true"], predictions["y_pred"])
        own = [np.ravel(each) for each in (given if isinstance(given, tuple) else (given, classes))]
        if [len(each) for each in own] != [len(errors)] * 2 or np.isnan(own[0]).any():
            raise ConfigError(
                f"resample_by must return a number for each of the {len(errors)} examples, or a "
                "tuple of those and each one's class."
            )
        return own[0], own[1]

    def _errors(self) -> tuple[Array, Array]:
        """Return each example's mean absolute error, and its class if it has just one."""
        errors: Any = 0
        for output, kept in zip(self._outputs, self._kept, strict=True):
            truth, predicted = kept.rows()
            gaps = np.abs(truth - output.target.probabilities(predicted))
            errors = errors + output.loss_weight * gaps.reshape(len(gaps), -1).mean(axis=1)
        if self._origins:
            errors = np.array([each.mean() for each in self._by_example(errors)])
        elif (target := self._outputs[0].target).classes and len(target.shape) == 1:
            if target.kind == "classes" or target.shape == (1,):
                truth = self._kept[0].rows()[0]
                classes = truth.argmax(axis=1) if target.kind == "classes" else truth[:, 0] > 0.5
                return errors, classes
        return errors, np.zeros(len(errors))

    def _by_example(self, rows: Array) -> Any:
        return as_sequences(np.concatenate(self._origins), rows) if self._origins else rows

    def _call_users_metric(self, function: Any, truth: Array, predicted: Array) -> Any:
        if not self._origins:
            return function(*as_tensors(truth, predicted))
        truths, predictions = self._by_example(truth), self._by_example(predicted)
        return function(truths, predictions) if truths else math.nan


def _labels(target: Target, dense: Array) -> Array:
    """Return several classes as the loader's own labels, and any other target as it is."""
    if target.kind != "classes" or not target.labelled:
        return dense
    return np.array(target.classes)[target.for_users(dense).astype(int)]
