import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from problems import (
    Dense,
    Watched,
    classification,
    classifier,
    config,
    curves,
    feed_forward,
    regression,
    split,
    stack,
    with_targets,
)
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from nasrun import ConfigError, DataError, evaluate, load_model
from nasrun.preprocessing import minmaxscaler, minmaxstdscaler, stdscaler
from nasrun.search_spaces import operation

SCALED = {"preprocessing": {"func": stdscaler}}
COLUMNS = ["a", "b", "c", "d"]


def with_inputs(data, change):
    return tuple((change(x), y) for x, y in data)


def history(settings):
    result = evaluate(settings)
    assert result.status == "ok"
    return curves(result)


def test_every_container_gives_the_same_result():
    data = regression()
    frames = with_inputs(data, lambda x: pd.DataFrame(x, columns=COLUMNS))
    forms = [
        with_targets(data, np.ravel),
        with_targets(frames, lambda y: pd.Series(y[:, 0])),
        (frames[0], (frames[1][0][COLUMNS[::-1]], frames[1][1])),
        with_inputs(frames, lambda x: x.astype("Float64")),
        with_inputs(data, lambda x: x.astype(object)),
        with_inputs(data, lambda x: x.tolist()),
        with_inputs(data, lambda x: [x]),
        with_inputs(data, lambda x: {"input_0": tf.constant(x)}),
        {"train": data[0], "valid": data[1]},
    ]
    expected = history(config(data, **SCALED))
    for form in forms:
        assert history(config(form, **SCALED)) == expected


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "longdouble"])
def test_every_numeric_type_gives_the_same_result(dtype):
    data = with_targets(with_inputs(regression(), lambda x: (x > 0) * 1.0), lambda y: abs(y) // 1)
    typed = with_inputs(data, lambda x: x.astype(dtype))
    typed = with_targets(typed, lambda y: y.astype("int8" if dtype == "bool" else dtype))
    assert history(config(typed)) == history(config(data))


def test_every_form_of_label_gives_the_same_result_with_a_scaler():
    names = np.array(["cat", "dog", "eel"])
    forms = [
        (lambda y: np.eye(3)[y], 1),
        (lambda y: np.eye(3, dtype=bool)[y], "1"),
        (lambda y: y, 1),
        (lambda y: (y * 10.0 - 5)[:, None], 5),
        (lambda y: names[y], "dog"),
        (lambda y: pd.Series(names[y], dtype="category"), "dog"),
    ]
    results = [
        history(
            classifier(
                with_targets(classification(), form),
                loss=("categorical_crossentropy", "sparse_categorical_crossentropy")[place % 2],
                class_weights={label: 2},
                hyperparameters={"num_epochs": 10},
                **SCALED,
            )
        )
        for place, (form, label) in enumerate(forms)
    ]
    assert all(result == results[0] for result in results)
    assert results[0]["val_acc"][-1] > 0.7


@pytest.mark.parametrize("labels", [(0, 1), (False, True), (-1, 1), ("no", "yes")])
def test_two_classes_in_one_column_make_a_real_binary_classifier(labels):
    data = with_targets(classification(classes=2), lambda y: np.array(labels)[y])
    watched = Watched(
        classifier(data, loss="binary_crossentropy", hyperparameters={"num_epochs": 12})
    )
    x, y = classification(classes=2)[1]
    assert watched.model.output_shape == (None, 1)
    assert watched.result.objective == np.mean((watched.predict(x)[:, 0] > 0.5) == y) > 0.8


def test_a_label_for_each_position_of_a_sequence():
    x = np.random.default_rng(0).normal(size=(60, 5, 3))
    settings = classifier(split(x, x.argmax(-1), 40), class_weights={0: 2})
    watched = Watched(settings)
    expected = np.mean(watched.predict(x[40:]).argmax(-1) == x[40:].argmax(-1))
    assert watched.result.objective == pytest.approx(expected)


@pytest.mark.parametrize("scaler", [stdscaler, minmaxscaler, minmaxstdscaler])
def test_preprocessing_is_fitted_on_the_training_rows_only(scaler):
    train, valid = regression()
    data = train, (valid[0] * 3 + 50, valid[1] + 9)
    before = [array.copy() for pair in data for array in pair]
    x, y = (scaler().fit(array).transform for array in train)
    by_hand = tuple((x(inputs), y(targets)) for inputs, targets in data)
    ours, expected = history(config(data, preprocessing={"func": scaler})), history(config(by_hand))
    assert ours["val_loss"] == pytest.approx(expected["val_loss"], rel=1e-5)
    assert all(map(np.array_equal, before, [array for pair in data for array in pair]))


def test_each_input_gets_its_own_transformer():
    shared = StandardScaler(copy=False)
    data = with_inputs(regression(), lambda x: [x + 100, x * 9, (x > 0) * 200])
    scalers = [StandardScaler().fit(array).transform for array in data[0][0]]
    by_hand = with_inputs(data, lambda x: [f(each) for f, each in zip(scalers, x, strict=True)])
    settings = {"loss": "msle", "metrics": ["r2"]}
    ours = history(config(data, preprocessing={"func": lambda: shared}, **settings))
    assert ours["loss"] == pytest.approx(history(config(by_hand, **settings))["loss"], rel=1e-5)


def test_a_model_of_scaled_integers_predicts_from_raw_ones(tmp_path):
    data = with_inputs(regression(), lambda x: (x * 30 + 128).astype("uint8"))
    result = evaluate(config(data, log_dir=tmp_path, hyperparameters={"num_epochs": 9}, **SCALED))
    predicted = load_model(result.directory).predict(data[1][0])
    assert 0.8 < result.objective == pytest.approx(r2_score(data[1][1], predicted), abs=1e-5)
    with pytest.raises(DataError, match="Return floats"):
        evaluate(config(data, preprocessing={"func": lambda: PCA(2)}))


EMBEDDED = stack(
    operation(keras.layers.Flatten)(),
    operation(keras.layers.Embedding)(1100, 1),
    operation(keras.layers.Flatten)(),
    Dense(1),
)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_ids_reach_an_embedding_as_they_are(precision):
    ids = np.random.default_rng(0).integers(1000, 1010, (95, 1))
    settings = {"precision": precision, "optimizer": "sgd"}
    data = split(ids, ids % 2 * 5.0, 70)
    watched = Watched(config(data, space=EMBEDDED, hyperparameters=settings, **SCALED))
    trained = np.flatnonzero(watched.final[0] != watched.initial[0])
    assert trained.tolist() == list(range(1000, 1010))


def test_ids_that_float32_would_merge_are_refused():
    ids = np.arange(95)[:, None] + 2**24
    with pytest.raises(DataError, match="ids above 16,777,216"):
        evaluate(config(split(ids, ids / 7, 70), space=EMBEDDED))


def test_ids_given_as_floats_are_refused_only_if_the_preprocessing_would_spoil_them():
    ids = np.arange(95.0)[:, None] % 7
    settings = config(split(ids, ids / 7, 70), space=EMBEDDED)
    with pytest.raises(DataError, match="as an input of integers"):
        evaluate(settings | SCALED)
    assert evaluate(settings | {"preprocessing": {"func": SimpleImputer}}).status == "ok"


def test_padding_that_scaling_would_hide_from_a_mask_is_refused():
    x = np.random.default_rng(0).normal(5, 1, (30, 4, 2))
    x[::2, 2:] = 0
    space = stack(operation(keras.layers.Masking)(), operation(keras.layers.GRU)(2), Dense(1))
    with pytest.raises(DataError, match="x_train is padded with 0"):
        evaluate(config(split(x, x[:, 0, 0], 20), space=space, **SCALED))


def test_a_loader_with_a_seed_of_its_own_gives_every_trial_the_same_split():
    orders = []

    def load():
        orders.append(tf.random.shuffle(tf.range(50), seed=42).numpy().tolist())
        return regression()

    for _ in range(2):
        evaluate(config(load_data={"func": load}))
    assert orders[0] == orders[1]


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        (np.tanh, {"space": stack(Dense(1, "tanh")), **SCALED}),
        (lambda y: (y > 0) * 1.0, SCALED),
        (lambda y: np.hstack([y > 0, y <= 0]) * 1.0, SCALED),
    ],
)
def test_a_target_is_scaled_only_where_that_is_sound(change, keys):
    data = with_targets(regression(), change)
    result = history(config(data, metrics=["r2", "mse"], **keys))
    assert result["val_loss"] == pytest.approx(result["val_mse"], rel=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        Normalizer,
        lambda: PCA(3),
        lambda: make_pipeline(SimpleImputer(), StandardScaler()),
        lambda: FunctionTransformer(lambda x: x[:, [0, 1, 3]]),
    ],
)
def test_a_target_is_standardised_where_the_preprocessing_was_made_for_the_inputs(make):
    data = with_targets(regression(), lambda y: y * 3000 + 1e5)
    result = history(config(data, metrics=["r2", "mse"], preprocessing={"func": make}))
    expected = np.divide(result["val_mse"], data[0][1].var())
    assert result["val_loss"] == pytest.approx(expected, rel=1e-4)


