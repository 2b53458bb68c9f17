"""The built-in search, on real workers."""

import json
import os
import signal

import keras
import mishaps
import optuna
import pandas as pd
import problems
import pytest
from searches import CANDIDATES, small_problem
from sklearn.metrics import r2_score

from nasrun import ConfigError, Problem, SearchError, load_model, run, search
from nasrun.search_spaces import ConstantNode, SearchSpace, VariableNode

COLUMNS = ["p:arch_seq", "p:momentum", "p:optimizer", "objective", "job_id"]


@pytest.fixture(scope="module")
def exhaustive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    return search(
        small_problem(), 99, workers=2, algorithm="random", prune=False, keep=2, log_dir=folder
    )


def test_each_candidate_is_trained_once_and_then_the_search_ends(exhaustive):
    table = exhaustive.results
    assert len(table) == len(table.drop_duplicates(COLUMNS[:3])) == CANDIDATES
    assert len(list(exhaustive.directory.glob("trials/*/result.json"))) == CANDIDATES
    assert table["p:momentum"].notna().equals(table["p:optimizer"] == "sgd")
    assert table["m:status"].value_counts().to_dict() == {"ok": CANDIDATES - 4, "unbuildable": 4}


def test_results_csv_has_deephypers_columns(exhaustive):
    table = pd.read_csv(exhaustive.directory / "results.csv", converters={"objective": float})
    assert list(table)[:7] == [*COLUMNS, "m:timestamp_submit", "m:timestamp_gather"]
    assert all(name.startswith("m:") for name in list(table)[7:])
    assert table.objective.tolist() == exhaustive.results.objective.tolist()
    assert (table["m:timestamp_submit"] < table["m:timestamp_gather"]).all()
    row = table[table["p:optimizer"] == "sgd"].nlargest(1, "objective").iloc[0]
    config = small_problem().gen_config(json.loads(row["p:arch_seq"]), [row["p:momentum"], "sgd"])
    assert run(config) == pytest.approx(row.objective, abs=1e-5)


def test_the_best_few_models_are_kept_and_the_best_one_loads(exhaustive):
    table, (x, y) = exhaustive.results, problems.regression()[1]
    assert exhaustive.best.objective == table.objective.max()
    for name in ("model.keras", "checkpoint.npz"):
        kept = {int(path.parent.name) for path in exhaustive.directory.rglob(name)}
        assert kept == set(table.nlargest(2, "objective").job_id)
    for model in (exhaustive.best_model(), load_model(exhaustive.directory)):
        assert r2_score(y, model.predict(x)) == pytest.approx(exhaustive.best.objective, abs=1e-5)


def test_optuna_can_open_the_study(exhaustive):
    backend = optuna.storages.journal.JournalFileBackend(str(exhaustive.directory / "study.log"))
    study = optuna.load_study(study_name="nasrun", storage=optuna.storages.JournalStorage(backend))
    assert study.best_value == exhaustive.best.objective


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (small_problem(), {}, "never overwritten"),
        (small_problem(num_epochs=5), {"resume": True}, "num_epochs was 4"),
        (small_problem(), {"resume": True, "seed": 2}, "seed was 1"),
        (small_problem(lambda: problems.regression(71)), {"resume": True}, r"data\.train was"),
    ],
)
@pytest.mark.usefixtures("warm_worker")
def test_an_existing_search_is_not_overwritten_or_mixed_with_another(
    exhaustive, problem, options, message
):
    def contents():
        return {path: path.read_bytes() for path in exhaustive.directory.rglob("*.*")}

    before = contents()
    with pytest.raises(ConfigError, match=message):
        search(problem, 99, workers=1, log_dir=exhaustive.directory, **options)
    assert contents() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": None}, "needs a budget"),
        ({"trials": 0}, "Cannot search"),
        ({"algorithm": "evolutoin"}, "Did you mean 'evolution'"),
        ({"prune": "yes"}, "prune is"),
        ({"keep": 0}, "keep is"),
        ({"resume": True}, "give its log_dir"),
    ],
)
@pytest.mark.usefixtures("warm_worker")
def test_a_mistake_is_refused_and_leaves_no_folder(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match=message):
        search(small_problem(), **{"trials": 3, "workers": 1} | options)
    assert not list(tmp_path.glob("nasrun-runs/*"))


