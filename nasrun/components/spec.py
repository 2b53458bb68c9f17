"""A config's names turned into factories, and checked before any data is loaded."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

from keras.callbacks import Callback, SwapEMAWeights

from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import HistoryKeys, loss_names, output_name
from nasrun.callbacks import LearningRateWarmupCallback
from nasrun.components.binding import Bound, HyperparameterBinder, Place
from nasrun.components.callback_factories import CallbackFactory, resolve_callbacks, resolve_monitor
from nasrun.components.loss_terms import LossTerm
from nasrun.components.losses import Loss, LossFactory, options_of_every_loss, resolve_loss
from nasrun.components.metrics import Metric, resolve_metric
from nasrun.components.optimizers import (
    OptimizerFactory,
    options_of_every_optimizer,
    resolve_optimizer,
)
from nasrun.components.outputs import EVERY_OUTPUT, by_output, is_keyed_by_output
from nasrun.components.space_factory import SpaceFactory, resolve_space
from nasrun.components.unused_settings import check_all_are_used
from nasrun.config import Config, Hyperparameters
from nasrun.data.dataset import VALID, Dataset
from nasrun.data.loading import Loader
from nasrun.distribution.devices import grow_gpu_memory
from nasrun.errors import CandidateError, ConfigError
from nasrun.failures import SHARED
from nasrun.objective import Objective, Penalties, parse_objective, refuse_loss_as
from nasrun.rates import RatePlan


@dataclass(frozen=True)
class TrialSpec:
    """All of a trial that does not depend on the data or the seed. It can be used many times.

    Attributes:
        losses: By the name of their output, as are the `metrics`.
        difficulty: The function of `resample_by`.
        warmup: The plan of a warmup callback. The loop follows it, with no hook at every step.
    """

    config: Config
    loader: Loader
    augment: Bound | None
    make_space: SpaceFactory
    losses: dict[str | None, LossFactory]
    terms: list[LossTerm]
    metrics: dict[str | None, list[Metric]]
    difficulty: Bound | None
    make_optimizer: OptimizerFactory
    callbacks: list[CallbackFactory]
    warmup: RatePlan | None = None
    penalties: Penalties = Penalties()  # noqa: RUF009  (it is frozen)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.config.hyperparameters

    def make_losses(self, outputs: int) -> list[Loss]:
        factories = by_output(self.losses, outputs, "loss")
        if None in factories:
            raise ConfigError(f"There is no loss for {output_name(factories.index(None))}.")
        return [make() for make in factories]

    def metrics_by_output(self, outputs: int) -> list[list[Metric]]:
        listed = by_output(self.metrics, outputs, "metrics")
        return [[metric.copy() for metric in each or []] for each in listed]

    def history_keys(self, outputs: int | None, validates: bool = True) -> HistoryKeys:
        """Return the names that the history will have. `outputs` is None until the data tells."""
        listed = by_output(self.metrics, outputs, "metrics") if outputs else self.metrics.values()
        metrics = [[metric.key for metric in each or []] for each in listed]
        losses = loss_names(
            outputs or 1, [*self.config.loss_terms], self.hyperparameters.flood_level
        )
        return HistoryKeys(metrics, outputs is None, losses, validates)

    def objective_for(self, data: Dataset) -> Objective:
        validates = VALID in data.splits
        keys = self.history_keys(len(data.first_rows.targets), validates)
        objective = parse_objective(self.config.objective, keys)
        if objective.needs_predictions and not validates:
            raise ConfigError("An objective with_pred needs a validation set.")
        return objective


def resolve(config: Config) -> TrialSpec:
    """Return the spec of a config, or refuse a mistake in it."""
    grow_gpu_memory()  # before anything makes a variable
    with IsolatedRandomState(0):  # Keras numbers the names of metrics
        binder = HyperparameterBinder(config)
        spec, taken_by_loss = _bind(config, binder)
        callbacks = _try_callbacks(spec.callbacks)
    spec = _split_off_warmup(spec, callbacks)
    optional = set()
    if config.is_chosen("hyperparameters", "optimizer"):
        optional |= options_of_every_optimizer()
    if config.is_searched("loss"):
        optional |= options_of_every_loss()
    binder.check_all_taken(Hyperparameters.keys(), optional)
    check_all_are_used(config, spec.make_optimizer, spec.losses.values(), spec.warmup)
    keys = spec.history_keys(None)
    objective = parse_objective(config.objective, keys)
    _check_objective(spec, objective, taken_by_loss, callbacks)
    for callback in callbacks:
        resolve_monitor(callback, keys, objective)
    return replace(spec, penalties=Penalties.choose(objective, config.penalty))


def _bind(config: Config, binder: HyperparameterBinder) -> tuple[TrialSpec, list[str]]:
    """Return the spec, and the user's own hyperparameters that change what the loss means."""
    settings = config.hyperparameters

    def bound(key: str, positional: int = 0) -> Any:
        call = getattr(config, key)
        return call and binder.bind(call.func, call.kwargs, (key,), positional)

    preprocess = bound("preprocessing")  # it decides the units of the target
    losses = {
        output: resolve_loss(choice, place, settings.label_smoothing, binder)
        for output, choice, place in _losses_in(config.loss)
    }
    terms = [LossTerm(name, call, binder) for name, call in config.loss_terms.items()]
    taken_by_loss, load = list(binder.taken), bound("load_data")
    metrics = (
        config.metrics if is_keyed_by_output(config.metrics) else {EVERY_OUTPUT: config.metrics}
    )
    spec = TrialSpec(
        config=config,
        loader=Loader(
            load.call,
            preprocess and preprocess.call,
            batched=None if settings.batch is None else not settings.batch,
            caches=settings.cache_data,
            is_searched=any(each.blame != SHARED for each in (load, preprocess) if each),
        ),
        augment=bound("augment", positional=2),
        make_space=resolve_space(config.search_space, binder),
        losses=losses,
        terms=terms,
        metrics={
            output: [resolve_metric(each, binder.blame(("metrics",))) for each in _listed(choices)]
            for output, choices in metrics.items()
        },
        difficulty=settings.resample_by
        and binder.bind(settings.resample_by, {}, ("hyperparameters", "resample_by"), 2),
        callbacks=resolve_callbacks(settings, binder),
        make_optimizer=resolve_optimizer(settings, binder),  # last: it takes what is left
    )
    return spec, taken_by_loss


