"""The losses and metrics of one pass over a data set."""

import math
from collections.abc import Sequence

import numpy as np

from nasrun.data.arrays import Array
from nasrun.data.targets import Target
from nasrun.records import output_prefix
from nasrun.training.outputs import Output
from nasrun.training.tallies import WholeSetTally

Logs = dict[str, float]


class Measures:
    """Adds up what the steps report, over the whole set and in the targets' own units."""

    def __init__(self, outputs: Sequence[Output], keeps_predictions: bool = False) -> None:
        self._outputs = outputs
        self._tallies = [
            [each.start(output.target) for each in output.metrics] for output in outputs
        ]
        self._kept = [WholeSetTally(np.subtract) for _ in outputs] if keeps_predictions else []
        self._losses = np.zeros(1 + len(outputs))
        self._rows = 0
        self._predictions_are_finite = True

    @property
    def is_finite(self) -> bool:
        return self._predictions_are_finite and math.isfinite(self._losses[0])

    def add_losses(self, losses: Array, rows: Array) -> None:
        """Take in each step's losses and its number of rows."""
        with np.errstate(invalid="ignore"):
            self._losses += (losses * rows[:, None].astype(float)).sum(axis=0)
        self._rows += int(rows.sum())

    def add_predictions(self, truths: Sequence[Array], predictions: Sequence[Array]) -> None:
        """Take in the truth of some rows, and what the network made of them."""
        if not all(np.isfinite(predicted).all() for predicted in predictions):
            self._predictions_are_finite = False  # the argmax of NaN would still get an accuracy
            return
        for index, output in enumerate(self._outputs):
            if not output.metrics and not self._kept:
                continue
            truth = output.target.dense(truths[index])
            predicted = output.target.from_network(predictions[index])
            for metric, tally in zip(output.metrics, self._tallies[index], strict=True):
                scores = (
                    output.target.probabilities(predicted)
                    if metric.takes_probabilities
                    else predicted
                )
                tally.add(truth, scores)
            if self._kept:
                self._kept[index].add(truth, predicted)

    def logs(self, running: bool = False) -> Logs:
        """Return every value by its name. `running` skips those that reread all the rows."""
        total, *losses = (self._losses / self._rows).tolist()
        logs = {"loss": total if self._predictions_are_finite else math.nan}
        for index, output in enumerate(self._outputs):
            prefix = output_prefix(index, len(self._outputs))
            if prefix:
                logs[f"{prefix}loss"] = losses[index]
            for metric, tally in zip(output.metrics, self._tallies[index], strict=True):
                if not (running and isinstance(tally, WholeSetTally)):
                    value = tally.result() if self._predictions_are_finite else math.nan
                    logs[prefix + metric.record.name] = value
        return logs

    def predictions(self) -> dict[str, Array | list[Array]]:
        """Return `y_true` and `y_pred` if they were kept: lists, for several outputs."""
        if not self._kept:
            return {}
        truths, predictions = zip(*(tally.rows() for tally in self._kept), strict=True)
        truths = tuple(
            _labels(each.target, truth) for each, truth in zip(self._outputs, truths, strict=True)
        )
        if len(truths) == 1:
            return {"y_true": truths[0], "y_pred": predictions[0]}
        return {"y_true": list(truths), "y_pred": list(predictions)}


def _labels(target: Target, dense: Array) -> Array:
    """Return several classes as the loader's own labels, and any other target as it is."""
    if target.kind != "classes" or not target.labelled:
        return dense
    return np.array(target.classes)[target.for_users(dense).astype(int)]
