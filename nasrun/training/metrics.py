"""From a metric's name, object or function to a way of measuring it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from nasrun.data.arrays import Array
from nasrun.data.targets import Target
from nasrun.errors import ConfigError, describe, suggest
from nasrun.keywords import name_of
from nasrun.records import Record, canonical
from nasrun.training.specs import name_and_options
from nasrun.training.tallies import (
    KerasTally,
    MeanTally,
    R2Tally,
    Tally,
    WholeSetTally,
    as_tensors,
)

RANK_METRICS = ("auroc", "aucpr")
_PLAIN_R2 = ("uniform_average", 0)
_SMALLEST_PROBABILITY = 1e-7  # where Keras clips a cross-entropy


def _is_right(target: Target, truth: Array, probabilities: Array) -> Array:
    if target.kind == "classes":
        return np.asarray(truth.argmax(axis=-1) == probabilities.argmax(axis=-1))
    return np.asarray((truth > 0.5) == (probabilities > 0.5))


def _surprise(target: Target, truth: Array, probabilities: Array) -> Array:
    if target.kind == "binary":
        truth, probabilities = (np.stack([1 - side, side], -1) for side in (truth, probabilities))
    return np.asarray(-(truth * np.log(probabilities.clip(_SMALLEST_PROBABILITY))).sum(axis=-1))


def _class_columns(target: Target, truth: Array) -> dict[int, Array]:
    """Return, for each column that a rank metric can score, where its class is the true one."""
    truth = truth.reshape(-1, truth.shape[-1])
    columns = range(truth.shape[-1])
    if target.kind == "binary":
        found = {column: truth[:, column] > 0.5 for column in columns}
    else:
        labels = truth.argmax(axis=-1)
        found = {column: labels == column for column in ([1] if len(columns) == 2 else columns)}
    return {column: is_true for column, is_true in found.items() if 0 < is_true.mean() < 1}


def _rank_score(name: str, target: Target, truth: Array, scores: Array) -> float:
    from sklearn.metrics import average_precision_score, roc_auc_score

    score = roc_auc_score if name == "auroc" else average_precision_score
    scores = scores.reshape(-1, scores.shape[-1])
    columns = _class_columns(target, truth)
    values = [score(is_true, scores[:, column]) for column, is_true in columns.items()]
    return float(np.mean(values)) if values else float("nan")


_OF_VALUES: dict[str, Callable[[Target], Tally]] = {
    "r2": lambda _: R2Tally(),
    "mse": lambda _: MeanTally(lambda truth, predicted: np.square(truth - predicted)),
    "rmse": lambda _: MeanTally(lambda truth, predicted: np.square(truth - predicted), np.sqrt),
    "mae": lambda _: MeanTally(lambda truth, predicted: np.abs(truth - predicted)),
}
_OF_CLASSES: dict[str, Callable[[Target], Tally]] = {
    "accuracy": lambda target: MeanTally(functools.partial(_is_right, target)),
    "sparse_perplexity": lambda target: MeanTally(functools.partial(_surprise, target), np.exp),
    "auroc": lambda target: WholeSetTally(functools.partial(_rank_score, "auroc", target)),
    "aucpr": lambda target: WholeSetTally(functools.partial(_rank_score, "aucpr", target)),
}
_ABSTRACT = {"Mean", "MeanMetricWrapper", "Metric", "Sum", "get", "serialize", "deserialize"}
_KERAS_NAMES = {
    getattr(keras.metrics, name): canonical(name)
    for name in sorted(dir(keras.metrics), reverse=True)
    if not name.startswith("_") and name not in _ABSTRACT
}
# Classes sort last, so one that adds up chunk by chunk replaces the function of that name.
_KERAS: dict[str, Any] = {name: measure for measure, name in _KERAS_NAMES.items()}


@dataclass(frozen=True)
class Metric:
    """A recorded name and how to measure it. Without a `measure`, it is one of nasrun's."""

    record: Record
    measure: Any = None

    @property
    def is_users_own(self) -> bool:
        return self.record.metric is None

    @property
    def classifies(self) -> bool:
        """Whether it makes sense only for class labels."""
        return self.record.is_unit_score or self.record.metric in _OF_CLASSES

    @property
    def takes_probabilities(self) -> bool:
        """Whether logits must be turned into probabilities for it."""
        return self.measure is None and self.record.metric in _OF_CLASSES

    def check_fits(self, target: Target) -> None:
        """Refuse a metric that would give a meaningless number for this target."""
        name, metric = self.record.name, self.record.metric or ""
        if self.classifies and target.kind == "values":
            raise ConfigError(
                f"The metric {name!r} needs class labels, but the target holds other values. "
                "For a regression, use 'r2', 'mse' or 'mae'."
            )
        if "categorical" in metric and target.kind != "classes":
            raise ConfigError(
                f"The metric {name!r} needs an output for each class, which this target does not "
                "have. Use 'acc', which suits every kind of label."
            )

    def start(self, target: Target) -> Tally:
        """Return an empty tally."""
        metric = self.record.metric or ""
        if self.measure is None:
            return (_OF_VALUES | _OF_CLASSES)[metric](target)
        if isinstance(self.measure, keras.Metric):
            sparse = metric.startswith("sparse_") or metric in ("iou", "mean_iou")
            return KerasTally(self.measure, sparse and target.kind == "classes")
        return WholeSetTally(lambda truth, predicted: self.measure(*as_tensors(truth, predicted)))


def resolve_metric(spec: Any) -> Metric:
    """Return the metric that a config names."""
    given, options = name_and_options(spec, "metric")
    name = given if isinstance(given, str) else None
    if inspect.isfunction(given) and given in _KERAS_NAMES:
        name = given.__name__
    if name is not None:
        known = _OF_VALUES | _OF_CLASSES
        if canonical(name) in known and not options:
            return Metric(Record(name, canonical(name)))
        if canonical(name) not in _KERAS:
            choices = [*known, *_KERAS, "acc"]
            raise ConfigError(f"There is no metric {name!r}. {suggest(name, choices)}")
        given = _KERAS[canonical(name)]
    try:
        measure: Any = given(**options) if inspect.isclass(given) else given
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Cannot make the metric {name_of(given)}. {describe(error)}") from error
    if not callable(measure):
        raise ConfigError(f"A metric is a name, a Keras metric or a function. Received: {spec!r}.")
    behind = canonical(name) if name else _KERAS_NAMES.get(type(measure))
    name = name or getattr(measure, "name", None) or name_of(measure).strip("<>")
    if options and not inspect.isclass(given):
        measure = functools.partial(measure, **options)
    if behind == "r2" and (measure.class_aggregation, measure.num_regressors) == _PLAIN_R2:
        measure = None  # Keras's float32 sums lose R² for large targets
    return Metric(Record(name, behind), measure)
