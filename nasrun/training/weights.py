"""The weights while they train: outside the model, and in one buffer where that is possible."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from nasrun._tf.paths import PlainPath
from nasrun._tf.random_state import IsolatedRandomState
from nasrun.data.arrays import Array
from nasrun.distribution.placement import Placement
from nasrun.model.network import Network

_SEED_STRIDE = 1_000_003


class Weights:
    """Holds a model's values while the graph trains them. The model only lends its layers.

    Attributes:
        buffers: What the optimizer updates: one flat variable, or one for each of the model's.
        state: The values of `stateful`: frozen weights, moving statistics and seeds.
        replacements: How often `set` has been called.
    """

    def __init__(
        self, network: Network, seeds: keras.random.SeedGenerator, path: PlainPath, flat: bool
    ) -> None:
        self._network, self._path, model = network, path, network.model
        if path.needs_variables(network.layers):
            network.allocate()
        self.trainable: list[keras.Variable] = model.trainable_variables
        self.stateful: list[keras.Variable] = [*model.non_trainable_variables, seeds.state]
        self.state = [tf.constant(variable.numpy()) for variable in self.stateful]
        weights = set(map(id, network.weights))
        self._are_seeds = [id(variable) not in weights for variable in self.stateful]
        self._shapes = [tuple(variable.shape) for variable in self.trainable]
        self.sizes = [math.prod(shape) for shape in self._shapes]
        self.is_flat = (
            flat
            and len({variable.dtype for variable in self.trainable}) == 1
            and not any(each.constraint or each.overwrite_with_gradient for each in self.trainable)
        )
        if self.is_flat:
            values = np.concatenate([variable.numpy().ravel() for variable in self.trainable])
            self.buffers = [keras.Variable(values, dtype=values.dtype, name="weights")]
        else:
            self.buffers = [_undistributed(variable) for variable in self.trainable]
        self._in_model: list[Array | None] = [None] * len(network.weights)
        self.replacements, self._is_shown = 0, False

    def views(self, buffers: Sequence[Any]) -> list[Any]:
        """Return a tensor for each trainable variable, given the buffers' values."""
        if not self.is_flat:
            return list(buffers)
        return self._path.reshape(tf.split(buffers[0], self.sizes), self._shapes)

    def state_for(self, replica: int, state: Sequence[Any]) -> list[Any]:
        """Return the state with seeds of the replica's own, so that dropout masks differ."""
        return [
            tf.add(value, [replica * _SEED_STRIDE, 0]) if replica and is_seed else value
            for is_seed, value in zip(self._are_seeds, state, strict=True)
        ]

    def get(self) -> list[Array]:
        """Return a copy of the current values of `Network.weights`."""
        values = [buffer.numpy() for buffer in self.buffers]
        if self.is_flat:
            places = zip(itertools.accumulate(self.sizes), self.sizes, self._shapes, strict=True)
            values = [values[0][end - size : end].reshape(shape) for end, size, shape in places]
        pairs = zip(self._are_seeds, self.state, strict=True)
        return values + [np.array(value) for is_seed, value in pairs if not is_seed]

    def set(self, values: Sequence[Array]) -> None:
        """Replace the current weights with ones that `get` gave."""
        self.replacements += 1
        count = len(self.trainable)
        trainable, rest = list(values[:count]), iter(values[count:])
        if self.is_flat:
            trainable = [np.concatenate([value.ravel() for value in trainable])]
        pairs = zip(self._are_seeds, self.state, strict=True)
        self.restore([trainable, [value if is_seed else next(rest) for is_seed, value in pairs]])

    def snapshot(self) -> list[list[Array]]:
        """Return everything, seeds too, for a checkpoint."""
        return [[each.numpy() for each in self.buffers], [each.numpy() for each in self.state]]

    def restore(self, snapshot: list[list[Array]]) -> None:
        for buffer, value in zip(self.buffers, snapshot[0], strict=True):
            buffer.assign(value)
        self.state = [tf.constant(value) for value in snapshot[1]]

    def copy_to_model(self) -> None:
        """Give the model the current weights."""
        self._network.allocate()
        for place, value in enumerate(self.get()):
            if not _same(value, self._in_model[place]):
                self._network.weights[place].assign(value)
                self._in_model[place] = value

    def keep_in_model(self) -> None:
        """Keep the model up to date from now on."""
        self._is_shown = True
        self.copy_to_model()

    @contextlib.contextmanager
    def in_model(self) -> Iterator[None]:
        """Let the block see the current weights in the model, and take over what it changes.

        Copying may wait until a block first uses a variable. From then on a graph may hold it.
        """
        if self._is_shown:
            self.copy_to_model()
            yield
        else:
            with self._path.before_use(self._network.weights, self.keep_in_model):
                yield
        if self._is_shown:
            values = [variable.numpy() for variable in self._network.weights]
            if not all(map(_same, values, self._in_model)):
                self.set(values)
                self._in_model = list(values)


@dataclass(frozen=True)
class TrialState:
    """A network on its devices, with the weights and the random state of one training."""

    network: Network
    placement: Placement
    weights: Weights
    random_state: IsolatedRandomState


def _same(value: Array, other: Array | None) -> bool:
    return other is not None and value.tobytes() == other.tobytes()


def _undistributed(variable: keras.Variable) -> keras.Variable:
    """Return a copy. Some optimizers choose by the path, so that is kept."""
    with contextlib.ExitStack() as scopes:
        for name in variable.path.split("/")[:-1]:
            scopes.enter_context(keras.name_scope(name))
        copy = keras.Variable(variable.numpy(), dtype=variable.dtype, name=variable.name)
    copy.constraint = variable.constraint
    copy.overwrite_with_gradient = variable.overwrite_with_gradient
    return copy
