"""What a user declares: the data, the space, the training and the objective."""

import contextlib
import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import ConfigSpace as cs
import numpy as np

from nasrun._util.options import import_if_dotted
from nasrun._util.signatures import name_of
from nasrun._util.trees import look_up, plain
from nasrun.config import Config, ConfigLike, refuse_known_mistakes
from nasrun.declaration.decisions import Decisions, is_decision
from nasrun.declaration.points import active_values
from nasrun.declaration.ranges import Range, make_range, named_by
from nasrun.declaration.template import fill, place_ranges, ranges_in
from nasrun.errors import ConfigError, describe

if TYPE_CHECKING:
    import keras

    from nasrun.components.prepared_problem import PreparedProblem
    from nasrun.search_spaces import SearchSpace

Function = Callable[..., Any] | str


class Searched(NamedTuple):
    """What a problem searches, with what identifies its data and its space."""

    space: cs.ConfigurationSpace
    decisions: Decisions
    fingerprint: dict[str, str]
    outline: str


class Problem:
    """A search problem. It only declares; `run` trains one of its configs.

    Wherever a keyword or a setting is given, a range from `add_hyperparameter` may stand in its
    place. A function or class may be given by its dotted name.

    Args:
        seed: The seed of every config. Without one, each evaluation draws its own.

    Example:
        >>> problem = Problem(seed=1)
        >>> problem.load_data("mypackage.load_data")
        >>> problem.search_space("nasrun.search_spaces.OneLayerSpace")
        >>> rate = problem.add_hyperparameter((1e-4, 1e-2, "log-uniform"), "learning_rate")
        >>> problem.hyperparameters(learning_rate=rate, num_epochs=20)
        >>> problem.loss("mse")
        >>> problem.metrics(["r2"])
        >>> problem.objective("val_r2")
        >>> problem.gen_config([63], [0.003])["hyperparameters"]
        {'learning_rate': 0.003, 'num_epochs': 20}
    """

    def __init__(self, seed: int | None = None) -> None:
        self._declared: dict[str, Any] = {"hyperparameters": {}}
        if seed is not None:
            self._declared["seed"] = seed
        self._added: dict[str, Range] = {}
        self._constraints: list[Any] = []
        self._searched: Searched | None = None

    def load_data(self, func: Function, **kwargs: Any) -> None:
        """Declare the loader. It returns `(x_train, y_train), (x_valid, y_valid)`."""
        self._declare(load_data={"func": func, "kwargs": kwargs})

    def search_space(self, cls: Function, /, **kwargs: Any) -> None:
        """Declare the space: a class, or a function of the input and output shapes."""
        self._declare(search_space={"class": cls, "kwargs": kwargs})

    def preprocessing(self, func: Function, **kwargs: Any) -> None:
        """Declare a function that returns a scikit-learn transformer, such as `stdscaler`."""
        self._declare(preprocessing={"func": func, "kwargs": kwargs})

    def augment(self, func: Function, **kwargs: Any) -> None:
        """Declare `func(inputs, outputs)`, which maps one training example in TensorFlow ops."""
        self._declare(augment={"func": func, "kwargs": kwargs})

    def hyperparameters(self, **values: Any) -> None:
        """Set hyperparameters. Those from earlier calls stay."""
        refuse_known_mistakes(values)
        self._declare(hyperparameters=self._declared["hyperparameters"] | values)

    def loss(
        self, loss: Any, loss_weights: Any = None, class_weights: Any = None, **options: Any
    ) -> None:
        """Declare the loss.

        Args:
            loss: A Keras name, object or class, a function of `(y_true, y_pred)`, or a dict of
                these keyed `output_0` and so on.
            loss_weights: A weight for each output, as a list or a dict.
            class_weights: A weight for each class label, or such a dict for each output.
            options: Keywords for the loss.
        """
        self._declare(
            loss={"name": loss, **options} if options else loss,
            loss_weights=loss_weights,
            class_weights=class_weights,
        )

    def loss_term(
        self,
        func: Function,
        /,
        name: str | None = None,
        weight: Any = 1.0,
        features: Sequence[str] = (),
        **kwargs: Any,
    ) -> None:
        """Add `weight` times a term to the loss. It is recorded by itself, as `<name>_loss`.

        Args:
            func: A function of the global batch, in TensorFlow or Keras ops. It gets those of
                `inputs`, `y_true`, `y_pred` and `features` that it has a parameter for.
            name: By default, the function's.
            weight: What it is multiplied by.
            features: The names of the layers whose outputs it gets, as a list.
            kwargs: Further keywords for the function.
        """
        name = name or name_of(import_if_dotted(func)).strip("<>")
        if name in self._declared.get("loss_terms", {}):
            raise ConfigError(f"There is already a loss term called {name!r}. Give it a name.")
        layers = [features] if isinstance(features, str) else list(features)
        term = {"func": func, "weight": weight, "features": layers, "kwargs": kwargs}
        self._declare(loss_terms=self._declared.get("loss_terms", {}) | {name: term})

    def metrics(self, metrics: Any) -> None:
        """Declare a list of names, Keras metrics or functions, or a dict of lists by output."""
        self._declare(metrics=metrics)

    def objective(self, objective: Function) -> None:
        """Declare what to maximise: `[-]key[__min|__max|__last]`, or a function of the history."""
        self._declare(objective=objective)

    def penalty(
        self,
        *,
        unbuildable: float | None = None,
        failed: float | None = None,
        floor: float | None = None,
    ) -> None:
        """Change what an unbuildable or failed trial scores, or the lowest score of any other."""
        self._update("penalty", unbuildable=unbuildable, failed=failed, floor=floor)

    def limits(
        self,
        *,
        seconds: float | None = None,
        memory: float | None = None,
        parameters: int | None = None,
    ) -> None:
        """Limit each trial's time, its memory in bytes, or its number of weights."""
        self._update("limits", seconds=seconds, memory=memory, parameters=parameters)

    def add_hyperparameter(
        self, value: Any, name: str | None = None, default_value: Any = None
    ) -> Range:
        """Declare a range to search, and return it. If it is passed nowhere, it applies by name.

        Args:
            value: `(low, high)`, `(low, high, "log-uniform")`, a list of choices,
                `{"mu": ..., "sigma": ...}` or a ConfigSpace hyperparameter.
            name: Its name. A ConfigSpace hyperparameter brings its own.
            default_value: Its value in `default_hp_configuration`.
        """
        searched = make_range(value, name, default_value)
        if searched.name in self._added:
            raise ConfigError(f"There is already a hyperparameter called {searched.name!r}.")
        if is_decision(searched.name) or searched.name == "arch_seq":
            raise ConfigError(f"The name {searched.name!r} is kept for the architecture.")
        self._added[searched.name] = searched
        self._declare()
        return searched

    def add_condition(self, condition: Any) -> None:
        """Search a hyperparameter only where a ConfigSpace condition holds."""
        self._constraints.append(condition)
        self._declare()

    def add_forbidden_clause(self, clause: Any) -> None:
        """Rule out the combinations that a ConfigSpace forbidden clause matches."""
        self.add_condition(clause)

    @property
    def hyperparameter_names(self) -> list[str]:
        """The names of the searched hyperparameters, sorted."""
        return list(self._ranges)

    @property
    def default_hp_configuration(self) -> dict[str, Any]:
        """The default value of each searched hyperparameter."""
        return {name: plain(searched.default_value) for name, searched in self._ranges.items()}

    @property
    def space(self) -> dict[str, Any]:
        """The config before any choice, as an independent dict to fill in and pass to `run`."""
        return place_ranges(self._declared, self._ranges)

    def configuration_space(self, seed: int | None = None) -> cs.ConfigurationSpace:
        """Return everything that is searched: `arch_0000` and so on, and the hyperparameters.

        The first call loads the data, because the decisions may depend on its shapes.
        """
        space = self._new_space(self._everything_searched().decisions)
        space.seed(self._declared.get("seed") if seed is None else seed)  # type: ignore[arg-type]
        return space

    def to_config(self, values: ConfigLike) -> dict[str, Any]:
        """Return the config of a point in `configuration_space()`."""
        space, decisions, *_ = self._everything_searched()
        active = active_values(space, getattr(values, "parameters", values))  # type: ignore[arg-type]
        return dict(fill(self.space, active), arch_seq=decisions.arch_seq(active))

    def gen_config(
        self, arch_seq: Any = None, hp_values: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Return the config of one architecture.

        Args:
            arch_seq: An index for each decision. Without it, the evaluation's seed chooses.
            hp_values: Values in the order of `hyperparameter_names`, or by name. Without them,
                the defaults.
        """
        active = self._checked(hp_values)
        if self._constraints:
            active = self._constrained(arch_seq, active)
        arch_seq = list(arch_seq) if isinstance(arch_seq, np.ndarray | tuple) else arch_seq
        return dict(fill(self.space, active), arch_seq=plain(arch_seq))

    def extract_hp_values(self, config: Mapping[str, Any]) -> list[Any]:
        """Return a config's values for `hyperparameter_names`. Inactive ones give defaults."""
        values = self.default_hp_configuration
        for name, places in self.space.get("searched", {}).items():
            with contextlib.suppress(LookupError):
                values[name] = look_up(config, places[0])
        return list(values.values())

    def build_search_space(self, seed: int | None = None) -> "SearchSpace":
        """Load the data, and return the space for its shapes and the default hyperparameters."""
        return self._prepared({}, seed).space

    def get_keras_model(
        self, arch_seq: Any, hp_values: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> "keras.Model":
        """Return a fresh, untrained model. The arguments are those of `gen_config`."""
        return self._prepared(self._checked(hp_values)).space.sample(arch_seq)

    def __repr__(self) -> str:
        sections = {key: value for key, value in self.space.items() if key != "searched"}
        lines = [f"  {key}: {_show(value)}" for key, value in sections.items() if value != {}]
        return "\n".join(["Problem", *lines, *(f"  {each}" for each in self._constraints)])

    @property
    def _ranges(self) -> dict[str, Range]:
        return ranges_in(self._declared, self._added)

    def _declare(self, /, **sections: Any) -> None:
        merged = self._declared | plain(sections)
        self._declared = {key: value for key, value in merged.items() if value is not None}
        self._searched = None

    def _update(self, section: str, **values: Any) -> None:
        given = {name: value for name, value in values.items() if value is not None}
        self._declare(**{section: self._declared.get(section, {}) | given})

    def _checked(self, hp_values: Sequence[Any] | Mapping[str, Any] | None) -> dict[str, Any]:
        """Return a value inside each range, whatever the conditions say."""
        defaults = self.default_hp_configuration
        if not isinstance(hp_values, Mapping | None):
            if len(hp_values) != len(defaults):
                raise ConfigError(f"Expected a value for each of {list(defaults)}: {hp_values!r}.")
            hp_values = dict(zip(defaults, hp_values, strict=True))
        space = self._new_space(None, constrained=False)
        return active_values(space, defaults | dict(hp_values or {}))

    def _constrained(self, arch_seq: Any, values: dict[str, Any]) -> dict[str, Any]:
        """Apply the conditions and forbidden clauses, which may mention decisions."""
        space, decisions, *_ = self._everything_searched()
        indices = [0] * len(decisions.options(values)) if arch_seq is None else arch_seq
        return active_values(space, values | decisions.values(indices, values))

    def _new_space(
        self, decisions: Decisions | None, constrained: bool = True
    ) -> cs.ConfigurationSpace:
        space = cs.ConfigurationSpace()
        try:
            space.add(list(self._ranges.values()))
            if decisions is not None:
                decisions.add_to(space)
            # Copies, because a space writes its own positions into them.
            shared = {id(each): each for each in self._ranges.values()}
            space.add(copy.deepcopy(self._constraints, shared) if constrained else [])
        except (TypeError, ValueError) as error:
            raise ConfigError(f"The conditions do not fit together. {describe(error)}") from error
        return space

    def _everything_searched(self) -> Searched:
        if self._searched is None:
            from nasrun.declaration.option_counts import OptionCounter

            counter = OptionCounter(self._preview, self._declared.get("seed"))
            reaching = [
                self._ranges[name]
                for name, places in self.space.get("searched", {}).items()
                if any(map(counter.may_depend_on, places))
            ]
            decisions = Decisions(counter, reaching)
            space = self._new_space(decisions)
            self._searched = Searched(space, decisions, counter.fingerprint, counter.outline)
        return self._searched

    def _prepared(self, values: dict[str, Any], seed: int | None = None) -> "PreparedProblem":
        from nasrun.components.prepared_problem import prepare_problem
        from nasrun.components.spec import resolve

        spec = resolve(self._preview(values))
        seed = self._declared.get("seed") if seed is None else seed
        return prepare_problem(spec, spec.loader(), seed)

    def _preview(self, values: dict[str, Any]) -> Config:
        """Return settings that are enough to build the space, also before a loss is declared."""
        config = fill(self.space, self.default_hp_configuration | values)
        return Config.parse({"loss": "mse", "objective": "-n_parameters"} | config)


def with_settings(problem: Problem, settings: Mapping[str, Any]) -> Problem:
    """Return a problem with these declarations, and the conditions of `problem`."""
    changed = Problem()
    changed._declare(**{key: value for key, value in settings.items() if key != "searched"})
    changed._declared.setdefault("hyperparameters", {})
    changed._constraints = list(problem._constraints)
    for each in changed._constraints:
        for name in named_by(each) & (problem._ranges.keys() - changed._ranges.keys()):
            raise ConfigError(f"{name} cannot be fixed while the problem has the rule {each}.")
    return changed


def searched_by(problem: Problem, anew: bool = False) -> Searched:
    """Return what a driver needs to know. `anew`, it looks at the data and the space again."""
    if anew:
        problem._searched = None
    return problem._everything_searched()


def _show(value: Any) -> str:
    if isinstance(value, dict) and "kwargs" in value:
        options = ", ".join(f"{key}={_show(item)}" for key, item in value["kwargs"].items())
        return f"{_show(value.get('func', value.get('class')))}({options})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_show(key)}: {_show(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, cs.hyperparameters.Hyperparameter):
        return f"<{value}>"
    return name_of(value) if callable(value) else str(value)
