"""A spec joined to its data: the space for its shapes, and what judges each output."""

from dataclasses import dataclass, replace
from typing import Any

from keras.callbacks import Callback

from nasrun._tf.paths import PlainPath
from nasrun._tf.random_state import IsolatedRandomState
from nasrun._util.history_keys import output_name
from nasrun.components.callback_factories import resolve_monitor
from nasrun.components.metrics import RANK_METRICS
from nasrun.components.outputs import (
    Output,
    class_weights_by_output,
    read_class_weights,
    read_loss_weights,
)
from nasrun.components.spec import TrialSpec
from nasrun.data.augmentation import augmented
from nasrun.data.dataset import TEST, TRAIN, VALID, Dataset
from nasrun.data.sources import RowOrder, Source
from nasrun.data.splits import ArraySplit
from nasrun.data.targets import check_labels_are_known, read_target
from nasrun.errors import ConfigError, DataError
from nasrun.failures import CHOSEN, SHARED
from nasrun.objective import Objective, refuse_loss_as
from nasrun.search_spaces.graph.space import SearchSpace, Shapes, has_fixed_outputs


@dataclass(frozen=True)
class PreparedProblem:
    """What there is to learn. `shapes` are those of the inputs and the outputs."""

    spec: TrialSpec
    data: Dataset
    outputs: list[Output]
    objective: Objective
    shapes: tuple[Shapes, Shapes]
    space: SearchSpace

    def source(self, split: str, order: RowOrder, batch: int) -> Source:
        return self.data.source(split, [each.target for each in self.outputs], order, batch)

    def training_source(self, order: RowOrder, batch: int, path: PlainPath) -> Source:
        source, targets = self.source(TRAIN, order, batch), [each.target for each in self.outputs]
        if self.spec.augment is None:
            return source
        return augmented(source, self.spec.augment, targets, order.seed, path)

    def make_callbacks(self) -> list[Callback]:
        """Return fresh callbacks, pointed at the names that they monitor."""
        keys = self.spec.history_keys(len(self.outputs), VALID in self.data.splits)
        callbacks = [make() for make in self.spec.callbacks]
        for callback in callbacks:
            for name, value in resolve_monitor(callback, keys, self.objective).items():
                setattr(callback, name, value)
        return callbacks

    def may_scale(self, output: Output) -> bool:
        """Return whether a target is scaled, if the network's head for it is linear."""
        suits = output.target.kind == "values" and output.loss.measures_difference
        return suits and self.spec.loader.preprocess is not None


def prepare_problem(spec: TrialSpec, data: Dataset, seed: int | None) -> PreparedProblem:
    """Find out what each target is, check the losses and metrics against it, and make the space."""
    objective = spec.objective_for(data)
    if spec.hyperparameters.resample_factor > 1 and not isinstance(data.splits[TRAIN], ArraySplit):
        raise ConfigError("A stream cannot be resampled. If it fits in memory, set cache_data.")
    with IsolatedRandomState(seed or 0):
        outputs = _outputs(spec, data)
        time: Any = (None,) if data.chunk else ()
        inputs = [time + shape for shape in data.input_shapes]
        targets = [time + output.target.shape for output in outputs]
        shapes = (
            inputs if data.first_rows.lists_inputs else inputs[0],
            targets if data.first_rows.lists_targets else targets[0],
        )
        space = spec.make_space(*shapes, seed)
    problem = PreparedProblem(spec, data, outputs, objective, shapes, space)
    if any(map(problem.may_scale, outputs)) and not has_fixed_outputs(space):
        refuse_loss_as(objective, "the head is searched, and only a linear one scales it")
    return problem


def _outputs(spec: TrialSpec, data: Dataset) -> list[Output]:
    config, arrays = spec.config, data.first_rows.targets
    metrics = spec.metrics_by_output(len(arrays))
    loss_weights = read_loss_weights(config.loss_weights, len(arrays))
    class_weights = class_weights_by_output(config.class_weights, len(arrays))
    outputs = []
    for index, loss in enumerate(spec.make_losses(len(arrays))):
        summaries = [each.targets[index] for each in data.seen]
        classifies = any(metric.classifies for metric in metrics[index])
        # Under a fixed loss for values, a metric must not turn ratings into one-hot rows.
        may_be_labels = not loss.kind or config.is_searched("loss")
        with (CHOSEN if loss.blame == CHOSEN else SHARED)(""):
            target = read_target(arrays[index], summaries, loss.labels, classifies, may_be_labels)
        target = replace(target, link=loss.link)
        if TEST in data.stats:
            check_labels_are_known(target, data.stats[TEST].targets[index])
        for metric in metrics[index]:
            metric.check_fits(target)
            if metric.key.metric in RANK_METRICS and not summaries[-1].varies:
                raise DataError(f"{metric.key.name} needs two classes in {summaries[-1].name}.")
        weights = read_class_weights(class_weights[index], target, output_name(index))
        outputs.append(Output(target, loss, loss_weights[index], weights, metrics[index]))
    return outputs
