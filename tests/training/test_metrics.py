"""Metrics are those of the whole set, in the target's units, as scikit-learn gives them."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import (
    Dense,
    Watched,
    classification,
    classifier,
    config,
    feed_forward,
    regression,
    split,
    stack,
    with_targets,
)
from sklearn import metrics

from nasrun import ConfigError, DataError, evaluate
from nasrun.components.accumulators import R2Accumulator
from nasrun.preprocessing import stdscaler


def scored(settings):
    """Return the last epoch's values, and the validation predictions behind them."""
    seen = {}

    def keep_with_pred(history):
        seen.update(history)
        return 0

    assert evaluate(settings | {"objective": keep_with_pred}).status == "ok"
    return {key: value[-1] for key, value in seen.items() if type(value) is list}, seen["y_pred"]


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e6, 0.5), (4000, 3000)])
def test_regression_metrics_equal_scikit_learns_in_the_targets_units(offset, scale):
    data = with_targets(regression(valid=1025), lambda y: np.hstack([y, y**2]) * scale + offset)
    names = ["r2", "mse", "MeanAbsoluteError", "rmse", "mape", keras.metrics.R2Score(name="fit")]
    last, predicted = scored(config(data, metrics=names, preprocessing={"func": stdscaler}))
    truth = data[1][1]
    assert abs(predicted.mean() - truth.mean()) < 10 * scale
    assert last["val_r2"] == last["val_fit"] == pytest.approx(metrics.r2_score(truth, predicted))
    assert last["val_mse"] == pytest.approx(metrics.mean_squared_error(truth, predicted))
    assert last["val_rmse"] == pytest.approx(last["val_mse"] ** 0.5)
    assert last["val_MeanAbsoluteError"] == pytest.approx(np.abs(truth - predicted).mean())
    assert last["val_mape"] == pytest.approx(100 * np.abs(1 - predicted / truth).mean(), rel=0.02)
    scaled_error = (truth - predicted) / data[0][1].std(axis=0)
    assert last["val_loss"] == pytest.approx(np.square(scaled_error).mean(), rel=1e-4)


def test_training_metrics_cover_every_row_once_despite_a_small_last_batch():
    data = regression(rows=65)
    watched = Watched(config(data, hyperparameters={"learning_rate": 1e-30}))
    expected = metrics.r2_score(data[0][1], watched.predict(data[0][0]))
    assert watched.result.history["r2"] == pytest.approx([expected] * 2, abs=1e-6)


@given(st.integers(0, 2**31), st.integers(1, 40), st.sampled_from([0, 1e6]))
def test_r2_does_not_depend_on_the_chunks(seed, size, offset):
    truth, predicted = np.random.default_rng(seed).normal(offset, 1, (2, 40, 3))
    truth[:, 2] = 0.1
    tally = R2Accumulator()
    for start in range(0, 40, size):
        tally.add(truth[start : start + size], predicted[start : start + size])
    expected = metrics.r2_score(truth[:, :2], predicted[:, :2]) * 2 / 3
    assert tally.result() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("form", ["one-hot", "column", "logit"])
def test_rank_metrics_are_the_positive_class_with_four_percent_positives(form):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4))
    y = (x[:, 0] + rng.normal(size=900) > 2.45).astype(int)
    settings = classifier(
        split(x, np.eye(2)[y] if form == "one-hot" else y, 300),
        loss={
            "one-hot": "categorical_crossentropy",
            "column": "binary_crossentropy",
            "logit": keras.losses.BinaryCrossentropy(from_logits=True),
        }[form],
        space=feed_forward(regression=form == "logit"),
        metrics=["aucpr", "auroc", "acc"],
    )
    last, predicted = scored(settings)
    truth, score = y[300:], predicted[:, -1]
    assert predicted.shape[1] == (2 if form == "one-hot" else 1)
    assert last["val_aucpr"] == pytest.approx(metrics.average_precision_score(truth, score))
    assert last["val_aucpr"] < 0.6
    assert last["val_auroc"] == pytest.approx(metrics.roc_auc_score(truth, score))
    assert last["val_acc"] == metrics.accuracy_score(truth, score > (0 if form == "logit" else 0.5))


