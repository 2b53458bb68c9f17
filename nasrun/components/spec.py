"""A config's names turned into objects, and checked before any data is loaded."""

import functools
from collections.abc import Callable
from typing import Any

from keras.callbacks import SwapEMAWeights

from nasrun._util.history_keys import HistoryKeys, loss_names
from nasrun._util.options import by_output, is_keyed_by_output, keyed_by_output
from nasrun._util.signatures import HyperparameterBinder, keyword_parameters
from nasrun.components.callback_factories import make_callbacks, resolve_monitor, split_off_warmup
from nasrun.components.loss_terms import Term
from nasrun.components.losses import Loss, resolve_loss
from nasrun.components.metrics import Metric, resolve_metric
from nasrun.components.optimizers import make_optimizer
from nasrun.components.space_factory import space_maker
from nasrun.components.unused_settings import check_all_are_used
from nasrun.config import Call, Config, Hyperparameters
from nasrun.data.loading import Loader
from nasrun.errors import ConfigError
from nasrun.objective import Objective, Penalties, parse_objective, refuse_loss_as

_EVERY_OUTPUT = None


class Recipe:
    """Everything that one trial needs and that does not depend on the data. Used once."""

    def __init__(self, config: Config) -> None:
        self.config = config
        settings = config.hyperparameters
        keywords = HyperparameterBinder(settings.own)
        preprocess = _bound(config.preprocessing, keywords) if config.preprocessing else None
        self._losses = {
            key: resolve_loss(spec, settings.label_smoothing, keywords)
            for key, spec in _keyed(keyed_by_output(config.loss)).items()
        }
        self.terms = [Term(name, call, keywords) for name, call in config.loss_terms.items()]
        # The preprocessing is among them because it decides the units of the target.
        places: list[tuple[str, ...]] = [("loss",), ("loss_weights",), ("loss_terms",)]
        places += [("preprocessing",)]
        places += [("hyperparameters", name) for name in ["label_smoothing", *keywords.taken]]
        self._loss_is_searched = any(config.is_searched(*place) for place in places)
        batched = None if settings.batch is None else not settings.batch
        self.loader = Loader(
            _bound(config.load_data, keywords), preprocess, batched, settings.cache_data
        )
        self.augment = _bound(config.augment, keywords, positional=2) if config.augment else None
        self.make_space = space_maker(
            config.search_space.func, config.search_space.kwargs, keywords
        )
        self._metrics = {
            key: [resolve_metric(spec) for spec in _listed(specs)]
            for key, specs in _keyed(config.metrics).items()
        }
        self.difficulty = settings.resample_by and _bound(
            Call(func=settings.resample_by), keywords, 2
        )
        self.callbacks, self.warmup = split_off_warmup(make_callbacks(settings, keywords), settings)
        self.optimizer = make_optimizer(settings, keywords)
        keywords.check_all_taken(
            [*Hyperparameters.keys(), *keyword_parameters(type(self.optimizer))]
        )
        check_all_are_used(config, self.optimizer, self._losses.values(), self.warmup)
        objective, _ = self._read_history(self.keys(None))
        self.penalties = Penalties.choose(objective, config.penalty)

    def losses(self, outputs: int) -> list[Loss]:
        """Return the loss of each output."""
        losses = _spread(self._losses, outputs, "loss")
        if None in losses:
            raise ConfigError(f"There is no loss for output_{losses.index(None)}.")
        return losses

    def metrics(self, outputs: int) -> list[list[Metric]]:
        """Return the metrics of each output."""
        first, *others = (each or [] for each in _spread(self._metrics, outputs, "metrics"))
        return [first, *([metric.copy() for metric in each] for each in others)]

    def keys(self, outputs: int | None, validates: bool = True) -> HistoryKeys:
        """Return the names that the history will have. `outputs` is None until the data tells."""
        metrics = self._metrics.values() if outputs is None else self.metrics(outputs)
        config, recorded = self.config, [[each.key for each in own] for own in metrics]
        losses = loss_names(outputs or 1, [*config.loss_terms], config.hyperparameters.flood_level)
        return HistoryKeys(recorded, outputs is None, losses, validates)

    def objective(self, outputs: int, validates: bool) -> Objective:
        """Return the objective, and point the callbacks at the names that they monitor."""
        objective, monitors = self._read_history(self.keys(outputs, validates))
        if objective.needs_predictions and not validates:
            raise ConfigError("An objective with_pred needs a validation set.")
        for callback, monitor in zip(self.callbacks, monitors, strict=True):
            for name, value in monitor.items():
                setattr(callback, name, value)
        return objective

    def _read_history(self, keys: HistoryKeys) -> tuple[Objective, list[dict[str, str]]]:
        objective = parse_objective(self.config.objective, keys)
        if self._loss_is_searched:
            refuse_loss_as(
                objective, "the loss itself is searched, or the preprocessing of its target"
            )
        for name in ("flood_level", "resample_factor"):
            is_training = objective.key and not objective.key.name.startswith("val_")
            if is_training and self.config.is_searched("hyperparameters", name):
                refuse_loss_as(objective, f"{name} is searched, which changes the training loss")
        swaps = any(isinstance(each, SwapEMAWeights) for each in self.callbacks)
        is_averaged_last = self.optimizer.use_ema and not self.optimizer.ema_overwrite_frequency
        if objective.picks_extreme and is_averaged_last and not swaps:
            raise ConfigError(
                "The objective picks an epoch, but use_ema averages the weights only after the "
                "last. Add the callback SwapEMAWeights, so that each epoch's average is validated."
            )
        return objective, [resolve_monitor(each, keys, objective) for each in self.callbacks]


def _bound(call: Call, keywords: HyperparameterBinder, positional: int = 0) -> Callable[..., Any]:
    return functools.partial(call.func, **keywords.bind(call.func, call.kwargs, positional))


def _keyed(setting: Any) -> dict[Any, Any]:
    return dict(setting) if is_keyed_by_output(setting) else {_EVERY_OUTPUT: setting}


def _listed(specs: Any) -> list[Any]:
    return list(specs) if isinstance(specs, list | tuple) else [specs] if specs else []


def _spread(keyed: dict[Any, Any], outputs: int, what: str) -> list[Any]:
    if _EVERY_OUTPUT in keyed:
        return [keyed[_EVERY_OUTPUT]] * outputs
    return by_output(keyed, outputs, what)
