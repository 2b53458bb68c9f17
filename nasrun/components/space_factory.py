"""From a config's `search_space` to a space for the data's shapes."""

import inspect
from collections.abc import Callable

from nasrun._util.signatures import (
    keyword_parameters,
    name_of,
    takes_any_keyword,
)
from nasrun.components.binding import HyperparameterBinder
from nasrun.config import SpaceCall
from nasrun.errors import ArchitectureError, ConfigError
from nasrun.search_spaces.graph.space import SearchSpace, Shapes
from nasrun.search_spaces.graph.values import ValueNode

SpaceFactory = Callable[[Shapes, Shapes, int | None], SearchSpace]


def resolve_space(declared: SpaceCall, binder: HyperparameterBinder) -> SpaceFactory:
    """Check a space's keywords, and return a function that builds it for given shapes."""
    func, names = declared.func, keyword_parameters(declared.func)
    by_name = "input_shape" in names or len(names) < 2
    if clash := sorted(declared.kwargs.keys() & {"input_shape", "output_shape"}):
        raise ConfigError(f"The space's {clash[0]} comes from the data, and cannot be given.")
    given = declared.kwargs | dict.fromkeys(("input_shape", "output_shape") if by_name else ())
    call, blame = binder.bind(func, given, ("search_space",), positional=0 if by_name else 2)
    takes_seed = "seed" in names or (inspect.isclass(func) and takes_any_keyword(func))

    def make(input_shape: Shapes, output_shape: Shapes, seed: int | None) -> SearchSpace:
        seeded = {"seed": seed} if takes_seed and "seed" not in given else {}
        with blame(f"Cannot build {name_of(func)}.", ArchitectureError):
            if by_name:
                space = call(input_shape=input_shape, output_shape=output_shape, **seeded)
            else:
                space = call(input_shape, output_shape, **seeded)
            if not isinstance(space, SearchSpace):
                raise TypeError(f"It gave {space!r}, which is not a SearchSpace.")
            if all(
                node in space.input_nodes or isinstance(node, ValueNode) for node in space.nodes
            ):
                space.build()
        return space

    return make
