import collections
import csv
import json
import signal

import keras
import mishaps
import numpy as np
import problems
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from problems import Dense, assert_same_weights, config, curves, regression, split, stack
from resumable import resumable

from nasrun import ConfigError, StorageError, evaluate, load_model
from nasrun.artifacts.checkpoint_file import read_checkpoint, write_checkpoint
from nasrun.search_spaces import ConstantNode, SearchSpace, operation


def assert_same_trial(ours, theirs):
    assert (curves(ours), ours.objective) == (curves(theirs), theirs.objective)
    assert ours.best_epoch == theirs.best_epoch
    weights = [load_model(each.directory).model.get_weights() for each in (ours, theirs)]
    assert_same_weights(*weights, tolerance=0)
    states = [read_checkpoint(each.directory / "checkpoint.npz")["loop"] for each in (ours, theirs)]
    assert_same_weights(states[0]["optimizer"], states[1]["optimizer"], tolerance=0)


def counting_epochs(settings):
    epochs = []
    return evaluate(settings, lambda epoch, objective: epochs.append(epoch)), epochs


def test_a_trial_killed_in_the_warmup_resumes_into_the_unbroken_run(tmp_path):
    flag = tmp_path / "kill"
    flag.touch()
    script = """
import sys, nasrun, resumable
nasrun.run(resumable.resumable(sys.argv[1], "broken", kill=(3, sys.argv[2]), seed=None))
"""
    assert mishaps.start(mishaps.with_keras(script), tmp_path, flag).wait() == -signal.SIGKILL
    flag.unlink()
    resumed, epochs = counting_epochs(resumable(tmp_path, "broken", kill=(3, str(flag)), seed=None))
    assert epochs[0] in (2, 3)
    assert_same_trial(resumed, evaluate(resumable(tmp_path, "whole", seed=resumed.seed)))
    log = csv.DictReader((resumed.directory / "training.csv").read_text().splitlines())
    assert [float(row["loss"]) for row in log] == resumed.history["loss"]


@pytest.mark.parametrize(("optimizer", "objective"), [("adam", "val_r2__max"), ("lamb", "val_r2")])
def test_a_finished_trial_extended_step_by_step_equals_the_long_run(tmp_path, optimizer, objective):
    keys = {"optimizer": optimizer, "objective": objective}
    done = 0
    for epochs in (2, 5, 7, 30, 30, 40):
        extended, trained = counting_epochs(resumable(tmp_path, "short", epochs, **keys))
        assert trained == list(range(done + 1, len(extended.history["loss"]) + 1))
        done = len(extended.history["loss"])
        if epochs in (5, 40):
            assert_same_trial(extended, evaluate(resumable(tmp_path, epochs, epochs, **keys)))
    assert 7 < done < 30
    assert extended.history["learning_rate"][-1] < 0.02
    earlier = json.loads((extended.directory / "result.json").read_text())["earlier"]
    assert [each["hyperparameters"]["num_epochs"] for each in earlier] == [2, 5, 7, 30, 30]


def test_a_pruned_trial_goes_on_and_a_finished_one_gives_its_predictions_again(tmp_path):
    def error_with_pred(history):
        return -np.abs(history["y_true"] - history["y_pred"]).mean()

    settings = config(hyperparameters={"num_epochs": 4}, objective=error_with_pred)
    stored = settings | {"log_dir": tmp_path, "job_id": 0, "resume": True}
    assert evaluate(stored, lambda epoch, objective: epoch == 2).status == "pruned"
    runs = [counting_epochs(stored) for _ in range(2)]
    assert [epochs for _, epochs in runs] == [[3, 4], []]
    assert runs[0][0].objective == runs[1][0].objective == evaluate(settings).objective


def test_limits_verbosity_and_replicas_may_change(tmp_path):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    evaluate(config(**keys))
    scaled = {"lsr_batch_size": True, "lsr_learning_rate": True, "replicas": 2, "verbose": 1}
    settings = scaled | {"batch_size": 8, "learning_rate": 0.005, "num_epochs": 3}
    result, epochs = counting_epochs(
        config(hyperparameters=settings, limits={"seconds": 99}, **keys)
    )
    expected = evaluate(config(hyperparameters={"num_epochs": 3}))
    assert (epochs, result.objective) == ([3], pytest.approx(expected.objective, abs=1e-5))


