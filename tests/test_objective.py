import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasrun import ConfigError
from nasrun._util.history_keys import HistoryKey, HistoryKeys, canonical
from nasrun.config import Penalty
from nasrun.objective import Penalties, parse_objective
from nasrun.training.history import TrainingHistory

METRICS = [HistoryKey(name, canonical(name)) for name in ("accuracy", "mse", "r2", "auroc")]
KEYS = HistoryKeys([[*METRICS, HistoryKey("own", None)]])
IMPROVES = {"val_accuracy": max, "val_r2": max, "val_mse": min, "loss": min}


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("val_acc", "val_accuracy"),
        ("val_categorical_accuracy", "val_accuracy"),
        ("val_mean_squared_error", "val_mse"),
        ("MeanSquaredError", "mse"),
        ("val_R2Score", "val_r2"),
        ("lr", "learning_rate"),
    ],
)
def test_any_spelling_finds_the_recorded_metric(spelling, name):
    assert KEYS.find(spelling, "It is").name == name
    function = parse_objective(lambda history: history[spelling][-1], KEYS)
    assert function.value({name: [3, 5, 7]}, epoch=1) == 5


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("val_mse", "-val_mse"),
        ("-val_acc", "val_acc"),
        ("-val_mse__max", "-val_mse__min"),
        ("val_mse__min", "-val_mse__min"),
        ("val_r2__min", "val_r2__max"),
        ("val_loss__last", "-val_loss__last"),
        ("-val_own__max", "-val_own__min"),
        ("n_parameters", "-n_parameters"),
    ],
)
def test_an_objective_that_would_reward_the_worst_is_refused(wrong, right):
    with pytest.raises(ConfigError, match=f"Write '{right}'"):
        parse_objective(wrong, KEYS)
    assert parse_objective(right, KEYS).key is not None


@given(
    st.sampled_from(["", "-"]),
    st.sampled_from(sorted(IMPROVES)),
    st.sampled_from(["", "__min", "__max", "__last"]),
    st.lists(st.floats(-9, 9), min_size=1, max_size=5),
)
def test_an_accepted_objective_prefers_the_better_epoch(minus, key, suffix, values):
    better = IMPROVES[key]
    sound = bool(minus) == (better is min) and suffix in ("", "__last", f"__{better.__name__}")
    if not sound:
        with pytest.raises(ConfigError, match="reward the worst"):
            parse_objective(minus + key + suffix, KEYS)
        return
    objective = parse_objective(minus + key + suffix, KEYS)
    history = TrainingHistory(objective, n_parameters=1, may_be_replaced=False)
    for value in values:
        history.add_epoch({"loss": 0.0, key: value}, True, [])
    epoch = history.best and history.best[0]
    reduced = values[-1] if suffix in ("", "__last") else better(values)
    assert objective.value({key: values}, -1 if epoch is None else epoch) == (
        -reduced if minus else reduced
    )


@given(st.text("-_valr2mxin \n", max_size=14))
def test_any_text_is_an_objective_or_a_config_error(text):
    try:
        parse_objective(text, KEYS)
    except ConfigError:
        assert not re.fullmatch(r"(val_)?r2(__max)?", text)
    else:
        assert re.fullmatch(r"(val_)?r2(__max)?|lr(__max)?|-lr(__min)?", text)


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        ("val_output_1_acc__max", Penalties(-1, -10, -math.inf)),
        ("output_0_auroc", Penalties(-1, -10, -math.inf)),
        ("val_output_0_r2_score", Penalties(-10, -10, -10)),
        ("-val_output_1_mse", Penalties(-math.inf, -math.inf, -math.inf)),
        (len, Penalties(-math.inf, -math.inf, -math.inf)),
    ],
)
def test_penalties_follow_the_metric_behind_the_name(objective, expected):
    parsed = parse_objective(
        objective, HistoryKeys([METRICS, METRICS], losses=["output_0_loss", "output_1_loss"])
    )
    assert Penalties.choose(parsed, Penalty()) == expected
    changed = Penalties.choose(parsed, Penalty(failed=-3))
    assert (changed.unbuildable, changed.failed) == (expected.unbuildable, -3)
