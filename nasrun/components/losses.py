"""From a loss's name, class or function to a Keras loss, and what it expects of the network."""

import inspect
from dataclasses import dataclass
from typing import Any, Literal

import keras
import tensorflow as tf

from nasrun._util.history_keys import canonical
from nasrun._util.options import choose, name_and_options
from nasrun._util.signatures import keyword_parameters, name_of
from nasrun.components.accumulators import DICE_SMOOTHING, soft_dice
from nasrun.components.binding import Bound, HyperparameterBinder, Place
from nasrun.data.targets import Labels
from nasrun.errors import ConfigError
from nasrun.failures import Blame


class SoftDice(keras.losses.Loss):
    """One minus the soft Dice of each example. Keras's `Dice` is that of the whole batch."""

    def __init__(self, smoothing: float = DICE_SMOOTHING) -> None:
        super().__init__(name="soft_dice")
        self._smoothing = smoothing

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return 1 - soft_dice(y_true, y_pred, keras.ops, self._smoothing)


_CLASSES: dict[str, Any] = {
    canonical(name).lower(): cls
    for name, cls in [*vars(keras.losses).items(), ("SoftDice", SoftDice)]
    if inspect.isclass(cls) and cls is not keras.losses.Loss
}
_NAMES = {cls: name for name, cls in _CLASSES.items()}
_SPARSE = tuple(cls for name, cls in _CLASSES.items() if name.startswith("sparse_"))
_DIFFERENCES = {"mse", "mae", "huber", "log_cosh_error"}
_ANY_SHAPE = {"circle", "ctc"}
_OVERLAPS = {"dice", "soft_dice", "tversky"}
_ACROSS_ROWS = {"dice", "tversky", *_ANY_SHAPE}


@dataclass(frozen=True)
class Loss:
    """A Keras loss, and what it is. `kind` is its Keras name, or empty for a user's own."""

    function: keras.losses.Loss
    blame: Blame
    kind: str = ""
    declared_sparse: bool = False

    @property
    def labels(self) -> Labels | None:
        """The kind of labels that it needs."""
        if isinstance(self.function, _SPARSE):  # a user's subclass
            return "sparse"
        if self.kind.startswith("categorical") or self.kind == "kl_divergence":
            return "sparse" if self.declared_sparse else "categorical"
        binary = self.kind.startswith("binary") or self.kind in (
            "hinge",
            "squared_hinge",
            "soft_dice",
        )
        return "binary" if binary else None

    @property
    def from_logits(self) -> bool:
        return bool(self.kind and self.function.get_config().get("from_logits"))

    @property
    def needs_probabilities(self) -> bool:
        probabilistic = "entropy" in self.kind or self.kind in _OVERLAPS | {"kl_divergence"}
        return probabilistic and not self.from_logits

    @property
    def link(self) -> Literal["sigmoid", "softmax"] | None:
        """What turns predictions into probabilities, where it trains logits or margins."""
        if not self.from_logits and "hinge" not in self.kind:
            return None
        return "sigmoid" if self.labels == "binary" else "softmax"

    @property
    def measures_difference(self) -> bool:
        """Whether it means the same after the target is shifted and scaled."""
        return self.kind in _DIFFERENCES

    @property
    def allows_any_shape(self) -> bool:
        """Whether a prediction may have another shape than the target."""
        return not self.kind or self.kind in _ANY_SHAPE

    @property
    def is_mean_of_rows(self) -> bool:
        """Whether it is known to be a plain mean, so that a row of weight 0 changes nothing."""
        averages = self.function.reduction in ("sum_over_batch_size", "mean")
        return bool(self.kind) and self.kind not in _ACROSS_ROWS and averages

    def __call__(self, target: Any, predicted: Any, weights: Any) -> Any:
        """Return the loss of a batch. `weights` has one value a row or a position, or is None."""
        if self.kind == "categorical_generalized_cross_entropy":
            target = tf.argmax(target, axis=-1)
        with self.blame(
            f"The loss {self.function.name!r} fails on targets of shape {target.shape} and "
            f"predictions of shape {predicted.shape}."
        ):
            if weights is not None:
                missing = self._rank(target, predicted) - weights.shape.rank
                if missing < 0:
                    raise ValueError("It gives one number a row, so positions cannot be weighted.")
                weights = weights[(..., *[None] * missing)] if missing else weights
            return self.function(target, predicted, weights)

    @property
    def is_plain_cross_entropy(self) -> bool:
        if self.kind != "categorical_crossentropy" or not self.is_mean_of_rows:
            return False
        options = self.function.get_config()
        return not (options["from_logits"] or options["label_smoothing"]) and options["axis"] == -1

    def _rank(self, target: Any, predicted: Any) -> int:
        if self.is_mean_of_rows and self.kind != "soft_dice":
            return int(predicted.shape.rank) - 1
        rank = len(self.function.call(target, predicted).shape)
        if not rank:
            raise ValueError("It gives one number for the batch, so rows cannot be weighted.")
        return rank


