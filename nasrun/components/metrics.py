"""From a metric's name, object or function to a way of measuring it."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from scipy import special

from nasrun._util.history_keys import HistoryKey, canonical
from nasrun._util.options import choose, name_and_options
from nasrun._util.signatures import checked_keywords, name_of
from nasrun.components.accumulators import (
    Accumulator,
    KerasAccumulator,
    MeanAccumulator,
    R2Accumulator,
    RecallAccumulator,
    WholeSetAccumulator,
    as_tensors,
    soft_dice,
)
from nasrun.data.arrays import Array
from nasrun.data.targets import Target
from nasrun.errors import ConfigError, describe
from nasrun.failures import SHARED, Blame

RANK_METRICS = ("auroc", "aucpr")
_A_LOSS = "other_loss"
_F_SCORES = ("f1_score", "f_beta_score")
_YES_OR_NO = re.compile(r"auc|binary_(accuracy|iou)|(prec|rec|sens|spec|true_|false_).*")
_PLAIN_R2 = ("uniform_average", 0)
_SMALLEST_PROBABILITY = 1e-7  # where Keras clips a cross-entropy


def _correlation(name: str, shape: tuple[int, ...]) -> Accumulator:
    """Correlate across the whole set. Keras would within each chunk, or along a single value."""
    function = getattr(keras.metrics, name)
    return WholeSetAccumulator(
        lambda *rows: function(*as_tensors(*(each.reshape(-1, *shape) for each in rows)), axis=0)
    )


def _is_right(target: Target, truth: Array, probabilities: Array) -> Array:
    if target.kind == "classes":
        return np.asarray(truth.argmax(axis=-1) == probabilities.argmax(axis=-1))
    return np.asarray((truth > 0.5) == (probabilities > 0.5))


def _surprise(target: Target, truth: Array, probabilities: Array) -> Array:
    if target.kind == "binary":
        truth, probabilities = (np.stack([1 - side, side], -1) for side in (truth, probabilities))
    return np.asarray(-(truth * np.log(probabilities.clip(_SMALLEST_PROBABILITY))).sum(axis=-1))


def _as_classes(target: Target, rows: Array, as_indices: bool) -> Array:
    rows = np.stack([1 - rows, rows], -1) if target.kind == "binary" else rows
    return rows.argmax(-1) if as_indices else rows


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


_OF_VALUES: dict[str, Callable[[Target], Accumulator]] = {
    "r2": lambda _: R2Accumulator(),
    "mse": lambda _: MeanAccumulator(lambda truth, predicted: np.square(truth - predicted)),
    "rmse": lambda _: MeanAccumulator(
        lambda truth, predicted: np.square(truth - predicted), np.sqrt
    ),
    "mae": lambda _: MeanAccumulator(lambda truth, predicted: np.abs(truth - predicted)),
}
_OF_CLASSES: dict[str, Callable[[Target], Accumulator]] = {
    "accuracy": lambda target: MeanAccumulator(functools.partial(_is_right, target)),
    "balanced_accuracy": lambda target: RecallAccumulator(target.kind == "binary"),
    "sparse_perplexity": lambda target: MeanAccumulator(
        functools.partial(_surprise, target), np.exp
    ),
    "dice": lambda _: MeanAccumulator(soft_dice),
    "auroc": lambda target: WholeSetAccumulator(functools.partial(_rank_score, "auroc", target)),
    "aucpr": lambda target: WholeSetAccumulator(functools.partial(_rank_score, "aucpr", target)),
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

    key: HistoryKey
    measure: Any = None
    blame: Blame = SHARED

    @property
    def is_users_own(self) -> bool:
        return self.key.metric in (None, _A_LOSS)

    @property
    def classifies(self) -> bool:
        """Whether it makes sense only for class labels."""
        counts = bool(_YES_OR_NO.fullmatch(self.key.metric or ""))
        return counts or self.key.is_unit_score or self.key.metric in _OF_CLASSES

    @property
    def takes_probabilities(self) -> bool:
        """Whether logits must be turned into probabilities for it."""
        options: Any = self._options
        thresholds = np.ravel(options.get("threshold", options.get("thresholds")))
        for_logits = options.get("from_logits") or any(
            each is not None and each <= 0 for each in thresholds
        )
        probabilistic = self.classifies or bool(re.search("entropy|^kl_", self.key.metric or ""))
        return probabilistic and not for_logits

    @functools.cached_property
    def _options(self) -> dict[str, Any]:
        is_keras = isinstance(self.measure, keras.Metric) and not self.is_users_own
        return self.measure.get_config() if is_keras else {}

    def copy(self) -> "Metric":
        """Return one for another output. Some of Keras's take their shape from the first."""
        if not self._options:
            return self
        return replace(self, measure=type(self.measure).from_config(self._options))

    def check_fits(self, target: Target) -> None:
        """Refuse a metric that would give a meaningless number for this target."""
        name, metric = self.key.name, self.key.metric or ""
        if self.classifies and target.kind == "values":
            raise ConfigError(
                f"The metric {name!r} needs class labels, but this is a regression. "
                "Use a cross-entropy, or the metric 'r2', 'mse' or 'mae'."
            )
        if "categorical" in metric and target.kind != "classes":
            raise ConfigError(
                f"The metric {name!r} needs an output for each class, which this target does not "
                "have. Use 'acc', which suits every kind of label."
            )

    def start(self, target: Target, call_own: Callable[[Any, Array, Array], Any]) -> Accumulator:
        """Return an empty accumulator. `call_own` applies a user's function to all the rows."""
        metric = self.key.metric or ""
        if self.measure is None:
            return (_OF_VALUES | _OF_CLASSES)[metric](target)
        measure, arrange = self.measure, functools.partial(self._arrange, target)
        if not isinstance(measure, keras.Metric) and not metric:
            return WholeSetAccumulator(lambda *rows: call_own(measure, *arrange(*rows)))
        if not isinstance(measure, keras.Metric):
            return WholeSetAccumulator(lambda *rows: measure(*as_tensors(*arrange(*rows))))
        if metric.endswith("_correlation"):
            axis = self._options["axis"]
            if not axis:
                return _correlation(metric, target.shape)
            if (1, *target.shape)[axis] == 1:
                return _correlation(metric, ())
        if metric in _F_SCORES and target.kind == "binary" and self._options["threshold"] is None:
            # Keras would take the largest column, which of one column is always that one.
            measure = type(measure).from_config(self._options | {"threshold": 0.5})
        return KerasAccumulator(measure, arrange)

    def _arrange(self, target: Target, truth: Array, predicted: Array) -> tuple[Array, Array]:
        """Return dense rows in the form that the measure expects."""
        metric, options = self.key.metric, self._options
        if metric in (None, _A_LOSS):
            return target.for_users(truth), predicted
        if metric in ("iou", "mean_iou"):
            sides = zip((truth, predicted), ("sparse_y_true", "sparse_y_pred"), strict=True)
            truth, predicted = (_as_classes(target, rows, options[name]) for rows, name in sides)
            return truth, predicted
        if target.kind != "classes":
            return truth, predicted
        if str(metric).startswith("sparse_"):
            return truth.argmax(-1), predicted
        is_yes_or_no = _YES_OR_NO.fullmatch(str(metric))
        if is_yes_or_no and target.link and not self.takes_probabilities:
            # Alone, one class's score says nothing. The metric expects its log-odds.
            predicted = special.logit(target.probabilities(predicted))
        chooses = any(options.get(name) is not None for name in ("class_id", "top_k"))
        if is_yes_or_no and len(target.classes) == 2 and not chooses:
            return truth[..., 1:], predicted[..., 1:]  # flattened, both columns would count
        return truth, predicted


