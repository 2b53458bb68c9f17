"""A sampled model, and everything that its steps share."""

from collections.abc import Sequence

import keras

from nasrun.distribution.batch_norm import synchronise
from nasrun.distribution.replicas import Replicas
from nasrun.errors import ConfigError
from nasrun.records import loss_names
from nasrun.sandbox import Sandbox
from nasrun.training.kernels import fuse
from nasrun.training.optimizers import is_element_wise
from nasrun.training.recurrence import Recurrence
from nasrun.training.sampling import all_layers
from nasrun.training.task import Task
from nasrun.training.terms import with_features
from nasrun.training.weights import Weights


class Network:
    """A model, made ready for one trial.

    Attributes:
        traced: The model, with the features that loss terms need after its own outputs.
        loss_names: What each part of the loss is recorded as, if it is: outputs, and then terms.
    """

    def __init__(self, model: keras.Model, task: Task, replicas: Replicas, seed: int) -> None:
        if model.metrics:
            raise ConfigError(
                f"A layer tracks the metric {model.metrics[0].name!r}, which nasrun would not "
                "record. Declare metrics with problem.metrics."
            )
        recipe = task.recipe
        self.model, self.replicas, self.layers = model, replicas, all_layers(model)
        self.outputs, self.terms = task.outputs_for(model), recipe.terms
        self.l2_decay = recipe.config.hyperparameters.l2_decay
        self.flood_level = recipe.config.hyperparameters.flood_level
        self.loss_names = loss_names(
            len(self.outputs), [*recipe.config.loss_terms], self.flood_level
        )
        fuse(self.layers, replicas)
        self.sandbox = Sandbox(seed, 1)
        with self.sandbox:
            in_one_buffer = is_element_wise(recipe.optimizer)
            self.weights = Weights(model, self.sandbox.seed_generator, in_one_buffer)
            self.traced = with_features(model, self.terms)
            self.recurrence = Recurrence(model, self.layers, task.some_chunks())
        synchronise(self.layers, replicas)

    def follow_chief(self, others: Sequence[keras.Variable] = ()) -> None:
        """Give every rank the chief's weights, and its values of some other variables."""
        ranks = self.replicas.ranks
        if ranks.count > 1:
            snapshot, values = ranks.from_chief(
                lambda: (self.weights.snapshot(), [each.numpy() for each in others])
            )
            self.weights.restore(snapshot)
            for variable, value in zip(others, values, strict=True):
                variable.assign(value)
