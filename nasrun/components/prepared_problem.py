"""A recipe joined to its data: checked, preprocessed examples, and what judges each output."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import output_name
from nasrun._util.options import by_output, is_keyed_by_output, keyed_by_output
from nasrun.components.metrics import RANK_METRICS
from nasrun.components.outputs import Output, read_class_weights, read_weight
from nasrun.components.spec import Recipe
from nasrun.config import Hyperparameters
from nasrun.data.arrays import Array
from nasrun.data.augmentation import AugmentedSource
from nasrun.data.dataset import TEST, TRAIN, VALID, Dataset
from nasrun.data.loading import DATA_SEED
from nasrun.data.sources import RowOrder, Source
from nasrun.data.splits import ArraySplit
from nasrun.data.stats import LARGEST_ID
from nasrun.data.targets import check_labels_are_known, read_target
from nasrun.data.transforms import Transform
from nasrun.errors import ConfigError, DataError
from nasrun.model.heads import head_activation
from nasrun.model.ids import are_ids, mask_values, may_be_ids
from nasrun.objective import Objective, refuse_loss_as
from nasrun.search_spaces.graph.space import SearchSpace, Shapes, has_fixed_outputs


@dataclass(frozen=True)
class Task:
    """What there is to learn."""

    recipe: Recipe
    data: Dataset
    outputs: list[Output]
    objective: Objective
    input_shape: Shapes
    output_shape: Shapes
    count_scalers: dict[int, Transform] = field(default_factory=dict)

    @property
    def settings(self) -> Hyperparameters:
        return self.recipe.config.hyperparameters

    @property
    def input_transforms(self) -> list[Transform | None]:
        """What takes each input from its raw form to the network."""
        pairs = enumerate(self.data.transforms)
        return [self.count_scalers.get(index, transform) for index, transform in pairs]

    def build_space(self, seed: int | None) -> SearchSpace:
        """Return the search space for this data."""
        with IsolatedRandomState(seed or 0):
            space = self.recipe.make_space(self.input_shape, self.output_shape, seed)
        if any(map(self._may_scale, self.outputs)) and not has_fixed_outputs(space):
            refuse_loss_as(self.objective, "the head is searched, and only a linear one scales it")
        return space

    def source(self, split: str, order: RowOrder, batch: int) -> Source:
        targets = [each.target for each in self.outputs]
        return self.data.source(split, self.count_scalers, targets, order, batch)

    def training_source(self, order: RowOrder, batch: int) -> Source:
        source, augment = self.source(TRAIN, order, batch), self.recipe.augment
        return AugmentedSource(source, augment, order.seed) if augment else source

    def some_chunks(self) -> list[Any]:
        """Return two chunks of each input, if the data is sequences."""
        return (
            next(self.source(TRAIN, RowOrder(), 2).chunks(0, 2)).inputs if self.data.chunk else []
        )

    def for_model(self, model: keras.Model) -> "Task":
        """Add the scalers that a model allows: for a linear head, and integers that are no ids."""
        self._check_ids_are_exact(model)
        if (preprocess := self.recipe.loader.preprocess) is None:
            return self
        self._check_preprocessing_spares_codes(model)
        outputs, scalers, inputs = list(self.outputs), {}, self.data.first_rows.inputs
        for index, output in enumerate(outputs):
            if head_activation(model.outputs[index]) == "linear" and self._may_scale(output):
                with IsolatedRandomState(DATA_SEED):
                    scaler = self.data.target_scaler(index, preprocess)
                outputs[index] = replace(output, target=replace(output.target, scaler=scaler))
        for index, array in enumerate(inputs):
            if array.values.dtype.kind != "f" and not may_be_ids(model, index):
                with IsolatedRandomState(DATA_SEED):
                    scalers[index] = self.data.count_scaler(index, preprocess)
        scaled = {index: scaler for index, scaler in scalers.items() if scaler}
        return replace(self, outputs=outputs, count_scalers=scaled)

    def _check_ids_are_exact(self, model: keras.Model) -> None:
        for each in self.data.stats.values():
            for index in each.inexact:
                if are_ids(model, index):
                    raise DataError(
                        f"{each.first_rows.inputs[index].name} holds ids above {LARGEST_ID:,}, which "
                        "would be rounded on their way into the network. Number them from 0."
                    )

    def _check_preprocessing_spares_codes(self, model: keras.Model) -> None:
        """Floats are preprocessed before any network is known, even ids and padding."""
        for index, array in enumerate(self.data.first_rows.inputs):
            if (transform := self.data.transforms[index]) is None:
                continue
            raw = array.values
            if are_ids(model, index) and _has_codes(raw) and not _has_codes(transform.apply(raw)):
                raise DataError(
                    f"{array.name} holds ids for a lookup such as Embedding, but as floats, which "
                    "the preprocessing would scale. Return the ids as an input of integers."
                )
            for mask in mask_values(model, index):
                padding = raw[(raw == mask).all(axis=-1)]
                if padding.size and (transform.apply(padding[:1]) != mask).any():
                    raise DataError(
                        f"{array.name} is padded with {mask:g}, which the preprocessing would hide "
                        "from Masking. Scale in the loader, or use nasrun.Sequences unpadded."
                    )

    def _may_scale(self, output: Output) -> bool:
        suits = output.target.kind == "values" and output.loss.measures_difference
        return suits and self.recipe.loader.preprocess is not None


def make_task(recipe: Recipe, data: Dataset) -> Task:
    """Find out what each target is, and check the losses and metrics against it."""
    sample, config = data.first_rows, recipe.config
    count = len(sample.targets)
    objective = recipe.objective(count, VALID in data.splits)
    if config.hyperparameters.resample_factor > 1 and not isinstance(
        data.splits[TRAIN], ArraySplit
    ):
        raise ConfigError("A stream cannot be resampled. If it fits in memory, set cache_data.")
    losses, metrics = recipe.losses(count), recipe.metrics(count)
    loss_weights = _loss_weights(config.loss_weights, count)
    class_weights = _class_weights(config.class_weights, count)
    outputs = []
    for index, loss in enumerate(losses):
        summaries = [each.targets[index] for each in data.seen]
        classifies = any(metric.classifies for metric in metrics[index])
        # Under a fixed loss for values, a metric must not turn ratings into one-hot rows.
        open_minded = not loss.kind or config.is_searched("loss")
        target = read_target(sample.targets[index], summaries, loss.labels, classifies, open_minded)
        target = replace(target, link=loss.link)
        if TEST in data.stats:
            check_labels_are_known(target, data.stats[TEST].targets[index])
        for metric in metrics[index]:
            metric.check_fits(target)
            if metric.key.metric in RANK_METRICS and not summaries[-1].varies:
                raise DataError(f"{metric.key.name} needs two classes in {summaries[-1].name}.")
        weights = read_class_weights(class_weights[index], target, output_name(index))
        outputs.append(Output(target, loss, loss_weights[index], weights, metrics[index]))
    time: Any = (None,) if data.chunk else ()
    inputs = [time + shape for shape in data.input_shapes]
    targets = [time + output.target.shape for output in outputs]
    return Task(
        recipe,
        data,
        outputs,
        objective,
        inputs if sample.lists_inputs else inputs[0],
        targets if sample.lists_targets else targets[0],
    )


def _has_codes(values: Array) -> bool:
    """Return whether any column holds several whole numbers, and nothing else."""
    table = values.reshape(-1, values.shape[-1])
    return bool(((table == np.rint(table)).all(axis=0) & (table != table[0]).any(axis=0)).any())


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
