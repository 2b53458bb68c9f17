"""The tests that `test_ray.py` runs inside a namespace. They share one cluster, in this order."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import on_ray
import pandas as pd
import problems
import psutil
import pytest
import ray
from manual import ROOT, code_of
from mishaps import Harm, wait_until
from on_ray import PRIVATE
from problems import assert_same_weights, config, curves
from ray import tune
from searches import small_problem

from nasrun import ConfigError, DataError, Problem, Workers, evaluate, load_model, search
from nasrun.drivers.tune import param_space, trainable

SGD = {"optimizer": "sgd", "num_epochs": 3}


def test_nasrun_never_starts_ray():
    with pytest.raises(ConfigError, match="never starts one"):
        Workers(1, "ray")
    assert not any("raylet" in each.name() for each in psutil.process_iter())


@pytest.fixture(scope="module")
def nodes():
    yield on_ray.start_cluster(2, 1)
    ray.shutdown()  # before the cluster does, or Ray may end this process with an error


def node_files(node, pattern):
    return list(Path(f"/proc/{node.pid}/root{PRIVATE}").glob(pattern))


def test_a_request_that_no_node_can_meet_is_refused(nodes):
    with pytest.raises(ConfigError, match="do not have"):
        Workers(1, "ray", cpus=3)
    with pytest.raises(ConfigError, match="do not have"):
        Workers(1, "ray", gpus=1)


def test_trials_run_as_here_without_a_shared_disk(nodes):
    (x, y), valid = problems.regression(rows=40_000)
    np.save(PRIVATE / "x.npy", x)

    def load():
        with (PRIVATE / "loads").open("a") as file:
            file.write("x")
        return (np.load(PRIVATE / "x.npy"), y), valid

    base = config(load_data={"func": load}, hyperparameters={"batch_size": 4096}, log_dir=PRIVATE)
    barrier, told = threading.Barrier(3), []

    def on_epoch(epoch, objective):
        told.append(objective)
        barrier.wait(120)  # so that each worker has one trial

    with Workers(backend="ray") as workers:
        results = [workers.submit(base | {"seed": seed}, on_epoch) for seed in range(workers.n)]
        results = [future.result() for future in results]
        assert (PRIVATE / "loads").read_text() == "x"
        for node in nodes:
            large = [each for each in node_files(node, "nasrun-*/*") if each.stat().st_size > 2**20]
            assert len({each.stat().st_ino for each in large}) == 1

        longer = base | {"seed": 0, "job_id": results[0].directory.name, "resume": True}
        longer["hyperparameters"] = longer["hyperparameters"] | {"num_epochs": 3}
        asked = []
        extended = workers.submit(longer, lambda epoch, _: asked.append(epoch)).result()
        pruned = workers.submit(config(), lambda epoch, _: True)
        harms = [
            workers.submit(config(hyperparameters={"callbacks": [Harm(kind)]}, limits=limits))
            for kind, limits in (("abort", {}), ("hang", {"seconds": 8}))
        ]
        with pytest.raises(ConfigError, match="val_r3"):
            workers.submit(config(objective="val_r3")).result()
        with pytest.raises(DataError, match="ZeroDivisionError"):
            workers.submit(config(load_data={"func": lambda: 1 / 0})).result()
    assert [each.result().status for each in (pruned, *harms)] == ["pruned", "crashed", "timeout"]
    assert asked == [3]
    here = evaluate(longer | {"job_id": "here"})
    assert extended.history["val_r2"] == pytest.approx(here.history["val_r2"], abs=1e-5)
    assert_same_weights(
        *(load_model(each.directory).model.get_weights() for each in (extended, here))
    )
    assert sorted(told) == sorted(value for each in results for value in each.history["val_r2"])
    assert not [path for node in nodes for path in node_files(node, "nasrun-*-*")]
    wait_until(lambda: ray.available_resources().get("CPU") == 3)


def test_a_trial_spans_nodes_and_a_new_team_follows_a_crash(nodes):
    with Workers(backend="ray", processes=3) as workers:
        crashing = config(hyperparameters={"callbacks": [Harm("kill")]})
        configs = [config(hyperparameters=SGD), crashing, config(hyperparameters=SGD)]
        first, crashed, last = [workers.submit(each).result() for each in configs]
    assert (workers.n, first.replicas, crashed.status) == (1, 3, "crashed")
    assert curves(first) == curves(last)
    assert first.objective == pytest.approx(evaluate(configs[0]).objective, abs=1e-5)


def test_tune_gets_the_space_the_direction_the_failures_and_the_epochs(nodes, tmp_path):
    problem = small_problem(num_epochs=4)
    space = param_space(problem) | {"arch_0000": tune.grid_search([2, 1, 0])}
    space["optimizer"] = tune.grid_search(["sgd", "adadelta"])
    scheduler = tune.schedulers.ASHAScheduler(time_attr="epoch", max_t=4, reduction_factor=2)
    options = {"scheduler": scheduler, "max_concurrent_trials": 1, "reuse_actors": True}
    grid = tune.Tuner(
        trainable(problem, log_dir=tmp_path / "runs"),
        param_space=space,
        tune_config=tune.TuneConfig(metric="objective", mode="max", **options),
        run_config=tune.RunConfig(storage_path=str(tmp_path), verbose=0),
    ).fit()
    assert ["unbuildable" in str(error) for error in grid.errors] == [True, True]
    best = grid.get_best_result()
    assert (best.config["optimizer"], best.metrics["status"]) == ("sgd", "ok")
    assert best.metrics["objective"] == pytest.approx(
        evaluate(problem.to_config(best.config)).objective, abs=1e-5
    )
    assert load_model(best.metrics["directory"]).model
    slow = [each for each in grid if each.config["optimizer"] == "adadelta" and not each.error]
    assert [each.metrics["epoch"] < 4 for each in slow] == [True, True]


def test_the_manuals_example_for_tune_runs_and_no_trial_of_it_fails(nodes):
    code = code_of(ROOT / "docs/clusters.md", "{code-block} python")
    names = {"problem": small_problem()}
    names["problem"].search_space("nasrun.search_spaces.OneLayerSpace")
    exec(code.replace("num_samples=50", "num_samples=1"), names)
    assert [each.metrics["status"] for each in names["results"]] == ["ok"]


def test_the_command_searches_on_ray(nodes):
    (PRIVATE / "problem.py").write_text("import searches\nproblem = searches.small_problem()")
    command = [sys.executable, "-m", "nasrun", "search", PRIVATE / "problem.py", "--trials", "3"]
    command += ["--backend", "ray", "--cpus", "2", "--out", PRIVATE / "command"]
    subprocess.run(command, check=True)
    assert load_model(PRIVATE / "command").model


def test_a_node_killed_in_mid_search_costs_a_retry(nodes):
    problem, folder = Problem(seed=1), PRIVATE / "search"
    problem.load_data(problems.regression)
    problem.search_space("nasrun.search_spaces.OneLayerSpace")
    problem.hyperparameters(num_epochs=60)
    problem.loss("mse")
    problem.metrics(["r2"])
    problem.objective("val_r2")

    def kill():
        wait_until(lambda: len(list(folder.glob("trials/*/result.json"))) >= 4, 200)
        wait_until(lambda: node_files(nodes[0], "nasrun-*/trial/checkpoint.npz"))
        on_ray.kill_node(nodes[0])

    killer = threading.Thread(target=kill)
    killer.start()
    found = search(problem, trials=16, backend="ray", prune=False, log_dir=folder, keep=2)
    killer.join()
    assert not nodes[0].is_running() or nodes[0].status() == psutil.STATUS_ZOMBIE
    assert pd.read_csv(folder / "results.csv")["m:status"].tolist() == ["ok"] * 16
    assert len(list(folder.glob("trials/*/model.keras"))) == 2
    recorded = json.loads((found.best.directory / "config.json").read_text())
    assert recorded["config"]["log_dir"] == str(folder)
    x, y = problems.regression()[1]
    error = np.square(found.best_model().predict(x) - y).mean()
    assert 1 - error / y.var() == pytest.approx(found.best.objective, abs=1e-5)
