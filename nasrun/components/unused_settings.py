"""Finds settings that could have no effect."""

from collections.abc import Iterable

from nasrun._util.signatures import keyword_parameters
from nasrun.components.losses import LossFactory
from nasrun.components.optimizers import SHARED_OPTIONS, OptimizerFactory
from nasrun.config import Config
from nasrun.errors import ConfigError
from nasrun.rates import RatePlan


def check_all_are_used(
    config: Config,
    optimizer: OptimizerFactory,
    losses: Iterable[LossFactory],
    warmup: RatePlan | None,
) -> None:
    """Refuse to set or search what the other, fixed settings switch off."""
    settings = config.hyperparameters

    def searched(*names: str) -> bool:
        return any(config.is_searched("hyperparameters", name) for name in names)

    options = keyword_parameters(optimizer.cls)
    smooths = any("entropy" in loss.kind for loss in losses)
    scales_loss = settings.precision == "float16" and not optimizer.options.get("loss_scale_factor")
    has_ratio = settings.base_batch_size or settings.lsr_learning_rate
    has_ratio = has_ratio or searched("base_batch_size", "lsr_learning_rate")
    rises = has_ratio or settings.warmup_from_zero or searched("warmup_from_zero")
    if settings.warmup_steps and not rises:
        raise ConfigError("warmup_steps is set, but nothing scales the rate. Add warmup_from_zero.")
    if settings.resample_by and settings.resample_factor == 1 and not searched("resample_factor"):
        raise ConfigError("resample_by is set, but resample_factor is 1, so nothing is resampled.")
    reasons = {
        **{
            name: f"{optimizer.cls.__name__} has no such option"
            for name in SHARED_OPTIONS
            if name not in options and not searched("optimizer")
        },
        "label_smoothing": not (smooths or config.is_searched("loss"))
        and "the loss is no cross-entropy",
        "learning_rate": warmup is not None
        and not searched("callbacks")
        and "LearningRateWarmupCallback sets the rate; pass it as initial_lr",
        **dict.fromkeys(
            ("warmup_epochs", "warmup_steps"),
            "warmup_lr is off"
            if not (settings.warms_up or searched("warmup_lr", "warmup_from_zero"))
            else not rises and "nothing scales the rate",
        ),
        "loss_scale": not (scales_loss or searched("precision"))
        and "the precision is not float16, or the optimizer has a loss_scale_factor",
        "lr_scaling": not has_ratio and "nothing scales the rate",
        "base_batch_size": settings.lr_scaling == "none"
        and not searched("lr_scaling")
        and "lr_scaling is none",
    }
    for name, reason in reasons.items():
        if reason and searched(name):
            raise ConfigError(f"Nothing uses the searched hyperparameter {name!r}: {reason}.")