def spoiled(part, side, value, wrap=lambda array: array):
    data = [
        [array.astype(type(value) if isinstance(value, float) else object) for array in pair]
        for pair in regression()
    ]
    data[part][side][7, 2 if side == 0 else 0] = value
    return with_inputs(data, wrap)


def frame(x):
    return pd.DataFrame(x, columns=COLUMNS)


(X, Y), VALID = regression()


@pytest.mark.parametrize("keys", [{}, SCALED])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (spoiled(0, 0, np.nan), "x_train, column 2, row 7 is nan"),
        (spoiled(1, 0, np.inf, frame), "x_valid, column 'c', row 7 is inf"),
        (spoiled(1, 0, 1e300, lambda x: [x * 0, x]), r"x_valid\[1\], column 2, row 7"),
        (spoiled(0, 0, None, frame), "x_train, column 'c', row 7 is nan"),
        (spoiled(0, 0, "n/a", frame), "column 'c', row 7 is 'n/a', not a number"),
        (spoiled(1, 1, np.nan), "y_valid, column 0, row 7"),
        (((np.ma.masked_greater(X, 2), Y), VALID), "x_train.* is nan"),
        (((X[1:], Y), VALID), "y_train has 70 rows, but x_train has 69"),
        (((X[:, 1:], Y), VALID), r"x_valid has the shape \(4,\)"),
        (((X[:0], Y[:0]), VALID), "x_train must be a dense array"),
        (((X * 1j, Y), VALID), "complex"),
        ((([X, X], Y), VALID), "2 training inputs, but 1"),
        (((frame(X), pd.Series(Y[:, 0])[::-1]), VALID), "different orders"),
        (((frame(X), Y), (frame(VALID[0]).rename(columns={"a": "z"}), VALID[1])), r"\['a', 'z'\]"),
        ((X, Y), "A loader returns"),
        ({"train": (X, Y), "validation": VALID}, "Did you mean 'valid'"),
        ({"train": (X, Y, -np.ones(70)), "valid": VALID}, "weights_train"),
    ],
)
def test_bad_data_is_refused_with_its_place(data, message, keys):
    with pytest.raises(DataError, match=message):
        evaluate(config(data, **keys))


