import json
import sys
import zipfile

import keras
import mishaps
import numpy as np
import pandas as pd
import pytest
from problems import (
    Dense,
    classification,
    classifier,
    config,
    feed_forward,
    regression,
    stack,
    with_targets,
)
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.preprocessing import FunctionTransformer, PowerTransformer

from nasrun import DataError, StorageError, evaluate, load_model
from nasrun.preprocessing import minmaxstdscaler, stdscaler
from nasrun.search_spaces import operation

PRICES = tuple((x * 50 + 300, y.ravel() * 900 + 4000) for x, y in regression())


def spoil(epoch, rate):
    return 5.0 if epoch == 3 else rate


@pytest.mark.parametrize("scaler", [stdscaler, minmaxstdscaler, PowerTransformer])
def test_the_loaded_model_reproduces_the_objective_of_the_best_epoch(tmp_path, scaler):
    settings = {
        "num_epochs": 4,
        "replicas": 2,
        "callbacks": {"LearningRateScheduler": {"schedule": spoil}},
    }
    space = stack(Dense(8, "swish"), keras.layers.BatchNormalization(momentum=0.5), Dense(1))
    keys = {"preprocessing": {"func": scaler}, "objective": "val_r2__max", "log_dir": tmp_path}
    result = evaluate(config(PRICES, space=space, hyperparameters=settings, **keys))
    x, y = PRICES[1]
    predicted = load_model(result.directory).predict(x)
    assert (result.best_epoch, predicted.shape) == (3, y.shape)
    assert r2_score(y, predicted) == pytest.approx(result.objective, abs=1e-5)


def test_model_keras_loads_in_plain_keras(tmp_path):
    hooks = {"LambdaCallback": {"on_epoch_end": lambda epoch, logs: None}}
    space = {"class": "nasrun.search_spaces.DenseSkipCoSpace", "kwargs": {"num_layers": 3}}
    result = evaluate(config(log_dir=tmp_path, space=space, hyperparameters={"callbacks": hooks}))
    script = """
import json, sys, warnings, keras, numpy
warnings.simplefilter("error", UserWarning)
model = keras.saving.load_model(sys.argv[1])
assert "nasrun" not in sys.modules
print(model(numpy.array(json.loads(sys.argv[2]))).numpy().tolist())
"""
    x, y = regression()[1]
    output = mishaps.start(script, result.directory / "model.keras", x.tolist()).communicate()[0]
    assert r2_score(y, json.loads(output)) == pytest.approx(result.objective, abs=1e-5)


def test_labels_come_back_as_labels_and_columns_match_by_name(tmp_path):
    names = np.array(["=cat", "dog", "eel"])
    data = tuple((pd.DataFrame(x, columns=list("abcd")), names[y]) for x, y in classification())
    result = evaluate(classifier(data, log_dir=tmp_path, preprocessing={"func": stdscaler}))
    model, (x, y) = load_model(result.directory), data[1]
    assert np.mean(model.predict(x[list("dcba")].assign(extra="text")) == y) == result.objective
    assert model.classes == list(names)
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1, rtol=1e-6)
    for wrong, message in [(x[list("abc")], r"\['d'\]"), (x.where(x.a < 0), "is nan")]:
        with pytest.raises(DataError, match=message):
            model.predict(wrong)


def test_several_inputs_and_outputs_with_logits(tmp_path):
    data = tuple(([x, x > 0], [y, y[:, 0] > 0]) for x, y in regression())
    settings = config(
        data,
        loss=["mse", {"name": "bce", "from_logits": True}],
        metrics={"output_0": "r2", "output_1": ["acc", "auroc"]},
        objective="val_output_1_acc",
        preprocessing={"func": stdscaler},
        log_dir=tmp_path,
    )
    result = evaluate(settings)
    model, (x, y) = load_model(result.directory), data[1]
    values, labels = model.predict(x)
    probabilities = model.predict_proba(x)[1]
    assert r2_score(y[0], values) == pytest.approx(result.history["val_output_0_r2"][-1], abs=1e-5)
    assert (labels.dtype, np.mean(labels == y[1])) == (bool, result.objective)
    assert roc_auc_score(y[1], probabilities) == result.history["val_output_1_auroc"][-1]
    assert 0 < probabilities.min() < probabilities.max() < 1


def test_one_hot_targets_come_back_as_probabilities(tmp_path):
    data = with_targets(classification(), lambda y: np.eye(3)[y])
    result = evaluate(classifier(data, log_dir=tmp_path, space=feed_forward(regression=False)))
    x, y = data[1]
    predicted = load_model(result.directory).predict(x)
    assert np.mean(predicted.argmax(1) == y.argmax(1)) == result.objective


