"""A config with ranges in it, and the config that it becomes for given values."""

from collections.abc import Mapping
from typing import Any

from ConfigSpace.hyperparameters import Hyperparameter

from nasrun._util.options import import_if_dotted
from nasrun._util.signatures import keyword_parameters
from nasrun._util.trees import leaves, map_leaves, plain
from nasrun.declaration.ranges import Range
from nasrun.errors import ConfigError


def ranges_in(declared: Mapping[str, Any], added: Mapping[str, Range]) -> dict[str, Range]:
    """Return every range that was added or passed somewhere, sorted by name."""
    found = dict(added)
    for _, leaf in leaves(dict(declared)):
        if isinstance(leaf, Hyperparameter) and found.setdefault(leaf.name, leaf) != leaf:
            raise ConfigError(f"Two different ranges are both called {leaf.name!r}.")
    return dict(sorted(found.items()))


def place_ranges(declared: Mapping[str, Any], ranges: Mapping[str, Range]) -> dict[str, Any]:
    """Return an independent template, in which a range passed nowhere applies by its name."""
    template: dict[str, Any] = map_leaves(lambda leaf: leaf, dict(declared))
    passed = ranges_in(declared, {})
    for name, searched in ranges.items():
        if name not in passed:
            section = template if name == "loss" else template["hyperparameters"]
            if ranges_in({name: section.get(name)}, {}):
                raise ConfigError(
                    f"Nothing uses the searched {name!r}: another range has its place."
                )
            section[name] = searched
    for path, leaf in list(leaves(template)):
        if isinstance(leaf, Hyperparameter):
            template.setdefault("searched", {}).setdefault(leaf.name, []).append(list(path))
    return template


def fill(tree: Any, values: Mapping[str, Any]) -> Any:
    """Return the template with values in place of ranges.

    An inactive range is left out, so that the usual default applies. Where it cannot be left
    out, it gives its own default.
    """
    if isinstance(tree, Hyperparameter):
        return plain(values.get(tree.name, tree.default_value))
    if type(tree) in (list, tuple):
        return type(tree)(fill(item, values) for item in tree)
    if type(tree) is not dict:
        return tree
    return _fill_options(tree, values, tree.get("name"))


def _fill_options(options: dict[Any, Any], values: Mapping[str, Any], callee: Any) -> Any:
    filled = {}
    for key, item in options.items():
        if isinstance(item, Hyperparameter) and item.name not in values:
            if not _is_required(callee, key):
                continue
        if type(item) is dict and (key == "kwargs" or callable(key)):
            owner = key if callable(key) else options.get("func", options.get("class"))
            filled[key] = _fill_options(item, values, owner)
        else:
            filled[key] = fill(item, values)
    return filled


def _is_required(callee: Any, key: Any) -> bool:
    callee = import_if_dotted(callee)
    parameter = keyword_parameters(callee).get(key) if callable(callee) else None
    return key == "name" or (parameter is not None and parameter.default is parameter.empty)
