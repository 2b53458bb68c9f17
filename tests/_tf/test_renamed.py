"""If a library renames or removes a private name, a trial raises or is right. It never scores."""

import ast
import inspect
import json

import keras
import numpy as np
import problems
import pytest
import tensorflow as tf
from keras import layers
from keras.src.backend.common import masking
from keras.src.ops.function import Function
from problems import Dense, classifier, config, curves, split, stack

from nasrun import NasrunError, Sequences, evaluate
from nasrun._tf import paths, private
from nasrun.distribution import multi_worker
from nasrun.search_spaces import operation

SOURCE = inspect.getsource(private)
WITHOUT_UNDERSCORE = {
    *("GLOBAL_STATE_TRACKER", "FunctionCallOptions", "function_call_options", "clear_kernel_cache"),
    *("inner_loop", "call_fn", "compiled", "captures", "momentums", "input_tensors", "arguments"),
    *("__internal__", "tf_convert", "dismantle_func_graph"),
}
# Without these, a graph is freed later, or an op may use more threads.
HARMLESS = {
    "_gradient_op_type",
    "_resource_tensor_inputs",
    "_unfeedable_tensors",
    "_ZN10tensorflow26",
}
FIELDS = {ast.Attribute: "attr", ast.Constant: "value", ast.keyword: "arg"}


def words_of(tree):
    """Yield each node that names something of another module, and the field with that name."""
    return ((node, FIELDS[type(node)]) for node in ast.walk(tree) if type(node) in FIELDS)


def private_names():
    words = {str(getattr(node, field)) for node, field in words_of(ast.parse(SOURCE))}
    assert words >= WITHOUT_UNDERSCORE
    return sorted({each for each in words if each[:1] == "_" != each[1:2]} | WITHOUT_UNDERSCORE)


def forget_what_was_found():
    paths.FAST.forget_traces()
    for function in vars(private).values():
        getattr(function, "cache_clear", int)()


@pytest.fixture
def afresh():
    forget_what_was_found()
    yield
    forget_what_was_found()


def rename(name, monkeypatch):
    """Let nasrun ask for another name, which to it is the same as if the library had changed."""
    tree, namespace = ast.parse(SOURCE), {"__name__": private.__name__}
    for node, field in words_of(tree):
        if getattr(node, field) == name:
            setattr(node, field, f"{name}Renamed")
    exec(compile(tree, private.__file__, "exec"), namespace)
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            old, new = (inspect.unwrap(each[node.name]) for each in (vars(private), namespace))
            monkeypatch.setattr(old, "__code__", new.__code__)


class LogWeights(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["size"] = sum(np.abs(each).sum() for each in self.model.get_weights())


def dense():
    space = stack(Dense(4, "swish"), operation(layers.Dropout)(0.2), Dense(3, "softmax"))
    return classifier(space=space, hyperparameters={"callbacks": [LogWeights, "ModelCheckpoint"]})


def masked():
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 5, (40, 3)) * (np.arange(3) < rng.integers(1, 4, (40, 1)))
    space = stack(
        operation(layers.Embedding)(5, 3, mask_zero=True),
        operation(layers.BatchNormalization)(),
        Dense(1),
    )
    settings = {"replicas": 2, "optimizer": "rmsprop", "momentum": 0.5, "warmup_from_zero": True}
    return config(split(ids, ids[..., None] / 5, 32), space=space, hyperparameters=settings)


def sequences():
    x = [np.random.default_rng(steps).normal(size=(steps, 2)) for steps in (7, 3, 5)]
    data = Sequences(x, [each.sum(axis=1) for each in x], chunk=3)
    space = stack(operation(layers.LSTM)(2, return_sequences=True), Dense(1))
    settings = {"optimizer": "sgd", "momentum": 0.5, "warmup_from_zero": True}
    return config((data, data), space=space, hyperparameters=settings)


def piped():
    def load():
        train, valid = problems.regression(rows=32)
        endless = tf.data.Dataset.from_tensor_slices(train).repeat().filter(lambda x, y: True)
        return endless.take(32).map(jitter), valid

    def jitter(x, y):
        return x + tf.random.normal([4], 0, 0.1, x.dtype), y

    def initial(shape, dtype):
        return tf.random.normal(shape)

    space = stack(Dense(3, kernel_initializer=initial), layers.Lambda(tf.nn.silu), Dense(1))
    return config(load_data={"func": load}, space=space, augment={"func": lambda x, y: (x, -y)})


TRIALS = (dense, masked, sequences, piped)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    results = {make: evaluate(make() | {"log_dir": folder}) for make in TRIALS}
    assert [(each.status, each.error) for each in results.values()] == [("ok", None)] * 4
    return results


def count_errors(expected, folder):
    errors = 0
    for make, right in expected.items():
        try:
            result = evaluate(make() | {"log_dir": folder})
        except (NasrunError, AttributeError):
            errors += 1
            continue
        assert (result.status, result.error) == ("ok", None), result.traceback
        for name, values in curves(right).items():
            assert result.history[name] == pytest.approx(values, rel=1e-5), (make, name)
    return errors


@pytest.mark.parametrize("name", [each for each in private_names() if each != "_context_handle"])
def test_a_renamed_name_raises_or_changes_nothing(expected, afresh, name, monkeypatch, tmp_path):
    rename(name, monkeypatch)
    # That some trial raises also shows that these trials reach the name.
    assert (count_errors(expected, tmp_path) > 0) == (name not in HARMLESS)


def test_a_renamed_name_raises_before_a_cluster_is_joined(afresh, monkeypatch):
    rename("_context_handle", monkeypatch)
    cluster = {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}
    task = {"type": "worker", "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": task}))
    multi_worker._join.cache_clear()
    with pytest.raises(AttributeError, match="_context_handleRenamed"):
        evaluate(config(strategy="multi_worker"))


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (layers.BatchNormalization, "_moments"),
        (layers.Layer, "_flatten_layers"),
        (layers.RNN, "inner_loop"),
        (layers.LSTM, "get_initial_state"),
        (Function, "_run_through_graph"),
    ],
)
def test_a_name_that_keras_itself_misses_raises(
    expected, afresh, owner, name, monkeypatch, tmp_path
):
    monkeypatch.delattr(next(each for each in owner.__mro__ if name in vars(each)), name)
    monkeypatch.setenv("NASRUN_FAST_PATH", "0")
    assert count_errors(expected, tmp_path) > 0


def test_a_mask_under_another_name_is_still_found(expected, afresh, monkeypatch, tmp_path):
    get, put = masking.get_tensor_attr, masking.set_tensor_attr
    monkeypatch.setattr(masking, "get_tensor_attr", lambda tensor, _: get(tensor, "_moved"))
    monkeypatch.setattr(
        masking, "set_tensor_attr", lambda tensor, _, mask: put(tensor, "_moved", mask)
    )
    assert count_errors(expected, tmp_path) == 0
    assert private.mask_and_logits_names()[0] == "_moved"