@dataclass(frozen=True)
class LossFactory:
    """Makes a fresh `Loss`."""

    make: Bound
    name: str
    kind: str = ""
    declared_sparse: bool = False

    def __call__(self) -> Loss:
        with self.make.blame(f"Cannot make the loss {self.name}."):
            function = self.make.call()
            if not isinstance(function, keras.Loss):
                function = _FunctionLoss(function)
        if function.reduction in (None, "none"):
            raise ConfigError(f"The loss {function.name!r} has no reduction. Use the default.")
        return Loss(function, self.make.blame, self.kind, self.declared_sparse)


def resolve_loss(
    choice: Any, place: Place, label_smoothing: float | None, binder: HyperparameterBinder
) -> LossFactory:
    """Return the factory of the loss that a config names."""
    given, options = name_and_options(choice, "loss")
    if inspect.isfunction(given) and getattr(keras.losses, name_of(given), None) is given:
        given = name_of(given)
    if isinstance(given, str):
        name = "categorical_crossentropy" if given in ("crossentropy", "ce") else canonical(given)
        given = choose(_CLASSES, given, "loss", name.lower())
    elif type(given) in _NAMES:
        config = given.get_config()
        config.pop("fn", None)
        given, options = type(given), config | options
    if not (inspect.isclass(given) and given in _NAMES):
        return LossFactory(_own_loss(given, options, place, binder), name_of(given))
    # Labels are made one-hot, so that integer and one-hot labels give the very same result.
    is_sparse, kind = _NAMES[given].startswith("sparse_"), _NAMES[given].removeprefix("sparse_")
    if is_sparse and options.pop("ignore_class", None) is not None:
        raise ConfigError("ignore_class is not supported. Give that class a class weight of 0.")
    if label_smoothing is not None and "entropy" in kind:
        if "label_smoothing" in keyword_parameters(_CLASSES[kind]):
            options["label_smoothing"] = label_smoothing
        elif label_smoothing:
            raise ConfigError(f"The loss {kind!r} cannot smooth labels.")
    return LossFactory(binder.bind(_CLASSES[kind], options, place), name_of(given), kind, is_sparse)


def options_of_every_loss() -> set[str]:
    return {name for cls in _NAMES for name in keyword_parameters(cls)}


def _own_loss(
    given: Any, options: dict[str, Any], place: Place, binder: HyperparameterBinder
) -> Bound:
    if inspect.isclass(given):
        return binder.bind(given, options, place)
    if isinstance(given, keras.Loss):
        if options:
            raise ConfigError(
                f"The loss {given.name!r} is already made, so it cannot take {options}. "
                "Give its class."
            )
        return Bound(lambda: given, binder.blame(place))
    if not callable(given):
        raise ConfigError(
            f"A loss is a name or a function of (y_true, y_pred). Received: {given!r}."
        )
    function, blame = binder.bind(given, options, place, positional=2)
    return Bound(lambda: function, blame)


class _FunctionLoss(keras.losses.Loss):
    def __init__(self, function: Any) -> None:
        super().__init__(name=name_of(function).strip("<>_") or "loss")
        self._function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self._function(y_true, y_pred)
