"""From a config's `search_space` to a space for the data's shapes."""

import inspect
from collections.abc import Callable
from typing import Any

from nasrun._util.signatures import (
    HyperparameterBinder,
    keyword_parameters,
    name_of,
    takes_any_keyword,
)
from nasrun.errors import ConfigError, NasrunError, describe
from nasrun.search_spaces.graph.space import SearchSpace, Shapes
from nasrun.search_spaces.graph.values import ValueNode

MakeSpace = Callable[[Shapes, Shapes, int | None], SearchSpace]


def space_maker(func: Any, given: dict[str, Any], keywords: HyperparameterBinder) -> MakeSpace:
    """Check a space's keywords, and return a function that builds it for given shapes."""
    names = keyword_parameters(func)
    by_name = "input_shape" in names or len(names) < 2
    shapes = dict.fromkeys(("input_shape", "output_shape") if by_name else ())
    if clash := sorted(given.keys() & {"input_shape", "output_shape"}):
        raise ConfigError(f"The space's {clash[0]} comes from the data, and cannot be given.")
    options = keywords.bind(func, given | shapes, positional=0 if by_name else 2)

    def make(input_shape: Shapes, output_shape: Shapes, seed: int | None) -> SearchSpace:
        takes_seed = "seed" in names or (inspect.isclass(func) and takes_any_keyword(func))
        seeded = ({"seed": seed} if takes_seed else {}) | options
        try:
            if by_name:
                space = func(**seeded | {"input_shape": input_shape, "output_shape": output_shape})
            else:
                space = func(input_shape, output_shape, **seeded)
            if not isinstance(space, SearchSpace):
                raise ConfigError(f"{name_of(func)} gave {space!r}, which is not a SearchSpace.")
            if all(
                node in space.input_nodes or isinstance(node, ValueNode) for node in space.nodes
            ):
                space.build()
        except NasrunError:
            raise
        except Exception as error:
            raise ConfigError(f"Cannot build {name_of(func)}. {describe(error)}") from error
        return space

    return make
