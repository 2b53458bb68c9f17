"""`--set`, on any text."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from searches import small_problem

from nasrun import ConfigError
from nasrun.cli.config_files import overridden, with_overrides
from nasrun.config import Config

WORDS = st.text("abcxyz_019", min_size=1)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text("a é:#'1.")
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner))
PIECES = st.sampled_from(
    [
        *".=[]{}:,'\"!&*|>#%@`-? \n\t\0",
        *("loss", "seed", "limits", "seconds", "kwargs", "search_space", "num_epochs", "callbacks"),
        *(
            "1",
            "1e-3",
            ".nan",
            "null",
            "2024-13-45",
            "0x",
            "!!int",
            "!!python/name:os.system",
            "<<",
        ),
    ]
)


def usual():
    functions = {"load_data": {"func": "os.getcwd"}, "search_space": {"class": "os.getcwd"}}
    return functions | {"loss": "mse", "objective": "-loss", "hyperparameters": {"num_epochs": 2}}


@given(st.lists(WORDS, min_size=1, max_size=3), VALUES)
def test_a_value_written_as_json_arrives_and_nothing_else_changes(path, value):
    expected, nested = usual(), value
    for key in reversed(path):
        nested = {key: nested}
    expected["hyperparameters"] |= nested
    assert overridden(usual(), [f"{'.'.join(path)}={json.dumps(value)}"]) == expected


@given(
    st.sampled_from(["", "seed=", "limits.seconds=", "num_epochs="]), st.lists(PIECES, max_size=7)
)
def test_any_text_is_applied_or_is_a_config_error(start, pieces):
    try:
        assert Config.parse(overridden(usual(), [start + "".join(pieces)])).load_data
    except ConfigError as error:
        assert len(str(error)) > 20  # noqa: PT017


@pytest.mark.parametrize("text", ["seed={[1]: 2}", "seed=[" * 400, "seed=!!int ''", "seed=!!set 1"])
def test_odd_yaml_is_a_config_error(text):
    with pytest.raises(ConfigError):
        Config.parse(overridden(usual(), [text]))


@given(st.text("ab.=[]{}:,'&*!<-1e ", max_size=12))
def test_any_override_sets_a_value_or_is_refused(text):
    try:
        config = overridden({"hyperparameters": {"a": 1}}, [text])
    except ConfigError:
        assert not re.fullmatch(r"[ab]=[ab1]*", text)
    else:
        assert "=" in text
        assert text.partition("=")[0].split(".")[0].strip() in config["hyperparameters"]


def test_a_range_is_fixed_by_its_name_wherever_it_was_passed():
    problem = small_problem()
    problem.search_space("os.getcwd", num_layers=problem.add_hyperparameter((1, 3), "depth"))
    fixed = with_overrides(problem, ["depth=2"])
    assert fixed.hyperparameter_names == ["momentum", "optimizer"]
    assert fixed.space["search_space"]["kwargs"] == {"num_layers": 2}
    assert "depth" not in fixed.space["hyperparameters"]
    with pytest.raises(ConfigError, match="optimizer cannot be fixed while the problem has"):
        with_overrides(problem, ["optimizer=sgd"])
