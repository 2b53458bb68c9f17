"""Scaling rules, warmups and schedules against arithmetic, and budgets in steps."""

import math

import keras
import numpy as np
import pytest
from problems import Watched, assert_same_weights, config, curves, regression

from nasrun import ConfigError, evaluate

FOUR_STEPS = regression(rows=64)
TIMES = np.arange(24)
EPOCHS = TIMES // 4


def rates_of(**settings):
    rates = []

    class Note(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            rates.append(float(self.model.optimizer.learning_rate))

    settings = {"num_epochs": 6, "learning_rate": 1.0, "optimizer": "adadelta"} | settings
    settings["callbacks"] = [settings.get("callbacks"), Note]
    assert evaluate(config(FOUR_STEPS, hyperparameters=settings)).error is None
    return rates


def half_wave(shares):
    return (1 + np.cos(math.pi * np.asarray(shares))) / 2


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"name": "step", "every": 2, "factor": 0.5}, np.repeat([1, 0.5, 0.25], 8)),
        ({"name": "step", "every": 20, "unit": "step"}, [1] * 20 + [0.1] * 4),
        ({"name": "multi_step", "milestones": [5, 1]}, [1] * 4 + [0.1] * 16 + [0.01] * 4),
        ({"name": "table", "factors": {"2": 0.25, 4: 0.125}}, np.repeat([1, 0.25, 0.125], 8)),
        ({"name": "exponential", "factor": 0.97}, 0.97**EPOCHS),
        ("cosine", half_wave(TIMES / 24)),
        (
            {"name": "cosine", "length": 3, "floor": 0.2},
            0.2 + 0.8 * half_wave(np.minimum(TIMES / 12, 1)),
        ),
        ({"name": "cosine_restarts", "length": 2}, half_wave(TIMES % 8 / 8)),
        (
            {"name": "cosine_restarts", "length": 4, "growth": 2, "unit": "step"},
            half_wave([*np.arange(4) / 4, *np.arange(8) / 8, *np.arange(12) / 16]),
        ),
    ],
)
def test_each_schedule_is_its_formula(schedule, expected, replicas):
    assert rates_of(lr_schedule=schedule, replicas=replicas) == pytest.approx(expected, abs=1e-7)


def test_a_cosine_spans_the_budget_that_ends_first():
    assert rates_of(lr_schedule="cosine", num_steps=999) == pytest.approx(
        half_wave(TIMES / 24), abs=1e-7
    )


def test_scaling_warmup_schedule_cap_and_plateau_compose():
    cuts = {"ReduceLROnPlateau": {"min_delta": 1e9, "patience": 2, "factor": 0.5}}
    rates = rates_of(
        replicas=2,
        batch_size=8,
        lsr_batch_size=True,
        callbacks=cuts,
        base_batch_size=1,
        lr_scaling="sqrt",
        max_learning_rate=3,
        warmup_from_zero=True,
        warmup_steps=6,
        lr_schedule={"name": "exponential", "factor": 0.9},
    )
    planned = np.minimum(3, 4 * np.minimum(1, (TIMES + 1) / 6) * 0.9**EPOCHS)
    assert rates == pytest.approx(planned * np.where(EPOCHS >= 4, 0.5, 1))


@pytest.mark.parametrize(("rule", "peak"), [("linear", 4), ("sqrt", 2), ("none", 1)])
def test_the_peak_follows_the_global_batch(rule, peak):
    rates = rates_of(base_batch_size=4, lr_scaling=rule, warmup_lr=True, warmup_epochs=2)
    assert rates == pytest.approx([*np.linspace(1, peak, 8), *[peak] * 16])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr_schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"lr_schedule": {"name": "step", "evry": 2}}, "Did you mean 'every'"),
        ({"lr_schedule": {"name": "exponential", "factor": 0}}, "factor"),
        ({"base_batch_size": 8, "lsr_learning_rate": True}, "Use one"),
        ({"warmup_steps": 8, "warmup_epochs": 1}, "or as warmup_epochs"),
        ({"lr_scaling": "sqrt"}, "needs a base_batch_size"),
        ({"warmup_steps": 8}, "nothing scales the rate"),
        ({"resample_by": lambda y_true, y_pred: y_true}, "resample_factor is 1"),
        ({"beta_3": 0.9}, "Did you mean 'beta_"),
    ],
)
def test_a_mistake_is_named(settings, message):
    with pytest.raises(ConfigError, match=message):
        evaluate(config(hyperparameters=settings))


def in_steps(**settings):
    made = config(hyperparameters=settings)
    del made["hyperparameters"]["num_epochs"]
    return made


@pytest.mark.parametrize(
    ("settings", "validations"),
    [
        ({"num_steps": 20}, 4),
        ({"num_steps": 20, "steps_per_epoch": 3}, 7),
        ({"num_steps": 20, "steps_per_epoch": 12}, 2),
        ({"num_steps": 20, "min_steps_per_epoch": 6}, 2),
    ],
)
def test_where_epochs_end_does_not_change_the_training(settings, validations):
    by_passes, by_steps = (
        Watched(config(hyperparameters={"num_epochs": 4})),
        Watched(in_steps(**settings)),
    )
    assert len(by_steps.result.history["val_r2"]) == validations
    assert_same_weights(by_steps.final, by_passes.final, tolerance=0)


def test_a_budget_in_steps_resumes_in_the_middle_of_a_pass(tmp_path):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    settings = {"steps_per_epoch": 3, "resample_factor": 4}
    evaluate(in_steps(num_steps=12, **settings) | keys)
    resumed = evaluate(in_steps(num_steps=21, **settings) | keys)
    assert curves(resumed) == curves(evaluate(in_steps(num_steps=21, **settings)))
    with pytest.raises(ConfigError, match="21 steps are trained"):
        evaluate(in_steps(num_steps=20, **settings) | keys)


def test_a_cosine_over_the_whole_budget_cannot_be_extended(tmp_path):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    evaluate(in_steps(num_steps=5, lr_schedule="cosine") | keys)
    with pytest.raises(ConfigError, match="schedule_budget"):
        evaluate(in_steps(num_steps=9, lr_schedule="cosine") | keys)
