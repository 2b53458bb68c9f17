"""The names in a history: their spellings, and which way each one improves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from nasrun.errors import ConfigError, suggest

Mode = Literal["min", "max"]

_SPELLINGS = {
    "accuracy": ["acc"],
    "r2": ["r2_score"],
    "mse": ["MSE", "mean_squared_error"],
    "mae": ["MAE", "mean_absolute_error"],
    "rmse": ["RMSE", "root_mean_squared_error"],
    "mean_absolute_percentage_error": ["mape", "MAPE"],
    "mean_squared_logarithmic_error": ["msle", "MSLE"],
    "binary_crossentropy": ["bce", "BCE"],
    "kl_divergence": ["kld", "KLD"],
    "log_cosh_error": ["log_cosh", "logcosh"],
    "huber": ["huber_loss"],
    "auc": ["AUC"],
    "learning_rate": ["lr"],
}
_CANONICAL = {spelling: name for name, others in _SPELLINGS.items() for spelling in others}
_ACCURACIES = {"accuracy", "binary_accuracy", "categorical_accuracy", "sparse_categorical_accuracy"}

_UNIT_SCORE = re.compile(r".*(accuracy|iou)|auc|dice|auroc|aucpr|f\w+_score|(prec|rec|sens|spec).*")
_OTHER_SCORE = re.compile(r"r2|cosine_similarity|.*_correlation|true_.*")
_COST = re.compile(
    r".*(error|entropy|hinge|perplexity)|r?mse|mae|huber|poisson|kl_divergence|false_.*"
    r"|(other_)?loss|time|training_time|n_parameters"
)
# A function of the user's is known only by its name, and `neg_mean_squared_error` is a score.
_OWN_COST = re.compile(r"r?mse|mae|(root_)?(mean|median|max)_(\w+_)?error|(log|brier_score)_loss")
_OUTPUT_PREFIX = re.compile(r"^(val_)?output_\d+_")
_PREFIX = re.compile(r"^(val_)?(output_\d+_)?")

TOTALS = ("n_parameters", "training_time")
"""The names that hold one number for the trial, not one an epoch."""
_UNMEASURED = ("learning_rate", "time", *TOTALS)


def canonical(spelling: str) -> str:
    """Return the one name of a metric that has several: `mse` for `MeanSquaredError`."""
    if re.fullmatch(r"[A-Z]\w*[a-z]\w*", spelling):
        words = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", spelling)
        spelling = words.lower().replace("io_u", "iou")
    return _CANONICAL.get(spelling, spelling)


def input_name(index: int) -> str:
    """Return the name by which layers, augmenters and stored files refer to an input."""
    return f"input_{index}"


def output_name(index: int) -> str:
    """Return the name by which settings and layers refer to an output."""
    return f"output_{index}"


def output_prefix(index: int, outputs: int) -> str:
    """Return what stands before the names that one output records."""
    return f"{output_name(index)}_" if outputs > 1 else ""


def loss_names(outputs: int, terms: Sequence[str], flood_level: float | None) -> list[str]:
    """Return the name of each output's loss and each term's. One that is the total has none."""
    if outputs == 1 and not terms and flood_level is None:
        return [""]
    return [f"{name}_loss" for name in (*map(output_name, range(outputs)), *terms)]


@dataclass(frozen=True)
class HistoryKey:
    """One name in the history, and the metric behind it. A user's own metric has none."""

    name: str
    metric: str | None

    @property
    def is_unit_score(self) -> bool:
        """Whether the values are scores in [0, 1]."""
        return bool(_UNIT_SCORE.fullmatch(self.metric or ""))

    @property
    def mode(self) -> Mode | None:
        """Which way is better, if that is known."""
        if self.is_unit_score or _OTHER_SCORE.fullmatch(self.metric or ""):
            return "max"
        if self.metric is None:
            return "min" if _OWN_COST.fullmatch(canonical(_PREFIX.sub("", self.name))) else None
        return "min" if _COST.fullmatch(self.metric) else None


class HistoryKeys:
    """Everything that a problem records, given the metrics of each output.

    With `any_output`, the prefix of an output is ignored. That checks a spelling before the
    data has said how many outputs there are.
    """

    def __init__(
        self,
        metrics: Sequence[Sequence[HistoryKey]],
        any_output: bool = False,
        losses: Sequence[str] = (),
        validates: bool = True,
    ) -> None:
        measured = [HistoryKey(name, "loss") for name in ("loss", *losses) if name]
        for index, own in enumerate(metrics):
            names = [*(key.name for key in own), "loss", *filter(None, losses), *_UNMEASURED]
            if twice := [name for name in names if names.count(name) > 1]:
                raise ConfigError(
                    f"Two things would be recorded as {twice[0]!r}. Give each metric its own name."
                )
            prefix = "" if any_output else output_prefix(index, len(metrics))
            measured += [HistoryKey(prefix + key.name, key.metric) for key in own]
        self._keys = [
            *measured,
            *(HistoryKey(f"val_{key.name}", key.metric) for key in measured if validates),
            *(HistoryKey(name, name) for name in _UNMEASURED),
        ]
        self._any_output, self._validates = any_output, validates

    def find(self, name: str, asker: str) -> HistoryKey:
        """Return the key that any spelling of `name` means. `asker` starts the error."""
        wanted = _OUTPUT_PREFIX.sub(r"\1", name) if self._any_output else name
        matches = _matches(wanted, self._keys)
        if len(matches) == 1 or (matches and self._any_output):
            return matches[0]
        known = [key.name for key in matches or self._keys]
        reason = "could mean several metrics" if matches else "this problem does not record"
        if name.startswith("val_") and not self._validates:
            reason = "needs a validation set, and the loader returned none"
        raise ConfigError(f"{asker} {name!r}, which {reason}. {suggest(name, known, 'Recorded')}")


def find_recorded(name: str, recorded: Sequence[str]) -> str | None:
    """Return which of a stored history's names any spelling of `name` means, if one does."""
    keys = [HistoryKey(each, canonical(_PREFIX.sub("", each))) for each in recorded]
    return next((key.name for key in _matches(name, keys)), None)


def _matches(name: str, keys: Sequence[HistoryKey]) -> list[HistoryKey]:
    metric = canonical(_PREFIX.sub("", name))
    siblings = [key for key in keys if _prefix(key.name) == _prefix(name)]
    return (
        [key for key in keys if key.name == name]
        or [key for key in siblings if key.metric == metric]
        or [key for key in siblings if {key.metric, metric} <= _ACCURACIES]
    )


def _prefix(name: str) -> str:
    return name.removesuffix(_PREFIX.sub("", name))