def test_an_imputer_may_fill_in_missing_values():
    assert (
        evaluate(config(spoiled(0, 0, np.nan), preprocessing={"func": SimpleImputer})).status
        == "ok"
    )


@pytest.mark.parametrize(
    ("change", "loss", "message"),
    [
        (lambda y: y + 0.5, "categorical_crossentropy", "needs class labels.*row 0"),
        (lambda y: np.eye(3)[y][:, :2], "categorical_crossentropy", "add up to 1"),
        (lambda y: y * 0, "categorical_crossentropy", "two classes"),
        (lambda y: y * 0, "binary_crossentropy", "two classes"),
        (lambda y: y, "binary_crossentropy", "A binary loss needs two classes"),
        (lambda y: y + len(y), "categorical_crossentropy", "none of the labels"),
        (lambda y: pd.Series(["a", "b", None]).iloc[y], "categorical_crossentropy", "has no label"),
    ],
)
def test_labels_that_do_not_suit_the_loss_are_refused(change, loss, message):
    with pytest.raises(DataError, match=message):
        evaluate(classifier(with_targets(classification(), change), loss=loss))


def test_a_loaders_own_random_split_is_the_same_for_every_trial():
    drawn = []

    def load():
        drawn.append(np.random.permutation(9).tolist())
        return regression()

    for seed in (1, 2):
        evaluate(config(load_data={"func": load}, seed=seed))
    assert drawn[0] == drawn[1]


def seen_targets(**keys):
    """Return the targets and the inputs of the rows in each epoch and each validation."""
    seen = []

    def note(y_true, y_pred):
        seen.append((y_true.numpy().ravel(), y_pred.numpy().ravel()))
        return 0

    rows = np.arange(50.0)
    copy = stack(Dense(1, kernel_initializer="ones", trainable=False))
    evaluate(config(split(rows, rows, 37), space=copy, metrics=[note], objective="-loss", **keys))
    return seen[0::2], seen[1::2]


def test_every_row_is_seen_once_an_epoch_in_a_new_order():
    (first, _), (second, _) = seen_targets()[0]
    assert sorted(first) == sorted(second) == list(range(37))
    assert list(first) != list(second)


def test_augmentation_is_new_for_each_example_and_epoch_and_spares_validation():
    def jitter(inputs, outputs, size):
        if outputs[0] > 9:
            outputs = -outputs
        inputs["input_0"] += tf.random.uniform([], 0, size)
        return inputs, outputs

    keys = {"augment": {"func": jitter, "kwargs": {"size": 0.5}}}
    training, validation = seen_targets(**keys)
    shifts = np.concatenate([inputs - abs(targets) for targets, inputs in training])
    assert len(set(shifts)) == 2 * 37
    assert 0 <= shifts.min() < shifts.max() <= 0.5
    assert training[0][0].min() == -36
    assert all(np.array_equal(*pair) for pair in validation)
    np.testing.assert_array_equal(seen_targets(**keys)[0], training)


def test_a_broken_augmenter_is_a_config_error():
    def crop(inputs, outputs):
        return {"input_0": inputs["input_0"][:2]}, outputs

    with pytest.raises(ConfigError, match="augmenter fails"):
        evaluate(config(space=feed_forward(), augment={"func": crop}))


def test_an_augmenter_gets_labels_as_class_indices():
    def relabel(inputs, outputs):
        return inputs, outputs * 0 + 2

    settings = {"num_epochs": 9, "learning_rate": 0.1}
    result = evaluate(classifier(augment={"func": relabel}, hyperparameters=settings))
    assert result.history["acc"][-1] == 1
    assert result.objective == (classification()[1][1] == 2).mean()


@pytest.mark.parametrize("change", [lambda label: label + 1, lambda label: label / 2])
def test_an_augmenter_that_makes_no_class_index_is_refused(change):
    with pytest.raises(ConfigError, match="class indices run from 0 to 2"):
        evaluate(classifier(augment={"func": lambda inputs, outputs: (inputs, change(outputs))}))
