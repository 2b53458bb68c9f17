"""Loss terms, flooding, Dice, precision, resampling, and splits that are absent or held out."""

import time

import keras
import numpy as np
import pytest
from problems import (
    Dense,
    Watched,
    assert_same_weights,
    classification,
    classifier,
    config,
    curves,
    regression,
    stack,
)
from sklearn.metrics import r2_score

from nasrun import ConfigError, DataError, Problem, Workers, evaluate, load_model
from nasrun.artifacts.results import read_result
from nasrun.result import Pruner
from nasrun.search_spaces import operation

ONE_STEP = {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 70, "num_epochs": 1}
LINEAR = stack(Dense(4, use_bias=False, name="inner"), Dense(1, use_bias=False))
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


@REPLICAS
def test_accumulating_gradients_is_a_larger_batch(replicas):
    data, common = (
        regression(rows=64),
        {"shuffle_data": False, "replicas": replicas, "momentum": 0.9},
    )
    options = {"name": "sgd", "weight_decay": 0.1, "global_clipnorm": 1.0}
    large = Watched(config(data, hyperparameters=common | {"batch_size": 32, "optimizer": options}))
    small = common | {"batch_size": 8, "optimizer": options, "gradient_accumulation_steps": 4}
    assert_same_weights(Watched(config(data, hyperparameters=small)).final, large.final)


@REPLICAS
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_learns_saves_and_does_not_leak(precision, replicas, tmp_path):
    space = stack(
        Dense(16, "tanh"), operation(keras.layers.BatchNormalization)(momentum=0.5), Dense(1)
    )
    settings = {"num_epochs": 8, "replicas": replicas, "loss_scale": 1024, "learning_rate": 0.03}
    before = evaluate(config(space=space, hyperparameters=settings))
    mixed = config(
        space=space, hyperparameters=settings | {"precision": precision}, log_dir=tmp_path
    )
    result = evaluate(mixed)
    assert 0 < abs(result.objective - before.objective) < 0.03
    loaded, (x, y) = load_model(result.directory), regression()[1]
    assert [each.compute_dtype for each in loaded.model.layers[1:]] == [
        precision,
        precision,
        "float32",
    ]
    assert r2_score(y, loaded.predict(x)) == pytest.approx(result.objective, abs=1e-3)
    assert keras.config.dtype_policy().name == "float32"
    assert curves(evaluate(config(space=space, hyperparameters=settings))) == curves(before)


def test_float16_skips_a_step_that_overflows_and_halves_the_scale():
    settings = ONE_STEP | {"precision": "float16", "loss_scale": 2**22, "num_epochs": 12}
    watched = Watched(config(space=LINEAR, hyperparameters=settings))
    assert_same_weights(watched.epochs[0], watched.initial, tolerance=0)
    assert watched.result.history["loss"][-1] < watched.result.history["loss"][0] / 2


def test_hard_examples_are_drawn_more_often_within_their_class():
    drawn = []

    def note(y_true, y_pred):
        drawn.append(np.ravel(y_true).astype(int))
        return 0

    def difficulty(y_true, y_pred):
        return np.ravel(y_true), np.ravel(y_true) >= 4

    numbers = np.arange(6.0)[:, None]
    settings = {"resample_factor": 4, "resample_by": difficulty, "learning_rate": 1e-9}
    data = {"train": (np.repeat(numbers, 500, 0), np.repeat(numbers, 500, 0))}
    settings |= {"batch_size": 3000, "num_epochs": 9}
    evaluate(config(data, hyperparameters=settings, metrics=[note], objective="-loss"))
    assert np.bincount(drawn[0]).tolist() == [500] * 6
    # The middles of four equal groups of ranks, and then of two.
    weights = 1 + 3 * np.array([1 / 8, 3 / 8, 5 / 8, 7 / 8, 1 / 4, 3 / 4])
    shares = np.bincount(np.concatenate(drawn[1:])) / (8 * 3000)
    assert shares == pytest.approx(weights / weights.sum(), abs=0.008)