def test_metrics_of_several_classes():
    def median_confidence(y_true, y_pred):
        return keras.ops.median(
            keras.ops.sum(keras.ops.one_hot(keras.ops.cast(y_true, "int32"), 3) * y_pred, axis=1)
        )

    data = classification(valid=701)
    top_two = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_two")
    names = [
        *(
            "accuracy",
            "balanced_accuracy",
            "auroc",
            "aucpr",
            "sparse_perplexity",
            "categorical_accuracy",
            top_two,
        ),
        *({"name": "f1_score", "average": "macro"}, keras.metrics.MeanIoU(3), median_confidence),
    ]
    last, predicted = scored(classifier(data, metrics=names))
    truth, labels = data[1][1], predicted.argmax(axis=1)
    expected = {
        "accuracy": metrics.accuracy_score(truth, labels),
        "categorical_accuracy": metrics.accuracy_score(truth, labels),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, labels),
        "auroc": metrics.roc_auc_score(np.eye(3)[truth], predicted),
        "aucpr": metrics.average_precision_score(np.eye(3)[truth], predicted),
        "sparse_perplexity": np.exp(-np.log(predicted[np.arange(701), truth]).mean()),
        "top_two": metrics.top_k_accuracy_score(truth, predicted, k=2),
        "f1_score": metrics.f1_score(truth, labels, average="macro"),
        names[-2].name: metrics.jaccard_score(truth, labels, average="macro"),
        "median_confidence": np.median(predicted[np.arange(701), truth]),
    }
    assert {name: last[f"val_{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert float(top_two.count) == 0


def test_the_perplexity_of_ten_equally_likely_classes_is_ten():
    settings = classifier(
        split(np.ones((40, 2)), np.arange(40) % 10, 20),
        space=stack(Dense(10, "softmax", kernel_initializer="zeros", trainable=False)),
        metrics=["sparse_perplexity"],
        objective="-val_sparse_perplexity",
    )
    assert evaluate(settings).objective == pytest.approx(-10)


def test_a_metric_that_cannot_be_measured_is_refused():
    with pytest.raises(ConfigError, match="needs class labels"):
        evaluate(config(metrics=["r2", "acc"]))
    binary = with_targets(classification(), lambda y: y == 1)
    with pytest.raises(ConfigError, match="Use 'acc'"):
        evaluate(classifier(binary, loss="bce", metrics=["categorical_accuracy"]))
    one_class = (binary[0], (binary[1][0], binary[1][1] * 0))
    with pytest.raises(DataError, match="two classes in y_valid"):
        evaluate(classifier(one_class, loss="bce", metrics=["acc", "auroc"]))


@pytest.mark.parametrize(
    ("loss", "regression"),
    [
        ("sparse_categorical_crossentropy", False),
        ("bce", False),
        ({"name": "bce", "from_logits": True}, True),
    ],
)
def test_keras_metrics_of_two_classes_are_the_positive_class_from_probabilities(loss, regression):
    x = np.random.default_rng(0).normal(size=(600, 4))
    y = (x[:, 0] + x[:, 1] ** 2 > 2) * 1
    names = ["precision", "recall", "auc", "false_positives", "f1_score"]
    settings = {"num_epochs": 9, "learning_rate": 0.02}
    keys = {"loss": loss, "space": feed_forward(regression=regression), "arch_seq": [4]}
    last, predicted = scored(
        classifier(split(x, y, 300), metrics=names, hyperparameters=settings, **keys)
    )
    truth, labels = y[300:], predicted[:, -1] > (0 if regression else 0.5)
    assert 0 < last["val_recall"] == pytest.approx(metrics.recall_score(truth, labels)) != 1
    assert last["val_precision"] == pytest.approx(metrics.precision_score(truth, labels))
    assert last["val_false_positives"] == (labels > truth).sum()
    assert last["val_auc"] == pytest.approx(
        metrics.roc_auc_score(truth, predicted[:, -1]), abs=0.01
    )
    average = "macro" if predicted.shape[1] == 2 else "binary"
    assert last["val_f1_score"] == pytest.approx(metrics.f1_score(truth, labels, average=average))


def test_own_functions_get_integer_labels_as_fit_gives_them():
    def hits(y_true, y_pred):
        return y_true.numpy() == y_pred.numpy().argmax(1)

    def loss(y_true, y_pred):
        return keras.losses.sparse_categorical_crossentropy(y_true, y_pred)

    def hits_with_pred(history):
        return np.mean(history["y_true"] == history["y_pred"].argmax(1) + 5)

    data = with_targets(classification(), lambda y: y + 5)
    own = evaluate(classifier(data, loss=loss, metrics=["acc", hits], objective=hits_with_pred))
    assert own.history["val_hits"] == own.history["val_acc"]
    assert own.objective == own.history["val_acc"][-1]
    assert own.history["loss"] == pytest.approx(evaluate(classifier()).history["loss"], rel=1e-5)
    with pytest.raises(ConfigError, match="with your own loss the metric 'acc'"):
        evaluate(classifier(loss=loss, metrics=[], objective="-val_loss"))


def test_a_metric_does_not_turn_ratings_into_classes():
    with pytest.raises(ConfigError, match="needs class labels"):
        evaluate(config(classification(), metrics=["r2", "acc"]))


def test_a_loss_that_is_used_as_a_metric_is_minimised():
    with pytest.raises(ConfigError, match="Write '-val_own'"):
        evaluate(config(metrics=[keras.losses.Huber(name="own")], objective="val_own"))


@pytest.mark.parametrize("options", [{}, {"sparse_y_true": False, "sparse_y_pred": False}])
@pytest.mark.parametrize("loss", ["binary_crossentropy", "categorical_crossentropy"])
def test_mean_iou_is_the_mean_jaccard_score(loss, options):
    data, metric = classification(classes=2), {"name": "mean_iou", "num_classes": 2, **options}
    values, predicted = scored(classifier(data, loss=loss, metrics=[metric]))
    expected = metrics.jaccard_score(data[1][1], predicted[:, -1] > 0.5, average="macro")
    assert values["val_mean_iou"] == pytest.approx(expected)


def test_a_metric_that_takes_its_shape_from_the_data_suits_several_outputs():
    data = with_targets(classification(), lambda y: [y, y % 2])
    metric = {"name": "f1_score", "average": "macro"}
    values, predicted = scored(classifier(data, metrics=[metric]))
    for index, truth in enumerate(data[1][1]):
        expected = metrics.f1_score(truth, predicted[index].argmax(axis=1), average="macro")
        assert values[f"val_output_{index}_f1_score"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("steps", [(), (5,)])
def test_the_correlation_of_one_column_is_across_rows(steps):
    x = np.random.default_rng(0).normal(size=(60, *steps, 3))
    data = split(x, x[..., :1] - x[..., 1:2], 40)
    values, predicted = scored(config(data, metrics=["pearson_correlation"]))
    expected = np.corrcoef(data[1][1].ravel(), predicted.ravel())[0, 1]
    assert values["val_pearson_correlation"] == pytest.approx(expected, abs=1e-5)


def test_a_metric_of_logits_gets_the_log_odds_of_two_classes():
    data = classification(valid=300, classes=2)
    names = [{"name": "auc", "from_logits": True}, {"name": "precision", "thresholds": 0}]
    loss = {"name": "categorical_crossentropy", "from_logits": True}
    values, logits = scored(classifier(data, loss=loss, metrics=names, space=feed_forward()))
    truth, odds = data[1][1], logits[:, 1] - logits[:, 0]
    assert values["val_auc"] == pytest.approx(metrics.roc_auc_score(truth, odds), abs=0.005)
    assert values["val_precision"] == pytest.approx(metrics.precision_score(truth, odds > 0))


def test_a_function_with_the_name_of_an_error_is_minimised():
    def neg_mean_absolute_error(y_true, y_pred):
        return -metrics.mean_absolute_error(y_true, y_pred)

    settings = config(metrics=[metrics.mean_absolute_error, neg_mean_absolute_error])
    with pytest.raises(ConfigError, match="Write '-val_mean_absolute_error'"):
        evaluate(settings | {"objective": "val_mean_absolute_error"})
    result = evaluate(settings | {"objective": "val_neg_mean_absolute_error"})
    assert result.objective == -result.history["val_mean_absolute_error"][-1]