def changed_data(change):
    (x, y), valid = regression()
    return (change(x), y), valid


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": changed_data(lambda x: x[::-1])}, "data.train was"),
        ({"data": changed_data(lambda x: np.where(x == x[9, 1], x + 1e-9, x))}, "data.train was"),
        ({"hyperparameters": {"learning_rate": 0.02}}, "learning_rate was 0.01, and is now 0.02"),
        ({"hyperparameters": {"replicas": 2, "lsr_batch_size": True}}, "batch_size was 16"),
        ({"hyperparameters": {"optimizer": "sgd"}}, "optimizer was not set, and is now 'sgd'"),
        ({"hyperparameters": {"num_epochs": 1}}, "2 epochs are trained"),
        ({"loss": "mae"}, "loss was 'mse'"),
        ({"seed": 2}, "seed was 1"),
        ({"arch_seq": [1]}, r"arch_seq was \[2\]"),
        ({"job_id": None}, "needs the trial's log_dir and job_id"),
    ],
)
def test_resuming_as_another_trial_is_refused_and_changes_nothing(tmp_path, changes, message):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True, "arch_seq": [2]}
    folder = evaluate(config(**keys)).directory
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(ConfigError, match=message):
        evaluate(config(**keys | changes))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_damaged_checkpoint_is_named(tmp_path):
    settings = config(log_dir=tmp_path, job_id=0, resume=True)
    path = evaluate(settings).directory / "checkpoint.npz"
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(StorageError, match=r"checkpoint\.npz"):
        evaluate(settings)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
TREES = st.recursive(
    SCALARS | st.sets(SCALARS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(SCALARS, inner),
    max_leaves=12,
)


@given(TREES)
def test_a_checkpoint_gives_back_what_it_was_given(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "tree.npz"
    rng = np.random.default_rng(1)
    write_checkpoint(path, {"tree": tree, "rng": rng, "recent": collections.deque([1], 2)})
    state = read_checkpoint(path)
    assert (state["tree"], state["recent"].maxlen) == (tree, 2)
    assert state["rng"].random() == rng.random()


def test_a_failed_extension_loses_nothing(tmp_path):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    first = evaluate(config(**keys))
    history = (first.directory / "history.csv").read_text()
    failed = evaluate(config(hyperparameters={"num_epochs": 6}, limits={"parameters": 5}, **keys))
    assert (failed.status, (first.directory / "history.csv").read_text()) == ("too_large", history)
    earlier = json.loads((first.directory / "result.json").read_text())["earlier"]
    assert earlier[0]["history"] == first.history
    with pytest.warns(UserWarning, match="from before it was resumed"):
        load_model(first.directory)
    assert evaluate(config(**keys)).objective == first.objective


def test_averaged_weights_that_are_swapped_in_each_epoch_can_be_extended(tmp_path):
    def settings(epochs, job_id):
        optimizer = {"name": "adam", "use_ema": True, "ema_momentum": 0.9}
        swap = {"SwapEMAWeights": {"swap_on_epoch": True}}
        given = {"optimizer": optimizer, "callbacks": swap, "num_epochs": epochs}
        return config(hyperparameters=given, log_dir=tmp_path, job_id=job_id, resume=True)

    short = evaluate(settings(2, "extended"))
    extended = evaluate(settings(4, "extended"))
    assert_same_trial(extended, evaluate(settings(4, "whole")))
    assert short.objective == pytest.approx(extended.history["val_r2"][1], abs=1e-5)


class Milestones(keras.callbacks.Callback):
    def __init__(self, epochs):
        super().__init__()
        self.epochs = epochs


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda value: {"loss": keras.losses.Huber(value)}, r"loss\.delta was 1"),
        (lambda value: {"hyperparameters": {"callbacks": Milestones([value])}}, r"epochs was \[1"),
    ],
)
def test_a_change_inside_an_object_is_refused(tmp_path, make, message):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    for _ in range(2):
        evaluate(config(**keys, **make(1.0)))
    with pytest.raises(ConfigError, match=message):
        evaluate(config(**keys, **make(2.0)))


def test_a_checkpoint_keeps_the_type_of_a_mapping(tmp_path):
    state = {"seen": collections.defaultdict(list, a=[1]), "counts": collections.Counter("aab")}
    write_checkpoint(tmp_path / "state.npz", state)
    restored = read_checkpoint(tmp_path / "state.npz")
    assert restored == state
    assert (restored["seen"]["new"], restored["counts"]["new"]) == ([], 0)


class Scale(keras.Layer):
    def call(self, x):
        return x * NUMBERS["layer"]


NUMBERS = {}


def editable(data=None, **keys):
    """Return a config whose functions read `NUMBERS`, so that their code stays the same."""

    def power(y_true, y_pred):
        return abs(y_true - y_pred) ** NUMBERS["loss"]

    def gap(y_true, y_pred):
        return abs(y_true - y_pred) + NUMBERS["metric"]

    def size(y_pred):
        return y_pred**2 * NUMBERS["term"]

    NUMBERS.update(loss=2, metric=0, term=0.1, layer=1, units=3)
    made = {
        "space": {"class": lambda a, b: network_of(NUMBERS["units"])["class"](a, b)},
        "loss": power,
        "loss_terms": {"size": {"func": size}},
        "metrics": [gap],
        "objective": "-loss",
    }
    return config(data, job_id=0, resume=True, **made | keys)


def network_of(units):
    return stack(Dense(units, "tanh"), operation(Scale)(), Dense(1))


SWAPS = {"use_ema": True, "callbacks": {"SwapEMAWeights": {}}}