def _losses_in(setting: Any) -> list[tuple[str | None, Any, Place]]:
    """Return each loss with its output and its place."""
    if isinstance(setting, list | tuple):
        return [(output_name(index), each, ("loss", index)) for index, each in enumerate(setting)]
    if is_keyed_by_output(setting):
        return [(output, each, ("loss", output)) for output, each in setting.items()]
    return [(EVERY_OUTPUT, setting, ("loss",))]


def _listed(choices: Any) -> list[Any]:
    return list(choices) if isinstance(choices, list | tuple) else [choices] if choices else []


def _try_callbacks(factories: list[CallbackFactory]) -> list[Callback | None]:
    """Make each one once. One that this candidate alone cannot make will fail its training."""
    callbacks: list[Callback | None] = [None] * len(factories)
    for index, make in enumerate(factories):
        with contextlib.suppress(CandidateError):
            callbacks[index] = make()
    return callbacks


def _split_off_warmup(spec: TrialSpec, callbacks: list[Any]) -> TrialSpec:
    warmups = [each for each in callbacks if isinstance(each, LearningRateWarmupCallback)]
    if len(warmups) + spec.hyperparameters.warms_up > 1:
        raise ConfigError("There are two warmups. Use warmup_lr or one LearningRateWarmupCallback.")
    pairs = zip(spec.callbacks, callbacks, strict=True)
    others = [make for make, callback in pairs if callback not in warmups]
    return replace(spec, callbacks=others, warmup=warmups[0].plan if warmups else None)


def _check_objective(
    spec: TrialSpec, objective: Objective, taken_by_loss: list[str], callbacks: list[Any]
) -> None:
    config, optimizer = spec.config, spec.make_optimizer.options
    places: list[Place] = [("loss",), ("loss_weights",), ("loss_terms",), ("preprocessing",)]
    places += [("hyperparameters", name) for name in ["label_smoothing", *taken_by_loss]]
    if any(config.is_searched(*place) for place in places):
        refuse_loss_as(objective, "the loss itself is searched, or the preprocessing of its target")
    is_of_training = objective.key and not objective.key.name.startswith("val_")
    for name in ("flood_level", "resample_factor"):
        if is_of_training and config.is_searched("hyperparameters", name):
            refuse_loss_as(objective, f"{name} is searched, which changes the training loss")
    swaps = any(isinstance(each, SwapEMAWeights) for each in callbacks)
    is_averaged_last = optimizer.get("use_ema") and not optimizer.get("ema_overwrite_frequency")
    if objective.picks_extreme and is_averaged_last and not swaps:
        raise ConfigError(
            "The objective picks an epoch, but use_ema averages the weights only after the "
            "last. Add the callback SwapEMAWeights, so that each epoch's average is validated."
        )