def test_by_default_the_examples_with_wrong_labels_are_the_hard_ones():
    (x, y), valid = classification(rows=600)
    y = np.where(np.arange(600) % 5, y, (y + 1) % 3)
    settings = {"num_epochs": 8, "learning_rate": 0.03}
    plain, hard = (
        evaluate(
            classifier(((x, y), valid), hyperparameters=settings | {"resample_factor": factor})
        )
        for factor in (1, 9)
    )
    assert plain.history["acc"][0] == hard.history["acc"][0]
    assert hard.history["acc"][-1] < plain.history["acc"][-1] - 0.07


def test_without_validation_the_training_is_the_same():
    train, _ = regression()
    alone = evaluate(config({"train": train}, objective="r2"))
    assert curves(alone) == {k: v for k, v in curves(evaluate(config())).items() if k[:4] != "val_"}
    with pytest.raises(ConfigError, match="needs a validation set"):
        evaluate(config({"train": train}))


def test_the_test_set_is_reported_for_the_chosen_weights_and_changes_nothing(tmp_path):
    train, valid = regression()
    x, y = valid[0] * 3, -valid[1]
    keys = {
        "preprocessing": {"func": "nasrun.preprocessing.stdscaler"},
        "objective": "-val_r2_gap__min",
    }

    def r2_gap(y_true, y_pred):
        return abs(r2_score(y_true, y_pred) - 0.3)

    keys |= {"metrics": ["r2", r2_gap], "hyperparameters": {"num_epochs": 12}}
    result = evaluate(
        config({"train": train, "valid": valid, "test": (x, y)}, log_dir=tmp_path, **keys)
    )
    assert curves(result) == curves(evaluate(config(**keys)))
    assert result.best_epoch < 12
    assert result.test["r2"] == pytest.approx(r2_score(y, load_model(result.directory).predict(x)))
    assert read_result(result.directory).test == result.test


def test_a_class_that_only_the_test_set_has_is_refused_before_training():
    train, (x, y) = classification()
    with pytest.raises(DataError, match="y_test holds 3"):
        evaluate(classifier({"train": train, "valid": (x, y), "test": (x, y + 1)}))


def test_a_trial_can_go_on_from_its_best_epoch(tmp_path):
    def gap(y_true, y_pred):
        return abs(r2_score(y_true, y_pred) - 0.3)

    keys = {"metrics": [gap], "objective": "-val_gap__min", "log_dir": tmp_path, "job_id": 0}
    made = config(hyperparameters={"num_epochs": 12}, **keys)
    first, epochs = evaluate(made), []
    again = evaluate(made | {"resume": "best"}, lambda epoch, _: epochs.append(epoch))
    assert epochs == list(range(first.best_epoch + 1, 13)) != []
    assert curves(again) == curves(first)
    made["hyperparameters"]["learning_rate"] = 1e-4
    slower = evaluate(made | {"resume": "best"}).history["learning_rate"]
    assert slower == [0.01] * first.best_epoch + [1e-4] * len(epochs)


@REPLICAS
def test_l2_decay_joins_the_gradient(replicas):
    plain, decayed = (
        Watched(
            config(
                space=LINEAR, hyperparameters=ONE_STEP | {"l2_decay": each, "replicas": replicas}
            )
        )
        for each in (0, 2)
    )
    assert_same_weights(
        decayed.final, [a - 0.2 * b for a, b in zip(plain.final, plain.initial, strict=True)]
    )
    assert decayed.result.history["loss"] == plain.result.history["loss"]


@pytest.mark.parametrize("trouble", [lambda: 1 / 0, lambda: time.sleep(60)], ids=["error", "hang"])
def test_trouble_with_the_test_set_changes_no_score(trouble, tmp_path):
    def own(y_true, y_pred):
        return trouble() if len(y_true) == 3 else 0

    train, (x, y) = regression()
    data = {"train": train, "valid": (x, y), "test": (x[:3], y[:3])}
    with Workers(1) as workers:
        made = config(data, metrics=["r2", own], limits={"seconds": 8}, log_dir=tmp_path)
        result = workers.submit(made).result()
    assert (result.status, result.test) == ("ok", {})
    assert result.objective == pytest.approx(evaluate(config()).objective, abs=1e-5)
    assert "test set could not be measured" in read_result(result.directory).error
    assert load_model(result.directory).model


def test_a_drivers_pruner_spares_a_trial_that_has_used_its_steps():
    made = config(hyperparameters={"num_epochs": 9, "num_steps": 7})
    assert evaluate(made, Pruner(lambda epoch, _: epoch == 2)).status == "ok"