class Squash(TransformerMixin, BaseEstimator):
    def fit(self, x):
        self.size_ = np.abs(x).max()
        return self

    def transform(self, x):
        return np.tanh(x / self.size_)


class Double(keras.Layer):
    def call(self, x):
        return 2 * x


def test_a_users_transformer_and_layer_load_only_when_trusted(tmp_path):
    space = stack(operation(Double)(), Dense(1))
    result = evaluate(config(space=space, preprocessing={"func": Squash}, log_dir=tmp_path))
    for given, missing in [({"Squash": Squash}, "Double"), ({"Double": Double}, "Squash")]:
        with pytest.raises(StorageError, match=rf"(?s)(?=.*custom_objects).*{missing}"):
            load_model(result.directory, given)
    model, (x, y) = (
        load_model(result.directory, {"Double": Double, "Squash": Squash}),
        regression()[1],
    )
    assert r2_score(y, model.predict(x)) == pytest.approx(result.objective, abs=1e-5)


def test_loading_imports_no_recorded_module(tmp_path, monkeypatch):
    result = evaluate(config(space=stack(Dense(1)), log_dir=tmp_path))
    (tmp_path / "planted.py").write_text("import keras\nclass Dense(keras.layers.Dense): pass")
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(result.directory / "model.keras") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    layer = b'"module": "keras.layers", "class_name": "Dense"'
    assert layer in files["config.json"]
    files["config.json"] = files["config.json"].replace(
        layer, layer.replace(b"keras.layers", b"planted")
    )
    with zipfile.ZipFile(result.directory / "model.keras", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    with pytest.raises(StorageError):
        load_model(result.directory)
    assert "planted" not in sys.modules


@pytest.mark.filterwarnings("ignore:The object being serialized")
def test_a_lambda_is_never_loaded_but_its_weights_are(tmp_path):
    space = stack(keras.layers.Lambda(lambda x: 2 * x), Dense(1))
    result = evaluate(config(space=space, log_dir=tmp_path))
    with pytest.raises(StorageError, match="load_weights"):
        load_model(result.directory)
    model, (x, y) = space["class"]((4,), (1,)).sample([]), regression()[1]
    model.load_weights(result.directory / "model.keras")
    assert r2_score(y, model(x)) == pytest.approx(result.objective, abs=1e-5)


def test_a_model_that_keras_cannot_save_keeps_its_score_and_its_weights(tmp_path):
    class Opaque(keras.layers.Dense):
        def get_config(self):
            raise NotImplementedError

    space = stack(operation(Opaque)(1))
    result = evaluate(config(space=space, log_dir=tmp_path))
    assert result.status == "ok"
    with pytest.raises(StorageError, match=r"its weights are in model\.weights\.h5"):
        load_model(result.directory)
    model, (x, y) = space["class"]((4,), (1,)).sample([]), regression()[1]
    model.load_weights(result.directory / "model.weights.h5")
    assert r2_score(y, model(x)) == pytest.approx(result.objective, abs=1e-5)


def test_a_folder_without_a_model_says_why(tmp_path):
    result = evaluate(config(log_dir=tmp_path), lambda epoch, objective: True)
    with pytest.raises(StorageError, match="ended as 'pruned'"):
        load_model(result.directory)
    with pytest.raises(StorageError, match="not the folder of a finished trial"):
        load_model(tmp_path)


def test_a_later_format_is_refused(tmp_path):
    path = evaluate(config(log_dir=tmp_path)).directory / "preprocessing.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    with pytest.raises(StorageError, match="later nasrun"):
        load_model(path.parent)


def test_preprocessing_that_could_never_be_loaded_is_reported(tmp_path):
    doubling = {"func": lambda: FunctionTransformer(lambda values: 2 * values)}
    result = evaluate(config(preprocessing=doubling, log_dir=tmp_path))
    assert (result.status, (result.directory / "model.keras").exists()) == ("ok", True)
    with pytest.raises(StorageError, match="holds a lambda"):
        load_model(result.directory)


@pytest.mark.parametrize("rows", [1, 513, 512 * 140 + 3])
def test_any_number_of_rows_is_predicted_as_keras_does(tmp_path, rows):
    loaded = load_model(evaluate(config(log_dir=tmp_path)).directory)
    x = np.random.default_rng(0).normal(size=(rows, 4))
    np.testing.assert_allclose(loaded.predict(x), loaded.model(x), atol=1e-5)
