"""A space of recurrent networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras

from nasrun.errors import ConfigError
from nasrun.search_spaces.blocks import add_heads, chain, dropout_of, either, one_shape, value
from nasrun.search_spaces.graph.nodes import Node
from nasrun.search_spaces.graph.operations import Operation, operation
from nasrun.search_spaces.graph.space import SearchSpace, shape_list
from nasrun.search_spaces.graph.values import DependentNode

_CELLS = {"lstm": operation(keras.layers.LSTM), "gru": operation(keras.layers.GRU)}


@dataclass(eq=False, repr=False)
class RecurrentSpace(SearchSpace):
    """Stacked recurrent layers, for `nasrun.Sequences` or for arrays of (steps, signals).

    It answers at every time step, or only at the last if the targets are vectors. The decisions
    are the cell, the width, the depth and the dropout after each layer. The reference is FRNN's
    network: lstm, 200, 2 and 0.

    Args:
        regression: True for a linear output, False for probabilities, or one for each output.
        cells: Any of `lstm` and `gru`.
        widths: The numbers of units to choose from.
        depths: The numbers of layers to choose from.
        dropouts: The rates to choose from.
    """

    regression: bool | Sequence[bool] = True
    cells: Sequence[str] = ("lstm", "gru")
    widths: Sequence[int] = (32, 64, 128, 200)
    depths: Sequence[int] = (1, 2, 3)
    dropouts: Sequence[float] = (0.0, 0.1, 0.3)

    def __post_init__(self) -> None:
        super().__post_init__()
        one_shape(self, self.input_shape, 2, "inputs of (steps, signals)")
        ranks = {len(shape) for shape in shape_list(self.output_shape)}
        if ranks not in ({1}, {2}):
            raise ConfigError(
                "RecurrentSpace needs targets that are all vectors, or all (steps, values). "
                f"Received: {self.output_shape}."
            )
        self._at_every_step = ranks == {2}
        self._cell = value(self, "cell", self.cells, "lstm", _CELLS)
        self._width = value(self, "width", self.widths, 200)
        self._depth = value(self, "depth", self.depths, 2)
        self._dropout = value(self, "dropout", self.dropouts, 0.0)

    def build(self) -> Self:
        layers: list[Node] = [self.input_nodes[0]]
        for number in range(1, max(self._depth.values) + 1):

            def recurrent(cell: str, width: int, depth: int, number: int = number) -> Operation:
                return _CELLS[cell](width, return_sequences=self._at_every_step or number < depth)

            layer = DependentNode(recurrent, self._cell, self._width, self._depth)
            layers.append(chain(self, layers[-1], layer, DependentNode(dropout_of, self._dropout)))
        last = either(self, self._depth, layers.__getitem__)
        self.output_node = add_heads(self, last, self.regression)
        return self