@pytest.mark.usefixtures("warm_worker")
def test_a_pruned_trial_is_never_the_best_and_the_progress_is_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    prunes_the_good = optuna.pruners.ThresholdPruner(upper=0.5)
    found = search(small_problem(), 9, workers=1, algorithm="grid", prune=prunes_the_good)
    statuses = found.results.groupby("m:status").objective
    assert statuses.max()["pruned"] > statuses.max()["ok"] == found.best.objective
    assert found.directory == tmp_path / "nasrun-runs/1"
    counts = statuses.count()
    line = f"9 trials, {counts['pruned']} pruned, {counts['unbuildable']} failed; best "
    assert (
        capsys.readouterr().err.splitlines()[-1] == f"{line}{found.best.objective:.5g}; 0:00 left"
    )


@pytest.mark.usefixtures("warm_worker")
def test_a_run_of_identical_failures_stops_the_search_with_its_reason(tmp_path):
    problem = small_problem()
    problem.search_space("nasrun.search_spaces.FeedForwardSpace", num_layers=1, num_units=(1, 4))
    problem.loss(problem.add_hyperparameter([lambda a, b: 1 / 0, lambda a, b: 2 / 0], "loss"))
    with pytest.raises(SearchError, match=r"5 trials in a row ended as 'failed': .*ZeroDivision"):
        search(problem, 99, workers=1, log_dir=tmp_path)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 5


@pytest.mark.usefixtures("warm_worker")
def test_a_slip_in_shared_code_stops_the_search_at_once(tmp_path):
    problem = small_problem(callbacks={"LambdaCallback": {"on_train_begin": lambda logs: 1 / 0}})
    with pytest.raises(ConfigError, match=r"LambdaCallback fails\. ZeroDivisionError"):
        search(problem, 99, workers=1, algorithm="grid", log_dir=tmp_path)
    assert not list(tmp_path.rglob("result.json"))


def test_a_budget_in_seconds_still_gives_a_result(tmp_path):
    problem = small_problem()
    problem.search_space("nasrun.search_spaces.FeedForwardSpace", num_layers=1, num_units=(1, 4))
    found = search(problem, seconds=1e-3, workers=1, log_dir=tmp_path, progress=False)
    assert (len(found.results), found.best.status) == (1, "ok")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.usefixtures("warm_worker")
def test_a_signal_loses_only_the_running_trials_and_resume_finishes_the_budget(tmp_path, number):
    script = """
import sys, nasrun, searches
nasrun.search(searches.small_problem(), 12, workers=2, log_dir=sys.argv[1])
"""
    table = tmp_path / "results.csv"
    process = mishaps.start(mishaps.with_keras(script), tmp_path)
    mishaps.wait_until(lambda: table.exists() and len(table.read_text().splitlines()) > 3, 200)
    process.send_signal(number)
    assert process.wait() == -number
    before = pd.read_csv(table)
    assert 3 <= len(before) < 12
    assert len(os.listdir(tmp_path / "trials")) <= len(before) + 2
    with (tmp_path / "study.log").open("a") as journal:
        journal.write('{"op_code": 4, "torn')
    after = search(small_problem(), 12, workers=1, log_dir=tmp_path, resume=True).results
    assert len(after) == len(after.drop_duplicates(COLUMNS[:3])) == len(pd.read_csv(table)) == 12
    assert after.job_id[: len(before)].tolist() == before.job_id.tolist()
    assert after["m:timestamp_gather"].is_monotonic_increasing


@pytest.mark.usefixtures("warm_worker")
def test_a_resumed_search_keeps_its_models_and_its_algorithm(tmp_path):
    search(small_problem(), 12, workers=1, algorithm="grid", keep=7, log_dir=tmp_path)
    table = search(small_problem(), 14, workers=1, log_dir=tmp_path, resume=True).results
    assert len(list(tmp_path.rglob("model.keras"))) == 7
    assert table["p:arch_seq"].is_monotonic_increasing
    assert "pruned" not in set(table["m:status"])


