"""Splits that are absent or held out, and how a trial ends or goes on."""

import time

import pytest
from problems import (
    classification,
    classifier,
    config,
    curves,
    regression,
)
from sklearn.metrics import r2_score

from nasrun import ConfigError, DataError, evaluate, load_model
from nasrun.artifacts.result_files import read_result
from nasrun.result import Pruner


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


@pytest.mark.parametrize("trouble", [lambda: 1 / 0, lambda: time.sleep(60)], ids=["error", "hang"])
def test_trouble_with_the_test_set_changes_no_score(trouble, tmp_path, warm_worker):
    def own(y_true, y_pred):
        return trouble() if len(y_true) == 3 else 0

    train, (x, y) = regression()
    data = {"train": train, "valid": (x, y), "test": (x[:3], y[:3])}
    made = config(data, metrics=["r2", own], limits={"seconds": 8}, log_dir=tmp_path)
    result = warm_worker.submit(made).result()
    assert (result.status, result.test) == ("ok", {})
    assert result.objective == pytest.approx(evaluate(config()).objective, abs=1e-5)
    assert "test set could not be measured" in read_result(result.directory).error
    assert load_model(result.directory).model


def test_a_drivers_pruner_spares_a_trial_that_has_used_its_steps():
    made = config(hyperparameters={"num_epochs": 9, "num_steps": 7})
    assert evaluate(made, Pruner(lambda epoch, _: epoch == 2)).status == "ok"
