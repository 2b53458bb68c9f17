"""Further terms of the loss, flooding, and Dice."""

import keras
import numpy as np
import pytest
from problems import (
    LINEAR,
    ONE_STEP,
    Dense,
    Watched,
    assert_same_weights,
    config,
    regression,
    stack,
)

from nasrun import ConfigError, Problem, evaluate

REPLICAS = pytest.mark.parametrize("replicas", [1, 2])


def copying(inputs, features, power=2):
    return (inputs - features[0]) ** power


def bias(y_true, y_pred):
    return keras.ops.square(keras.ops.mean(y_pred - y_true))


@REPLICAS
@pytest.mark.parametrize(("flood", "sign"), [(0, 1), (0.01, 1), (100, -1)])
def test_terms_and_flooding_give_the_losses_and_the_step_of_arithmetic(flood, sign, replicas):
    terms = {
        "copy": {"func": copying, "weight": 0.3, "features": ["inner"]},
        "bias": {"func": bias},
    }
    settings = ONE_STEP | {"flood_level": flood, "replicas": replicas}
    watched = Watched(config(space=LINEAR, hyperparameters=settings, loss_terms=terms))
    (x, y), (x_valid, y_valid) = regression()

    def parts(x, y, first, second):
        error = x @ first @ second - y
        return np.mean(error**2), np.mean((x - x @ first) ** 2), error.mean() ** 2

    first, second = watched.initial
    main, copy, shift = parts(x, y, first, second)
    history = {name: np.ravel(values)[0] for name, values in watched.result.history.items()}
    assert [history[f"{name}_loss"] for name in ("output_0", "copy", "bias")] == pytest.approx(
        [main, copy, shift], rel=1e-4
    )
    assert history["loss"] == pytest.approx(
        abs(main - flood) + flood + 0.3 * copy + shift, rel=1e-5
    )
    unflooded = np.dot(parts(x_valid, y_valid, *watched.final), [1, 0.3, 1])
    assert history["val_loss"] == pytest.approx(unflooded, rel=1e-4)

    error = x @ first @ second - y
    slope = 2 * (sign * error + error.mean()) / len(x)
    to_first = x.T @ (slope @ second.T + 0.3 * 2 * (x @ first - x) / x.size)
    assert_same_weights(
        watched.final, [first - 0.1 * to_first, second - 0.1 * (x @ first).T @ slope]
    )


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ({"func": copying, "features": ["iner"]}, "Did you mean 'inner'"),
        ({"func": copying}, "lists the layers"),
        ({"func": bias, "wieght": 2}, "Did you mean 'weight'"),
        ({"func": lambda y_pred: y_pred[:, :, :]}, "The loss term 'own' fails"),
    ],
)
def test_a_bad_term_is_named(term, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(config(space=LINEAR, loss_terms={"own": term}))


def test_a_terms_weight_and_an_optimizers_option_can_be_searched():
    problem = Problem(seed=1)
    problem.load_data(regression)
    problem.search_space(LINEAR["class"])
    problem.loss("mse")
    problem.loss_term(copying, weight=problem.add_hyperparameter([0.0, 5.0], "w"), features="inner")
    problem.add_hyperparameter([0.5, 0.999], "beta_2")
    problem.objective("-val_loss")
    with pytest.raises(ConfigError, match="loss itself is searched"):
        evaluate(problem.gen_config())
    problem.metrics(["r2"])
    problem.objective("val_r2")
    results = [
        evaluate(problem.gen_config([], each)) for each in ([0.5, 0.0], [0.5, 5.0], [0.999, 5.0])
    ]
    assert len({each.objective for each in results}) == 3
    assert "val_copying_loss" in results[0].history


@REPLICAS
def test_dice_is_taken_for_each_volume(replicas):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 3, 3, 3, 2))
    y = x[..., :1] > np.linspace(-1, 9, 12).reshape(-1, 1, 1, 1, 1) % 3
    settings = {"batch_size": 5, "replicas": replicas}
    keys = {"loss": "soft_dice", "metrics": ["dice"], "objective": "val_dice"}
    space = stack(Dense(1, "sigmoid"))
    watched = Watched(
        config(((x, y), (x[:7], y[:7])), space=space, hyperparameters=settings, **keys)
    )
    pairs = zip(watched.predict(x[:7]), y[:7], strict=True)
    dice = np.mean([(2 * (p * t).sum() + 0.01) / (p.sum() + t.sum() + 0.01) for p, t in pairs])
    history = watched.result.history
    assert [history["val_dice"][-1], 1 - history["val_loss"][-1]] == pytest.approx(
        [dice] * 2, abs=1e-6
    )
    assert history["dice"] == pytest.approx(1 - np.array(history["loss"]), abs=1e-6)
