"""One evaluation's settings: typed, frozen, and checked before any work."""

import contextlib
import math
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self, get_args

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from nasrun._util.description import as_data
from nasrun._util.options import import_if_dotted
from nasrun._util.trees import leaves, look_up, plain
from nasrun.errors import ConfigError, suggest

PATIENCE = "patience_"
MAX_REPLICAS = 1024
_NAMING_KEYS = ("name", "func", "class")
_CHANGE_NO_SCORE = ("job_id", "log_dir", "resume", "limits", "verbose", "searched", "strategy")


class DriverJob(Protocol):
    """What some drivers pass in place of a config."""

    @property
    def parameters(self) -> Mapping[str, Any]: ...


ConfigLike = Mapping[str, Any] | DriverJob


def as_mapping(config: ConfigLike) -> dict[str, Any]:
    """Return a copy of a config, with Python's scalars, and without the keys that are None."""
    given = getattr(config, "parameters", config)
    if not isinstance(given, Mapping):
        raise ConfigError(
            "A config is a mapping, such as problem.gen_config(...) returns. "
            f"Received: {type(given).__name__}."
        )
    return {key: value for key, value in plain(dict(given)).items() if value is not None}


ImportedFunction = Annotated[Callable[..., Any], BeforeValidator(import_if_dotted)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
PenaltyValue = Annotated[float, Field(lt=math.inf)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def keys(cls) -> list[str]:
        """Return the keys as a user writes them."""
        return [field.alias or name for name, field in cls.model_fields.items()]


class Call(_Settings):
    """A function, and the keywords to call it with."""

    func: ImportedFunction
    kwargs: dict[str, Any] = {}


class SpaceCall(_Settings):
    """A search space's class, or a function that returns a space, and its keywords."""

    func: ImportedFunction = Field(alias="class")
    kwargs: dict[str, Any] = {}


class TermCall(Call):
    """A term of the loss, its weight, and the names of the layers whose outputs it sees."""

    weight: Weight = 1.0
    features: list[str] = []


class Penalty(_Settings):
    """Changes to the default penalties."""

    unbuildable: PenaltyValue | None = None
    """The score of a network that cannot be built."""
    failed: PenaltyValue | None = None
    """The score of any other failure."""
    floor: PenaltyValue | None = None
    """The lowest score of a trained network."""


class Limits(_Settings):
    """What one trial may use."""

    seconds: Positive | None = None
    """The most time, from when the data is loaded."""
    memory: Positive | None = None
    """The most bytes."""
    parameters: Count | None = None
    """The most weights."""


class Hyperparameters(_Settings):
    """The built-in hyperparameters. Any other key is a user's own."""

    model_config = ConfigDict(extra="allow")

    batch_size: Count = 32
    """The global batch, before scaling."""
    learning_rate: Positive = 1e-3
    """The rate, before scaling."""
    num_epochs: Count = 1
    """The most epochs."""
    optimizer: Any = "adam"
    """Any Keras optimizer's name or class, or `{name, **options}`."""
    epsilon: Positive | None = None
    """For an optimizer that has this option."""
    momentum: Fraction | None = None
    """For an optimizer that has this option."""
    nesterov: bool | None = None
    """For an optimizer that has this option."""
    label_smoothing: Fraction | None = None
    """For every cross-entropy."""
    shuffle_data: bool = True
    """Take the training rows in a new order each epoch."""
    cache_data: bool = False
    """Read a [stream](data.md#data-larger-than-memory) once, and keep it in memory."""
    batch: bool | None = None
    """False if a stream yields whole batches, and true if single examples."""
    verbose: Annotated[int, Field(ge=0)] = 0
    """1 shows a line for each epoch, and a bar with the time left."""
    callbacks: Any = None
    """[Callbacks](training.md#callbacks). `patience_<Callback>` overrides one's patience."""
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] | None = None
    """[How many](training.md#replicas). By default one for each GPU, or else 1."""
    lsr_batch_size: bool = False
    """Multiply the batch by the replicas."""
    lsr_learning_rate: bool = False
    """Multiply the peak rate by the replicas."""
    warmup_lr: bool = False
    """[Rise](rates.md#the-warmup) from `learning_rate` to the peak."""
    warmup_epochs: Annotated[int, Field(ge=0)] = 5
    """The length of the warmup."""
    warmup_steps: Annotated[int, Field(ge=0)] | None = None
    """Or: its length in steps."""
    warmup_from_zero: bool = False
    """Rise from zero instead."""
    base_batch_size: Count | None = None
    """Multiply the peak rate by the global batch over this."""
    lr_scaling: Literal["linear", "sqrt", "none"] = "linear"
    """`sqrt` takes the root of the rate's multiplier, and `none` ignores it."""
    max_learning_rate: Positive | None = None
    """The cap on the rate."""
    lr_schedule: Any = "constant"
    """A [schedule](rates.md#schedules)'s name, or `{name, **options}`."""
    num_steps: Count | None = None
    """A [budget in steps](rates.md#epochs-and-steps)."""
    steps_per_epoch: Count | None = None
    """Validate every so many steps. By default, after each pass."""
    min_steps_per_epoch: Count = 1
    """Join short epochs until they have so many steps."""
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    """Or `bfloat16` or `float16`; see [Mixed precision](training.md#mixed-precision)."""
    loss_scale: Positive = 2.0**15
    """What the loss is first multiplied by under `float16`."""
    flood_level: Weight | None = None
    """The level that the [training loss](training.md#losses) floats at."""
    l2_decay: Weight = 0.0
    """Add this times each weight to its gradient, as PyTorch's Adam does. No loss includes it."""
    resample_factor: Annotated[float, Field(ge=1, allow_inf_nan=False)] = 1.0
    """How much more often the hardest example is drawn than the easiest."""
    resample_by: ImportedFunction | None = None
    """A function of `(y_true, y_pred)` that says how hard each example is."""

    @property
    def most_epochs(self) -> float:
        """A budget in steps lifts the default of `num_epochs`."""
        is_free = self.num_steps and "num_epochs" not in self.model_fields_set
        return math.inf if is_free else self.num_epochs

    @property
    def warms_up(self) -> bool:
        """To give a warmup's steps or its start is to ask for one, unless `warmup_lr` says no."""
        is_implied = self.warmup_steps is not None or self.warmup_from_zero
        return self.warmup_lr if "warmup_lr" in self.model_fields_set else is_implied

    @property
    def own(self) -> dict[str, Any]:
        """The user's own hyperparameters."""
        extra = self.model_extra or {}
        return {name: value for name, value in extra.items() if not name.startswith(PATIENCE)}

    @property
    def patience(self) -> dict[str, Any]:
        """The value of each `patience_<Callback>`, by the callback's name."""
        extra = self.model_extra or {}
        return {name.removeprefix(PATIENCE): extra[name] for name in extra if name not in self.own}

    @model_validator(mode="after")
    def _refuse_rivals(self) -> Self:
        if self.base_batch_size and self.lsr_learning_rate:
            raise ConfigError("Both base_batch_size and lsr_learning_rate scale the rate. Use one.")
        if self.warmup_steps is not None and "warmup_epochs" in self.model_fields_set:
            raise ConfigError("Give the warmup's length as warmup_steps or as warmup_epochs.")
        if self.lr_scaling == "sqrt" and not (self.base_batch_size or self.lsr_learning_rate):
            raise ConfigError(
                "lr_scaling needs a base_batch_size or lsr_learning_rate to scale by."
            )
        return self


def refuse_known_mistakes(hyperparameters: Mapping[str, Any]) -> None:
    """Refuse two habits from DeepHyper that would mean something else here."""
    for name, value in hyperparameters.items():
        if name == "ranks_per_node":
            raise ConfigError("There is no 'ranks_per_node'. Set 'replicas' instead.")
        if isinstance(value, list) and name != "callbacks":
            raise ConfigError(
                f"The hyperparameter {name!r} is a list. To search over its values, write "
                f"problem.add_hyperparameter({value!r}, {name!r})."
            )


class Config(_Settings):
    """The checked form of the mapping that `run` takes."""

    load_data: Call
    """`{func, kwargs}`: the loader; see [Data](data.md)."""
    search_space: SpaceCall
    """`{class, kwargs}`: see [Search spaces](spaces.md)."""
    preprocessing: Call | None = None
    """`{func, kwargs}`: makes a [transformer](data.md#preprocessing)."""
    augment: Call | None = None
    """`{func, kwargs}`: [maps one training example](data.md#augmentation)."""
    hyperparameters: Hyperparameters = Hyperparameters()
    """Those below, and any of your own."""
    loss: Any
    """A [loss](training.md#losses), or one for each output."""
    loss_weights: Any = None
    """A weight for each output, as a list or a dict."""
    loss_terms: dict[str, TermCall] = {}
    """`{name: {func, weight, features, kwargs}}`: what is added to the loss."""
    class_weights: dict[Any, Any] | None = None
    """A weight for each label, or such a dict for each output."""
    metrics: Any = None
    """A list of [metrics](training.md#metrics), or a dict of lists by output."""
    objective: Annotated[str | Callable[..., Any], BeforeValidator(import_if_dotted)]
    """[What to maximise](results.md#the-objective)."""
    penalty: Penalty = Penalty()
    """See below."""
    limits: Limits = Limits()
    """See below."""
    arch_seq: Any = None
    """A choice for each decision, or `reference`. Without it, the seed chooses."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Without it, a fresh one is drawn and reported."""
    verbose: Annotated[int, Field(ge=0)] = 0
    """1 shows the progress."""
    job_id: int | str | None = Field(None, validation_alias=AliasChoices("job_id", "id"))
    """Or `id`: the name of the trial's folder. By default, the next free integer."""
    log_dir: Path | None = None
    """Where the [trial's folder](storage.md) goes. Without it, nothing is written."""
    resume: bool | Literal["best"] = False
    """True, or `best`, [goes on with](storage.md#resuming) an existing folder."""
    strategy: Literal["mirrored", "multi_worker"] = "mirrored"
    """`multi_worker` trains across [several ranks](clusters.md)."""
    searched: dict[str, list[list[Any]]] = {}
    """Where each searched value stands. `Problem` writes it."""

    @classmethod
    def parse(cls, config: ConfigLike) -> Self:
        """Return the checked settings. They share no plain container with `config`."""
        given = as_mapping(config)
        if "job_id" in given:
            given.pop("id", None)
        if isinstance(given.get("hyperparameters"), Mapping):
            refuse_known_mistakes(given["hyperparameters"])
        for path, leaf in leaves(given):
            if type(leaf).__module__.startswith("ConfigSpace."):
                raise ConfigError(
                    f"{_dotted(path)} is still a range to search. Put a value in its place, or "
                    "make the config with problem.gen_config or problem.to_config."
                )
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            # A misspelt key also shows as a missing one; the misspelling says more.
            first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
            raise ConfigError(_explain(first)) from None

    def is_searched(self, *path: Any) -> bool:
        """Return whether a searched value stands at, or under, these keys."""
        return any(place[: len(path)] == path for place in self._searched_places())

    def is_chosen(self, *path: Any) -> bool:
        """Return whether the search chose what stands at these keys, and not only its options."""
        return any(
            place == path[: len(place)] or place in [(*path, key) for key in _NAMING_KEYS]
            for place in self._searched_places()
        )

    def _searched_places(self) -> list[tuple[Any, ...]]:
        return [tuple(place) for places in self.searched.values() for place in places]

    def reported_hyperparameters(self) -> dict[str, Any]:
        """Return the hyperparameters that were given, and those searched in other places."""
        tree = self.model_dump(by_alias=True, exclude_unset=True)
        reported = dict(tree.get("hyperparameters", {}))
        for name, places in self.searched.items():
            with contextlib.suppress(LookupError):  # it is inactive
                reported[name] = look_up(tree, places[0])
        return as_data(reported)


def _dotted(path: tuple[Any, ...]) -> str:
    return ".".join(str(key) for key in path)


def _explain(error: Mapping[str, Any]) -> str:
    path = error["loc"]
    if error["type"] == "missing":
        return f"The config has no {_dotted(path)!r}."
    if error["type"] != "extra_forbidden":
        return f"{_dotted(path)}: {error['msg']}. Received: {error['input']!r}."
    section: Any = Config
    if len(path) > 1:
        annotation = Config.model_fields[path[0]].annotation
        section = TermCall if path[0] == "loss_terms" else (get_args(annotation) or [annotation])[0]
    if path[-1] in Hyperparameters.keys() and section is Config:
        return f"The key {path[-1]!r} belongs under 'hyperparameters'."
    return f"The config has an unknown key, {_dotted(path)!r}. {suggest(path[-1], section.keys())}"


def decisive_settings(config: Mapping[str, Any], *ignored: str) -> dict[str, Any]:
    """Return the settings and hyperparameters that can change a score, less the `ignored` ones."""

    def kept(section: Mapping[str, Any]) -> dict[str, Any]:
        return {key: section[key] for key in section if key not in (*_CHANGE_NO_SCORE, *ignored)}

    return kept(config) | {"hyperparameters": kept(config.get("hyperparameters", {}))}


def draw_seed() -> int:
    """Return a seed for a config that has none. It leaves the global random state alone."""
    return secrets.randbelow(2**31)