@pytest.mark.parametrize(
    ("keys", "edit", "message"),
    [
        ({}, {"loss": 1.5}, "val_loss was"),
        ({}, {"metric": 0.01}, "because val_gap was"),
        ({}, {"term": 0.2}, "val_size_loss was"),
        ({}, {"layer": 1.1}, "val_loss was"),
        ({}, {"units": 4}, "no longer has the weights"),
        ({"hyperparameters": SWAPS}, {"loss": 1.5}, "val_loss was"),
        ({"data": {"train": regression()[0]}}, {"loss": 1.5}, "because loss was"),
    ],
)
def test_an_edit_that_changes_a_number_is_refused_and_changes_nothing(
    tmp_path, keys, edit, message
):
    settings = editable(log_dir=tmp_path, **keys)
    folder, original = evaluate(settings).directory, dict(NUMBERS)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    settings["hyperparameters"]["num_epochs"] = 3
    NUMBERS.update(edit)
    with pytest.raises(ConfigError, match=message):
        evaluate(settings)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    NUMBERS.update(original)
    assert curves(evaluate(settings)) == curves(
        evaluate(settings | {"log_dir": None, "resume": False})
    )


def test_an_edit_that_changes_no_number_is_accepted(tmp_path):
    keys = {"log_dir": tmp_path, "job_id": 0, "resume": True}
    evaluate(config(**keys, loss=lambda y_true, y_pred: (y_true - y_pred) ** 2))
    longer = {"hyperparameters": {"num_epochs": 3}}
    edited = config(**keys, **longer, loss=lambda a, b: keras.ops.square(b - a))
    result, epochs = counting_epochs(edited)
    assert (epochs, result.objective) == (
        [3],
        pytest.approx(evaluate(config(**longer)).objective, abs=1e-5),
    )


class AlwaysDropout(keras.layers.Dropout):
    def call(self, x):
        return super().call(x, training=True)


def annealed():
    weight = tf.Variable(1.0)
    anneal = {"LambdaCallback": {"on_epoch_begin": lambda epoch, _: weight.assign(epoch + 2.0)}}
    return {"loss": lambda a, b: weight * (a - b) ** 2, "callbacks": anneal}


def stateful():
    x = np.random.default_rng(0).normal(size=(48, 3, 2))

    def space(input_shape, output_shape):
        made = SearchSpace(input_shape, output_shape, batch_size=16)
        made.connect(
            made.input_nodes[0], ConstantNode(operation(keras.layers.GRU)(1, stateful=True))
        )
        return made

    return {"data": split(x, x[:, 0, :1] / 9, 32), "space": {"class": space}}


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"space": stack(Dense(9), operation(AlwaysDropout)(0.5), Dense(1))},
        lambda: {"metrics": ["r2", lambda y_true, y_pred: np.random.default_rng().random()]},
        annealed,
        stateful,
    ],
    ids=["dropout that is always on", "a random metric", "an annealed loss", "a stateful layer"],
)
def test_a_validation_that_does_not_repeat_is_no_reason_to_refuse(tmp_path, make):
    for epochs, expected in ((2, [1, 2]), (3, [3])):
        keys = make() | {"log_dir": tmp_path, "job_id": 0, "resume": True}
        settings = {"num_epochs": epochs, "callbacks": keys.pop("callbacks", None)}
        assert counting_epochs(config(hyperparameters=settings, **keys))[1] == expected


def test_a_loss_across_rows_is_checked_in_the_batches_that_it_had(tmp_path):
    def worst(y_true, y_pred):
        return keras.ops.max(abs(y_true - y_pred))

    keys = {"log_dir": tmp_path, "job_id": 0, "loss": worst, "objective": "val_r2__max"}
    evaluate(config(**keys))
    other = config(hyperparameters={"batch_size": 4, "num_epochs": 3}, resume="best", **keys)
    assert evaluate(other).epochs == 3


def test_a_class_of_nasruns_that_has_moved_is_still_the_same(tmp_path):
    settings = config(log_dir=tmp_path, job_id=0, resume=True)
    path = evaluate(settings).directory / "config.json"
    moved = path.read_text().replace("search_spaces.tabular.", "search_spaces.dense.")
    assert moved != path.read_text()
    path.write_text(moved)
    assert evaluate(settings).status == "ok"


def test_a_callbacks_own_validation_does_not_switch_the_check_off(tmp_path):
    logging = {"LambdaCallback": {"on_epoch_end": lambda _, logs: logs.update(val_own=1.0)}}
    keys = {"log_dir": tmp_path, "job_id": 0, "objective": "r2", "resume": True}
    keys |= {"load_data": {"func": lambda: {"train": problems.regression()[0]}}}
    evaluate(config(hyperparameters={"callbacks": logging}, loss=lambda a, b: abs(a - b), **keys))
    with pytest.raises(ConfigError, match="loss was"):
        evaluate(
            config(hyperparameters={"callbacks": logging}, loss=lambda a, b: 2 * abs(a - b), **keys)
        )