def resolve_metric(choice: Any, blame: Blame) -> Metric:
    """Return the metric that a config names."""
    given, options = name_and_options(choice, "metric")
    label = options.pop("record_as", None)
    metric = replace(_resolve(given, options), blame=blame)
    return replace(metric, key=replace(metric.key, name=str(label))) if label else metric


def _resolve(given: Any, options: dict[str, Any]) -> Metric:
    name = given if isinstance(given, str) else None
    if inspect.isfunction(given) and given in _KERAS_NAMES:
        name = given.__name__
    if name is not None:
        known = _OF_VALUES | _OF_CLASSES
        if canonical(name) in known and not options:
            return Metric(HistoryKey(name, canonical(name)))
        given = choose(dict.fromkeys([*known, "acc"]) | _KERAS, name, "metric", canonical(name))
        if given is None:
            raise ConfigError(f"The metric {name!r} takes no options. Received: {options}.")
    try:
        measure: Any = given(**options) if inspect.isclass(given) else given
    except (TypeError, ValueError) as error:
        raise ConfigError(f"Cannot make the metric {name_of(given)}. {describe(error)}") from error
    if not callable(measure):
        raise ConfigError(f"A metric is a name, a Keras metric or a function. Received: {given!r}.")
    behind = canonical(name) if name else _KERAS_NAMES.get(type(measure))
    if isinstance(measure, keras.Loss):
        behind = _A_LOSS
    name = name or getattr(measure, "name", None) or name_of(measure).strip("<>")
    if not isinstance(measure, keras.Metric | keras.Loss):
        keywords = checked_keywords(measure, {} if inspect.isclass(given) else options, 2)
        measure = functools.partial(measure, **keywords)
    if behind == "r2" and (measure.class_aggregation, measure.num_regressors) == _PLAIN_R2:
        measure = None  # Keras's float32 sums lose R² for large targets
    if behind == "accuracy":
        measure = None  # Keras's compares probabilities with labels, and always gives 0
    return Metric(HistoryKey(name, behind), measure)
