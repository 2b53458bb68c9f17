"""Walks over the dicts, lists and tuples that configs are made of."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

KeyPath = tuple[Any, ...]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return a copy of the plain containers in `tree`, with `function` applied to the rest."""
    if type(tree) is dict:
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map_leaves(function, value) for value in tree)
    return function(tree)


def leaves(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield everything in `tree` that is not a plain container, with the keys that lead to it."""
    if type(tree) in (dict, list, tuple):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from leaves(value, (*path, key))
    else:
        yield path, tree


def look_up(tree: Any, path: Sequence[Any]) -> Any:
    """Return what stands at `path`. Raises LookupError if nothing does."""
    for key in path:
        if not isinstance(tree, Mapping | list | tuple):
            raise LookupError(key)
        # JSON turns a dict's integer keys into strings, but not those in a path.
        tree = tree[str(key)] if isinstance(tree, Mapping) and key not in tree else tree[key]
    return tree


def plain(tree: Any) -> Any:
    """Return a copy of `tree` with Python's scalars in place of NumPy's."""
    return map_leaves(lambda leaf: leaf.item() if isinstance(leaf, np.generic) else leaf, tree)


def unwrap(items: Sequence[Any]) -> Any:
    """Return the only item, or else all of them: the form of one input or output, or of several."""
    return items[0] if len(items) == 1 else items
