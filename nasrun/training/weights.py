"""The weights while they train: outside the model, and in one buffer where that is possible."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun._tf import private
from nasrun._tf.direct_ops import shaped
from nasrun.components.optimizers import apply_gradients
from nasrun.data.arrays import Array
from nasrun.model.build import Sample

_SEED_STRIDE = 1_000_003


class Weights:
    """Holds a model's values while the graph trains them. The model is only a recipe meanwhile.

    Attributes:
        buffers: What the optimizer updates: one flat variable, or one for each of the model's.
        state: The values of everything else: frozen weights, moving statistics and seeds.
        replacements: How often `set` has been called.
    """

    def __init__(
        self, sample: Sample, seed_generator: keras.random.SeedGenerator, fuse: bool
    ) -> None:
        model, self._allocate = sample
        self.trainable: list[keras.Variable] = model.trainable_variables
        self.stateful: list[keras.Variable] = [*model.non_trainable_variables, seed_generator.state]
        self.state = [tf.constant(variable.numpy()) for variable in self.stateful]
        self._shapes = [tuple(variable.shape) for variable in self.trainable]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        self._ends = list(itertools.accumulate(self._sizes))
        self._fused = (
            fuse
            and len({variable.dtype for variable in self.trainable}) == 1
            and not any(each.constraint or each.overwrite_with_gradient for each in self.trainable)
        )
        if self._fused:
            flat = np.concatenate([variable.numpy().ravel() for variable in self.trainable])
            self.buffers = [keras.Variable(flat, dtype=flat.dtype, name="weights")]
        else:
            self.buffers = [_twin(variable) for variable in self.trainable]
        self._weights = [
            each for each in self.trainable + self.stateful if each.name != private.SEED_STATE
        ]
        self._in_model: list[Array | None] = [None] * len(self._weights)
        self.replacements, self._is_lent = 0, False

    def views(self, buffers: Sequence[Any]) -> list[Any]:
        """Return a tensor for each trainable variable, given the buffers' values."""
        if not self._fused:
            return list(buffers)
        parts = tf.split(buffers[0], self._sizes)
        return shaped(parts, self._shapes)

    def state_for(self, replica: int, state: Sequence[Any]) -> list[Any]:
        """Return the state with seeds of the replica's own, so that dropout masks differ."""
        offset = [replica * _SEED_STRIDE, 0]
        return [
            tf.add(value, offset) if replica and each.name == private.SEED_STATE else value
            for each, value in zip(self.stateful, state, strict=True)
        ]

    def update(
        self,
        optimizer: keras.Optimizer,
        loss: Any,
        buffers: list[Any],
        views: list[Any],
        sum_over_ranks: Callable[[list[Any]], list[Any]],
    ) -> None:
        """Trace one step of the optimizer down the gradient of `loss`."""
        # Summed in pairs, because the order in which AddN adds three terms depends on timing.
        gradients = tf.gradients(
            loss, buffers + views, aggregation_method=tf.AggregationMethod.EXPERIMENTAL_TREE
        )
        reached = [gradient is not None for gradient in gradients[len(buffers) :]]
        if not any(reached):
            return
        before = None if all(reached) or not self._fused else buffers[0] + 0
        pairs = [
            (tf.convert_to_tensor(gradient), variable)
            for gradient, variable in zip(gradients, self.buffers, strict=False)
            if gradient is not None
        ]
        summed = sum_over_ranks([gradient for gradient, _ in pairs])
        apply_gradients(optimizer, [*zip(summed, (variable for _, variable in pairs), strict=True)])
        if before is not None:  # like `fit`, do not decay weights that the loss does not reach
            flat = self.buffers[0]
            flat.assign(tf.where(np.repeat(reached, self._sizes), flat.value, before))

    def get(self) -> list[Array]:
        """Return a copy of the current weights, trainable ones first."""
        values = [buffer.numpy() for buffer in self.buffers]
        if self._fused:
            places = zip(self._ends, self._sizes, self._shapes, strict=True)
            values = [values[0][end - size : end].reshape(shape) for end, size, shape in places]
        pairs = zip(self.stateful, self.state, strict=True)
        return values + [
            np.array(value) for each, value in pairs if each.name != private.SEED_STATE
        ]

    def set(self, values: Sequence[Array]) -> None:
        """Replace the current weights with ones that `get` gave."""
        self.replacements += 1
        count = len(self.trainable)
        trainable, rest = list(values[:count]), iter(values[count:])
        if self._fused:
            trainable = [np.concatenate([value.ravel() for value in trainable])]
        for buffer, value in zip(self.buffers, trainable, strict=True):
            buffer.assign(value)
        self.state = [
            value if variable.name == private.SEED_STATE else tf.constant(next(rest))
            for variable, value in zip(self.stateful, self.state, strict=True)
        ]

    def snapshot(self) -> list[list[Array]]:
        """Return everything, seeds too, for a checkpoint."""
        return [[each.numpy() for each in self.buffers], [each.numpy() for each in self.state]]

    def restore(self, snapshot: list[list[Array]]) -> None:
        for buffer, value in zip(self.buffers, snapshot[0], strict=True):
            buffer.assign(value)
        self.state = [tf.constant(value) for value in snapshot[1]]

    def copy_to_model(self) -> None:
        """Give the model the current weights."""
        self._allocate()
        for place, value in enumerate(self.get()):
            if not _same(value, self._in_model[place]):
                self._weights[place].assign(value)
                self._in_model[place] = value

    def lend(self) -> None:
        """Keep the model up to date from now on."""
        self._is_lent = True
        self.copy_to_model()

    @contextlib.contextmanager
    def lent_to_model(self) -> Iterator[None]:
        """Let the block see the current weights in the model, and take over what it changes.

        Nothing is copied until a block first uses a variable. From then on a graph may hold it.
        """
        if self._is_lent:
            self.copy_to_model()
        with private.noticing_use([] if self._is_lent else self._weights, self.lend):
            yield
        if self._is_lent:
            values = [variable.numpy() for variable in self._weights]
            if not all(map(_same, values, self._in_model)):
                self.set(values)
                self._in_model = list(values)


def _same(value: Array, other: Array | None) -> bool:
    return other is not None and value.tobytes() == other.tobytes()


def _twin(variable: keras.Variable) -> keras.Variable:
    """Return an undistributed copy. Some optimizers choose by the path, so that is kept."""
    with contextlib.ExitStack() as scopes:
        for name in variable.path.split("/")[:-1]:
            scopes.enter_context(keras.name_scope(name))
        twin = keras.Variable(variable.numpy(), dtype=variable.dtype, name=variable.name)
    twin.constraint = variable.constraint
    twin.overwrite_with_gradient = variable.overwrite_with_gradient
    return twin
