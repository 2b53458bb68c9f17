"""Reads configs and problems from files, and applies `--set` to them."""

import json
import os
import runpy
import string
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ConfigSpace.hyperparameters import Hyperparameter
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nasrun._tf.startup import import_tensorflow
from nasrun._util.text import read_text
from nasrun._util.trees import map_leaves
from nasrun.config import Config
from nasrun.errors import ConfigError, NasrunError, describe, suggest
from nasrun.problem import Problem, with_settings


def read_config(path: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the mapping in a YAML or JSON file. Its dotted names may mean modules beside it."""
    _let_imports_find(path)
    try:
        content = read_text(path)
        config = json.loads(content) if path.suffix.lower() == ".json" else _from_yaml(content)
    except (OSError, ValueError, YAMLError) as error:
        raise ConfigError(f"Cannot read {path}. {describe(error)}") from error
    if not isinstance(config, dict):
        raise ConfigError(f"{path} must hold keys with values, such as 'loss: mse'.")
    config = overridden(config, overrides)
    if isinstance(config.get("log_dir"), str):
        try:
            config["log_dir"] = string.Template(config["log_dir"]).substitute(os.environ)
        except (KeyError, ValueError) as error:
            raise ConfigError(f"log_dir names the variable {error}, which is not set.") from None
    return config


def read_problem(path: Path, overrides: Sequence[str] = ()) -> Problem:
    """Return the problem of a script, or that of a config with `ranges`."""
    if path.suffix.lower() == ".py":
        return _from_script(path)
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        raise ConfigError(f"{path.name} is no .py, .yaml or .json file. A table needs --target.")
    config, problem = read_config(path, overrides), Problem()
    ranges = config.pop("ranges", None) or {}
    if not isinstance(ranges, dict):
        raise ConfigError(f"'ranges' maps names to ranges. Received: {ranges!r}.")
    problem = with_settings(problem, config)
    for name, value in ranges.items():
        problem.add_hyperparameter(_short_form(name, value), name)
    return problem


def with_overrides(problem: Problem, overrides: Sequence[str]) -> Problem:
    """Return the problem as `--set` changes it."""
    changes, searched = [*map(_parsed, overrides)], problem.hyperparameter_names
    fixed = {key: value for key, value in changes if key in searched}
    # A range may have been passed anywhere, under any keyword.
    config = map_leaves(
        lambda leaf: fixed.get(leaf.name, leaf) if isinstance(leaf, Hyperparameter) else leaf,
        problem.space,
    )
    for key, value in changes:
        if key not in fixed:
            _set(config, key, value)
    return with_settings(problem, config)


def overridden(config: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply each `dotted.key=value`. A key that no config has is taken as a hyperparameter."""
    for key, value in map(_parsed, overrides):
        _set(config, key, value)
    return config


def _set(config: dict[str, Any], key: str, value: Any) -> None:
    path = key.split(".")
    if path[0] not in (*Config.keys(), "id"):
        path.insert(0, "hyperparameters")
    section = config
    for part in path[:-1]:
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise ConfigError(f"Cannot set {key}: {part!r} is {section!r}, and has no keys.")
    section[path[-1]] = value


def _parsed(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    path = [part.strip() for part in key.split(".")]
    if not equals or not all(path):
        raise ConfigError(f"--set takes key=value, as in num_epochs=5. Received: {override!r}.")
    try:
        return ".".join(path), _from_yaml(text)
    except (ValueError, YAMLError) as error:
        raise ConfigError(f"Cannot read the value in --set {override}. {error}") from error


def _from_yaml(content: str) -> Any:
    # YAML 1.2, in which 1e-3 is a number and "no" is a word. A repeated key is an error.
    try:
        return YAML(typ="safe", pure=True).load(content)
    except (LookupError, TypeError, RecursionError) as error:  # for odd tags, keys and depths
        raise ValueError(describe(error)) from error


def _short_form(name: str, value: Any) -> Any:
    if not isinstance(value, dict) or "mu" in value:
        return value
    known = ("low", "high", "log")
    for key in sorted(value.keys() - set(known), key=str):
        raise ConfigError(f"The range {name!r} has the key {key!r}. {suggest(key, known)}")
    return value.get("low"), value.get("high"), "log-uniform" if value.get("log") else "uniform"


def _from_script(path: Path) -> Problem:
    _let_imports_find(path)
    import_tensorflow()  # before the script does, noisily
    try:
        names = runpy.run_path(str(path), run_name="problem_script")
    except NasrunError:
        raise
    except Exception as error:
        raise ConfigError(f"Cannot run {path}. {describe(error)}") from error
    problems = {name: each for name, each in names.items() if isinstance(each, Problem)}
    if "problem" not in problems and len(problems) != 1:
        raise ConfigError(f"{path} must make a nasrun.Problem called 'problem' at its top level.")
    return problems.get("problem") or problems.popitem()[1]


def _let_imports_find(path: Path) -> None:
    sys.path[:0] = [str(path.absolute().parent), str(Path.cwd())]