OLD_RESULTS = """p:arch_seq,p:momentum,p:optimizer,objective,job_id
[0],0.0,adadelta,0.5,0
[1],0.0,adam,F,1
[3],0.5,sgd,0.9,2
"""


@pytest.mark.usefixtures("warm_worker")
def test_a_warm_start_trains_the_old_best_again(tmp_path):
    (tmp_path / "old.csv").write_text(OLD_RESULTS)
    found = search(
        small_problem(), 2, workers=1, log_dir=tmp_path / "new", warm_start=tmp_path / "old.csv"
    )
    table = found.results
    assert table[["p:arch_seq", "p:optimizer"]].values.tolist() == [
        ["[3]", "sgd"],
        ["[0]", "adadelta"],
    ]
    assert table["p:momentum"][0] == 0.5
    assert not set(table.objective) & {0.5, 0.9}


@pytest.mark.usefixtures("warm_worker")
def test_a_space_or_data_edited_in_place_is_not_resumed(tmp_path):
    widths, rows = [4, 8], [70]

    def space(input_shape, output_shape):
        made, hidden = SearchSpace(input_shape, output_shape), VariableNode()
        for width in widths:
            hidden.add_op(problems.Dense(width))
        made.connect(made.input_nodes[0], hidden)
        made.connect(hidden, ConstantNode(problems.Dense(1)))
        return made

    problem = Problem(seed=0)
    problem.load_data(lambda: problems.regression(*rows))
    problem.search_space(space)
    problem.loss("mse")
    problem.objective("-val_loss")
    search(problem, 1, workers=1, log_dir=tmp_path)
    widths[0], rows[0] = 5, 71
    with pytest.raises(ConfigError, match=r"data\.train was .* space was"):
        search(problem, 2, workers=1, log_dir=tmp_path, resume=True)


@pytest.mark.usefixtures("warm_worker")
def test_a_search_is_not_resumed_with_an_edited_loss_or_without_its_own_pruner(tmp_path):
    problem, keys = small_problem(), {"workers": 1, "log_dir": tmp_path, "algorithm": "grid"}
    problem.loss(lambda y_true, y_pred: abs(y_true - y_pred))
    search(problem, 1, prune=optuna.pruners.MedianPruner(), **keys)
    with pytest.raises(ConfigError, match="used a MedianPruner"):
        search(problem, 2, resume=True, **keys)
    problem.loss(lambda y_true, y_pred: (y_true - y_pred) ** 2)
    with pytest.raises(ConfigError, match="the search, because val_loss was"):
        search(problem, 2, prune=False, resume=True, **keys)
    problem.loss(lambda y_true, y_pred: abs(y_pred - y_true))
    assert len(search(problem, 2, prune=False, resume=True, **keys).results) == 2


@pytest.mark.usefixtures("warm_worker")
def test_a_search_is_resumed_only_if_its_objective_gives_the_best_trial_its_score(tmp_path):
    problem, keys = small_problem(), {"workers": 1, "log_dir": tmp_path, "algorithm": "grid"}
    problem.objective(lambda history: history["val_r2"][-1] - history["training_time"])
    search(problem, 1, **keys)
    assert len(search(problem, 2, resume=True, **keys).results) == 2
    problem.objective(lambda history: history["val_r2"][-1] + 9)
    with pytest.raises(ConfigError, match="the search, because the objective was"):
        search(problem, 3, resume=True, **keys)


@pytest.mark.usefixtures("warm_worker")
def test_a_search_resumes_although_its_callback_held_state_that_was_not_stored(tmp_path):
    class Average(keras.callbacks.Callback):
        seen = ()

        def on_epoch_end(self, epoch, logs):
            self.seen += ([keras.ops.copy(each) for each in self.model.weights],)

        def on_train_end(self, logs):
            if self.seen:
                self.model.set_weights(
                    [sum(each) / len(each) for each in zip(*self.seen, strict=True)]
                )

    problem = small_problem(callbacks=[Average], learning_rate=0.1)
    keys = {"workers": 1, "log_dir": tmp_path, "algorithm": "grid", "report": False}
    search(problem, 1, **keys)
    assert len(search(problem, 2, resume=True, **keys).results) == 2
    assert not (tmp_path / "report.html").exists()
