"""A recipe joined to its data: checked, preprocessed examples, and what judges each output."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras

from nasrun.data.augmentation import AugmentedSource
from nasrun.data.sources import ArraySource, Examples, Source
from nasrun.data.splits import read_splits
from nasrun.data.targets import read_target
from nasrun.data.transforms import fit_target_scaler, transform_input
from nasrun.errors import ConfigError, DataError, NasrunError, describe
from nasrun.keywords import name_of
from nasrun.objective import Objective
from nasrun.records import output_name
from nasrun.sandbox import Sandbox
from nasrun.search_spaces.graph.space import SearchSpace, Shapes
from nasrun.training.heads import head_activation
from nasrun.training.metrics import RANK_METRICS, class_columns
from nasrun.training.outputs import Output, read_class_weights, read_weight
from nasrun.training.recipe import Recipe
from nasrun.training.specs import by_output, is_keyed_by_output, keyed_by_output

# Not the trial's seed: if a loader draws at random, every trial must still get the same split.
_DATA_SEED = 0


@dataclass(frozen=True)
class Task:
    """What there is to learn."""

    recipe: Recipe
    train: Examples
    valid: Examples
    outputs: list[Output]
    objective: Objective
    input_shape: Shapes
    output_shape: Shapes

    def build_space(self, seed: int | None) -> SearchSpace:
        """Return the search space for this data."""
        with Sandbox(seed or 0):
            return self.recipe.make_space(self.input_shape, self.output_shape, seed)

    def sources(self, seed: int) -> tuple[Source, Source]:
        """Return the training and the validation source."""
        shuffles = self.recipe.config.hyperparameters.shuffle_data
        train: Source = ArraySource(self.train, seed if shuffles else None)
        if self.recipe.augment:
            train = AugmentedSource(train, self.recipe.augment, seed)
        return train, ArraySource(self.valid)

    def outputs_for(self, model: keras.Model) -> list[Output]:
        """Return the outputs, with a scaler where the target and the model's head allow one."""
        outputs = list(self.outputs)
        for index, output in enumerate(outputs):
            scalable = output.target.kind == "values" and output.loss.measures_difference
            linear = head_activation(model.outputs[index]) == "linear"
            if self.recipe.preprocess and scalable and linear:
                truths = [self.train.truths[index], self.valid.truths[index]]
                with Sandbox(_DATA_SEED):
                    scaler = fit_target_scaler(truths, self.recipe.preprocess)
                outputs[index] = replace(output, target=replace(output.target, scaler=scaler))
        return outputs


def load_task(recipe: Recipe) -> Task:
    """Load and check the data, and fit the preprocessing to the training rows."""
    with Sandbox(_DATA_SEED):
        train, valid = read_splits(_load(recipe))
        inputs = [
            transform_input(list(splits), recipe.preprocess)
            for splits in zip(train.inputs, valid.inputs, strict=True)
        ]
    count, config = len(train.targets), recipe.config
    objective = recipe.objective(count)
    losses, metrics = recipe.losses(count), recipe.metrics(count)
    loss_weights = _loss_weights(config.loss_weights, count)
    class_weights = _class_weights(config.class_weights, count)
    outputs, truths = [], []
    for index in range(count):
        arrays = [train.targets[index], valid.targets[index]]
        classifies = any(metric.classifies for metric in metrics[index])
        target, truth = read_target(arrays, losses[index].labels, classifies)
        for metric in metrics[index]:
            metric.check_fits(target)
            ranks = metric.record.metric in RANK_METRICS
            if ranks and not class_columns(target, target.dense(truth[1])):
                raise DataError(f"{metric.record.name} needs two classes in {arrays[1].name}.")
        weights = read_class_weights(class_weights[index], target, output_name(index))
        outputs.append(Output(target, losses[index], loss_weights[index], weights, metrics[index]))
        truths.append(truth)
    input_shapes = [arrays[0].shape[1:] for arrays in inputs]
    output_shapes = [output.target.shape for output in outputs]
    return Task(
        recipe,
        Examples([each[0] for each in inputs], [each[0] for each in truths], train.weights),
        Examples([each[1] for each in inputs], [each[1] for each in truths], valid.weights),
        outputs,
        objective,
        input_shapes if train.lists_inputs else input_shapes[0],
        output_shapes if train.lists_targets else output_shapes[0],
    )


def _load(recipe: Recipe) -> Any:
    try:
        return recipe.load()
    except NasrunError:
        raise
    except Exception as error:
        raise DataError(f"The loader {name_of(recipe.load)} fails. {describe(error)}") from error


def _loss_weights(given: Any, outputs: int) -> list[float]:
    if isinstance(given, list | tuple) and len(given) != outputs:
        raise ConfigError(f"There are {len(given)} loss_weights, but {outputs} outputs.")
    keyed = keyed_by_output(given)
    if keyed is not None and not isinstance(keyed, Mapping):
        raise ConfigError(f"loss_weights is a list, or a dict by output. Received: {given!r}.")
    weights = by_output(keyed or {}, outputs, "loss_weights")
    return [1.0 if each is None else read_weight(each, "A loss weight") for each in weights]


def _class_weights(given: Any, outputs: int) -> list[Any]:
    if is_keyed_by_output(given) and all(isinstance(each, Mapping) for each in given.values()):
        return by_output(given, outputs, "class_weights")
    if given and outputs > 1:
        raise ConfigError("With several outputs, write class_weights={'output_0': {...}}.")
    return [given or None] * outputs
